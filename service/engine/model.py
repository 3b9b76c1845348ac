"""One model in an engine: what plans its requests, what runs its calls, and the memory that they use."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from asktree.engine.costs import Costs
from asktree.engine.planning import TokenLimits
from asktree.engine.workspace import Workspace
from asktree.models.errors import ModelError
from asktree.models.folder import ENCODER_WEIGHTS, WEIGHTS
from asktree.models.graph.decoder import tap_depths
from asktree.models.machine import usable_cores, usable_memory
from asktree.models.runtime.cache import PrefixCache, Reader
from asktree.models.runtime.compiled import CPU, Compiled
from asktree.models.runtime.devices import open_network
from asktree.models.runtime.encoder import Encoder
from asktree.models.runtime.network import Network
from asktree.models.runtime.pool import Pool, slot_bytes
from asktree.models.store.room import check_loading, weight_bytes
from asktree.models.store.source import SIZES
from asktree.models.text.chat import ChatFormat
from asktree.models.text.tokenizer import open_tokenizer
from asktree.planner.prompter import Prompter
from asktree.profiles.selection import Selection, select
from asktree.settings import DEFAULT_CACHE_BYTES, DEFAULT_CTX, Settings
from asktree.tree import TreeBuilder

_WORKING_BYTES = 900 << 20  # Python, OpenVINO and the tensors of a long call
_STREAMED_BYTES = 1 << 30
_SHORTEST_CALL = 64  # tokens; a shorter one mostly waits for its weights to come from memory


class Model:
    """Hidden states are kept at the depths that the profiles' heads read, or with `all_taps` at every one."""

    def __init__(self, settings: Settings, all_taps: bool = False) -> None:
        self.selection = selection = select(settings)
        self.folder = folder = selection.folder
        self.name, arch = settings.name or folder.name, folder.architecture
        self.size = next((size for size, repo in SIZES.items() if folder.source.startswith(f"{repo}@")), None)
        check_loading(self.name, arch, selection.precision)
        self.tokenizer = open_tokenizer(folder.path)
        frame = ChatFormat(folder, self.tokenizer).frame
        self.prompter = Prompter(selection.recipe, selection.readout == "per-option", frame, self.tokenizer.encode)
        starts = [len(start) for start in self.prompter.starts]
        if (settings.ctx or 1) > (most := arch.max_position_embeddings - max(starts)):
            raise ModelError(f"{self.name} has room for {max(most, 0):,} tokens after the fixed start. Lower --ctx.")
        self.limits = TokenLimits(settings.ctx or min(DEFAULT_CTX, most), settings.max_request_tokens)
        self.threads = settings.threads or usable_cores()
        self.encoder = Encoder(folder.path, self.threads) if ENCODER_WEIGHTS in folder.files else None
        self.settings = replace(settings, threads=self.threads, precision=selection.precision, ctx=self.limits.ctx)
        taps = tap_depths(arch) if all_taps else selection.fits.depths
        kept, call_tokens = cache_tokens(settings, slot_bytes(arch, selection.precision, taps)), settings.batch_tokens
        # The longest prompt always fits, with room beside it for short requests to go in between its calls.
        room = max(kept, self.limits.ctx) + 4 * (max(starts) + call_tokens)
        # A call that deepens a held prefix needs new slots before the old ones are freed.
        pool = Pool(arch, room + sum(starts) + _streams(self.threads) * call_tokens, taps, selection.precision)
        costs = Costs(arch.num_hidden_layers, arch.keys_per_token, call_tokens, full_layers=arch.full_layers)
        self.workspace = Workspace(PrefixCache(pool, kept, settings.state_cache), room, costs)
        self.network = open_network(folder, pool, self.threads, settings.device)
        costs.splits = self.network.device == CPU and _has_streams(selection)
        self.streams = _streams(self.threads) if costs.splits else 1
        self._parts: list[Network] = []
        self._compiling = threading.Lock()
        self.network.warm_up(min(settings.warmup, call_tokens))
        self._keep_starts()
        self.network.compiled.release_pages()
        for stream in range(self.streams) if settings.warmup and self.streams > 1 else ():
            self.part(stream).warm_up(min(settings.warmup, call_tokens))

    def part(self, stream: int) -> Network:
        """The network of one stream. The streams share a second packed copy of the weights, made at first use."""
        with self._compiling:
            if not self._parts:
                compiled = Compiled(self.folder, self.network.pool, self.threads, CPU, self.streams)
                self._parts = [Network(compiled) for _ in range(self.streams)]
                self._parts[0].warm_up(0)
        return self._parts[stream]

    def _keep_starts(self) -> None:
        """Caches the fixed start of each layout for good."""
        builder, cache, costs = TreeBuilder(), self.workspace.cache, self.workspace.costs
        paths = [builder.add(start) for start in self.prompter.starts]
        slots, began = cache.allocate(builder.nodes), time.perf_counter()
        self.network.run(builder.build(), [], slots)
        costs.learn(builder.nodes, time.perf_counter() - began)
        for start, path in zip(self.prompter.starts, paths, strict=True):
            cache.insert(start, slots[path], Reader(None, None, costs.layers), permanent=True)


def rank_costs(models: Sequence[Model], short_calls: bool) -> None:
    """With `short_calls`, no model's call takes more than twice as long as the lightest model's."""
    lightest = min(model.folder.architecture.token_weights for model in models)
    for model in models:
        costs, share = model.workspace.costs, 2 * lightest / model.folder.architecture.token_weights
        costs.heavier = share < 1
        if costs.heavier and short_calls:
            costs.call_tokens = min(costs.call_tokens, max(_SHORTEST_CALL, round(share * costs.call_tokens)))
            costs.call_work = round(share * costs.call_work)


def _has_streams(selection: Selection) -> bool:
    """They need one more packing of the weights, or two at `exact`. A large model's calls fill many cores anyway."""
    return selection.precision == "fast" and weight_bytes(selection.folder.architecture, "fast") <= _STREAMED_BYTES


def _streams(threads: int) -> int:
    """Equal parts, about as many as each has threads. More would need a large crowd, and fewer would idle in calls."""
    return next(count for count in range(1, threads + 1) if threads % count == 0 and count * count >= threads)


def memory_needed(selection: Selection, settings: Settings) -> int:
    """The most that a model is expected to hold: its packed copies of the weights, a full pool, and the rest."""
    folder = selection.folder
    each = slot_bytes(folder.architecture, selection.precision, selection.fits.depths)
    weights = int(folder.files[WEIGHTS]["bytes"]) // (2 if selection.precision == "fast" else 1)
    tokens = max(cache_tokens(settings, each), settings.ctx or DEFAULT_CTX) + 5 * settings.batch_tokens
    copies = 2 if selection.precision == "exact" or _has_streams(selection) else 1
    return copies * weights + tokens * each + _WORKING_BYTES


def cache_tokens(settings: Settings, bytes_per_token: int) -> int:
    """The tightest of the budgets given, or the default within an eighth of the memory."""
    budgets = [] if settings.state_cache_tokens is None else [settings.state_cache_tokens]
    if settings.cache_bytes is not None:
        budgets.append(settings.cache_bytes // bytes_per_token)
    if settings.state_cache == 0:
        budgets.append(0)
    return min(budgets, default=min(DEFAULT_CACHE_BYTES, usable_memory() // 8) // bytes_per_token)
