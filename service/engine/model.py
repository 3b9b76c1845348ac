"""One loaded model: what plans its requests, what runs its calls, and the memory that they use."""

import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import get_args

from asktree.engine.costs import Costs
from asktree.engine.memory import cache_tokens, has_default_cache, tokens_held
from asktree.engine.workspace import Workspace
from asktree.models.errors import ModelError
from asktree.models.graph.decoder import tap_depths
from asktree.models.graph.precisions import PRECISIONS
from asktree.models.machine import usable_cores
from asktree.models.runtime.cache import PrefixCache, Reader
from asktree.models.runtime.compiled import CPU, Compiled, arithmetic
from asktree.models.runtime.devices import open_network
from asktree.models.runtime.encoder import Encoder
from asktree.models.runtime.network import Network
from asktree.models.runtime.pool import Pool, slot_bytes
from asktree.models.store.known import known_by_name
from asktree.models.store.room import check_loading
from asktree.models.text.chat import ChatFormat
from asktree.models.text.tokenizer import open_tokenizer
from asktree.planner.likeness import Embedder, EncoderName
from asktree.planner.narrowed import NarrowingPrompter
from asktree.planner.prompter import Prompter
from asktree.planner.wording.recipes import View
from asktree.profiles.selection import Selection
from asktree.settings import DEFAULT_CTX, LEAST_DEFAULT_CTX, Settings
from asktree.spec import digest_of
from asktree.tree import TreeBuilder

_SHORTEST_CALL = 64  # tokens; a shorter one mostly waits for its weights to come from memory
_SERVED_CALL_WEIGHTS = 420_000_000_000  # products in a server's call: 220 tokens of the large model, or a short request
_CTX_STEP = 4096  # tokens
_PATH_TOKENS = 64  # for the paths that label the items shown again


@dataclass(frozen=True)
class TokenLimits:
    ctx: int  # the state plus any one question
    prompt: int  # those with the items that the question names
    request: int


class Model:
    """Hidden states are kept at the depths that the profiles' heads read, or with `all_taps` at every one.

    On a CPU, its weights take no memory until `load`. It shares the machine with the models `beside` it.
    """

    def __init__(
        self, selection: Selection, settings: Settings, all_taps: bool = False, beside: Sequence[Selection] = ()
    ) -> None:
        self.selection = selection
        self.settings = settings
        self.folder = folder = selection.folder
        self.name = settings.name or folder.name
        known = known_by_name(folder.source.partition("@")[0])
        self.size = known.size if known else None
        self.threads = settings.threads or usable_cores()
        self.tokenizer = open_tokenizer(folder.path)
        self._frame = cache(ChatFormat(folder, self.tokenizer).frame)
        self._prompters = {view: self._make_prompter(view) for view in get_args(View)}
        self.prompter = self._prompters[selection.spec.view]
        self._encoders: dict[Path, Encoder] = {}
        self.limits = self._find_limits(tokens_held([selection, *beside]))

        arch, precision = folder.architecture, PRECISIONS[selection.spec.precision]
        starts = [len(start) for start in self.prompter.starts]
        taps = tap_depths(arch) if all_taps else selection.fits.depths
        kept = cache_tokens(settings, slot_bytes(arch, precision, taps))
        call_tokens = settings.batch_tokens
        # The longest prompt always fits, with room beside it for short requests to go in between its calls.
        room = max(kept, self.limits.prompt) + 4 * (max(starts) + call_tokens)
        # A call that deepens a held prefix needs new slots before the old ones are freed.
        pool = Pool(arch, room + sum(starts) + _streams(self.threads) * call_tokens, precision, taps)
        costs = Costs(arch.num_hidden_layers, precision.keys_per_token(arch), call_tokens, full_layers=arch.full_layers)
        prefixes = PrefixCache(pool, kept, settings.state_cache, stretches=has_default_cache(settings))
        self.workspace = Workspace(prefixes, room, costs)
        self._network: Network | None = None
        self._is_loaded = False
        self._parts: list[Network] = []
        self._compiling = threading.RLock()
        self.device = CPU
        self.streams = _streams(self.threads) if precision.has_streams(arch) else 1
        if settings.device != CPU:  # which device it gets is known only once that has been tried
            self.load()
        costs.splits = self.device == CPU and precision.has_streams(arch)
        self._arithmetic = arithmetic(self.device) if precision.int8 else ""

    @property
    def network(self) -> Network:
        assert self._network, "the model is not loaded"
        return self._network

    def load(self) -> None:
        """Does nothing a second time. Raises ModelError."""
        if self._is_loaded:
            return
        with self._compiling:
            if not self._is_loaded:
                pool = self.workspace.cache.pool
                check_loading(self.name, self.folder.architecture, pool.precision)
                self._network = open_network(self.folder, pool, self.threads, self.settings.device)
                self.device = self._network.device
                self.streams = self.streams if self.device == CPU else 1
                self._warm_up(min(self.settings.warmup, self.settings.batch_tokens))
                self._is_loaded = True

    def fingerprint(self, selection: Selection) -> str:
        return digest_of([selection.digest, self._arithmetic])

    def prompter_for(self, view: View) -> Prompter:
        return self._prompters[view]

    def encoder(self, path: Path) -> Encoder:
        """It loads at first use."""
        return self._encoders.get(path) or self._encoders.setdefault(path, Encoder(path, self.threads))

    def embedders(self, selection: Selection, tenant: Hashable = None) -> dict[EncoderName, Embedder]:
        encoders = {name: self.encoder(path) for name, path in selection.encoders.items()}
        return {
            name: Embedder(partial(encoder.embed_cached, tenant), encoder.embed_whole)
            for name, encoder in encoders.items()
        }

    def warm_encoder(self) -> None:
        """If ordinary choices need it, or `warmup` is set. It would hold up a server's first request for seconds."""
        spec = self.selection.spec
        likeness = spec.recipe.likeness
        if spec.encoder and likeness and (self.settings.warmup or not likeness.only_question_first):
            self.embedders(self.selection)[spec.encoder].any_text("")

    def use(self, selection: Selection) -> None:
        """One that differs in its profiles alone. The caller holds the scheduler's lock."""
        cache = self.workspace.cache
        cache.pool.add_taps(selection.fits.depths)
        cache.max_tokens = min(cache.max_tokens, cache_tokens(self.settings, cache.pool.slot_bytes))
        self.selection = selection

    def part(self, stream: int) -> Network:
        """The network of one stream."""
        self.prepare_streams()
        return self._parts[stream]

    def prepare_streams(self) -> None:
        """They share a second packed copy of the weights, which is otherwise made when they are first used."""
        with self._compiling:
            if self._network and self.streams > 1 and not self._parts:
                compiled = Compiled(self.folder, self.network.pool, self.threads, CPU, self.streams)
                self._parts = [Network(compiled) for _ in range(self.streams)]
                self._parts[0].warm_up(0)

    def _make_prompter(self, view: View) -> Prompter:
        spec = self.selection.spec
        narrowed = view.startswith("narrowed")
        own_encoder: EncoderName | None = "own" if "own" in self.selection.encoders else None
        return (NarrowingPrompter if narrowed else Prompter)(
            spec.recipe,
            self._frame,
            self.tokenizer.encode,
            self.folder.architecture.max_position_embeddings,
            per_option=spec.readout == "per-option",
            repeats_items=not view.endswith("whole"),
            encoder=own_encoder if narrowed else spec.encoder,
        )

    def _find_limits(self, held: int) -> TokenLimits:
        most = self.folder.architecture.max_position_embeddings - max(map(len, self.prompter.starts))
        if (self.settings.ctx or 1) > most:
            raise ModelError(f"{self.name} has room for {max(most, 0):,} tokens after the fixed start. Lower --ctx.")
        sure = self.settings.ctx or LEAST_DEFAULT_CTX  # whatever the memory
        ctx = self.settings.ctx or min(DEFAULT_CTX, most, max(sure, held - held % _CTX_STEP))
        prompt = min(most, 2 * ctx + _PATH_TOKENS, max(held, 2 * sure + _PATH_TOKENS))
        return TokenLimits(ctx, prompt, self.settings.max_request_tokens)

    def _warm_up(self, longest_call: int) -> None:
        self.network.warm_up(longest_call)
        self._keep_starts()
        self.network.compiled.release_pages()
        if longest_call and self.streams > 1:
            for stream in range(self.streams):
                self.part(stream).warm_up(longest_call)

    def _keep_starts(self) -> None:
        """Caches the fixed start of each layout for good."""
        cache, costs = self.workspace.cache, self.workspace.costs
        builder = TreeBuilder()
        paths = [builder.add(start) for start in self.prompter.starts]
        slots = cache.allocate(builder.nodes)
        began = time.perf_counter()
        self.network.run(builder.build(), [], slots)
        costs.learn(builder.nodes, time.perf_counter() - began)
        for start, path in zip(self.prompter.starts, paths, strict=True):
            cache.insert(start, slots[path], Reader(None, None, costs.layers), permanent=True)


def rank_costs(models: Sequence[Model], short_calls: bool) -> None:
    """With `short_calls`, no call takes more than twice as long as the lightest model's, nor a large model's long."""
    lightest = min(model.folder.architecture.token_weights for model in models)
    for model in models:
        costs = model.workspace.costs
        weights = model.folder.architecture.token_weights
        costs.heavier = weights > 2 * lightest
        share = min(2 * lightest / weights, _SERVED_CALL_WEIGHTS / (weights * model.settings.batch_tokens))
        if share < 1 and short_calls:
            tokens = model.settings.batch_tokens
            costs.call_tokens = min(tokens, max(_SHORTEST_CALL, round(share * tokens)))
            costs.call_work = round(share * Costs.call_work)
        elif not short_calls:  # each call fetches all its keys, which a few tokens do not repay
            costs.call_work = 2 * Costs.call_work


def _streams(threads: int) -> int:
    """Equal parts, about as many as each has threads. More would need a large crowd, and fewer would idle in calls."""
    return next(count for count in range(1, threads + 1) if threads % count == 0 and count * count >= threads)
