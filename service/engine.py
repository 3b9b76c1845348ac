"""The engine: joins planner, network and cache, and advances requests one call at a time."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asktree.errors import RequestError, preview
from asktree.job import Job, total_cost, total_slots
from asktree.limits import TokenLimits, plan_request
from asktree.models.cache import PrefixCache, Reader
from asktree.models.chat import ChatFormat
from asktree.models.errors import InferenceError, ModelError
from asktree.models.folder import TOKENIZER
from asktree.models.machine import usable_cores, usable_memory
from asktree.models.network import Network
from asktree.models.pool import Pool
from asktree.models.store import open_model
from asktree.models.tokenizer import Tokenizer
from asktree.planner.answers import make_answer
from asktree.planner.chain import Step
from asktree.planner.packing import Budget, Call, pack_call
from asktree.planner.planner import Planner
from asktree.planner.prompts import Prompt, TokenCounter
from asktree.planner.recipe import ADAPTED, PLAIN
from asktree.schema import Request
from asktree.settings import DEFAULT_CACHE_BYTES, DEFAULT_CTX, Settings
from asktree.stats import Stats
from asktree.tree import Ints, TreeBuilder


class CallReport(NamedTuple):
    tokens: int
    cached: int
    prompts: int
    seconds: float


class Engine:
    """`step` and `release` belong to one thread at a time. The other methods may run beside them."""

    def __init__(self, settings: Settings, steps: Sequence[Step] = ()) -> None:
        self.settings = settings
        self.folder = folder = open_model(settings.model, settings.adapter)
        self._arch = arch = folder.architecture
        self.name = settings.name or folder.name
        self.threads = settings.threads or usable_cores()
        self.tokenizer = Tokenizer(folder.path / TOKENIZER)
        frame = ChatFormat(folder, self.tokenizer).frame
        recipe = ADAPTED if folder.adapter else PLAIN
        self.planner = Planner(recipe, settings.readout == "per-option", frame, self.tokenizer.encode)
        self._steps = list(steps)
        decisive = [folder.identity, recipe.name, settings.readout, settings.precision]
        self.fingerprint = hashlib.sha256(" ".join(decisive).encode()).hexdigest()

        start = max(map(len, self.planner.starts))
        most = arch.max_position_embeddings - start
        if (settings.ctx or 1) > most:
            raise ModelError(f"{self.name} has room for {max(most, 0):,} tokens after the fixed start. Lower --ctx.")
        self.limits = TokenLimits(settings.ctx or min(DEFAULT_CTX, most), settings.max_request_tokens)
        self._budget = Budget(settings.batch_tokens)
        self._call_cost = self._budget.overhead / arch.keys_per_token  # in tokens
        kept = _cache_tokens(settings, arch.bytes_per_token)
        # The longest prompt always fits, with room beside it for short requests to go in between its calls.
        self._room = max(kept, self.limits.ctx) + 4 * (start + self._budget.tokens)
        self._pool = Pool(arch, self._room + sum(map(len, self.planner.starts)))
        self.cache = PrefixCache(self._pool, kept, settings.state_cache)
        self.network = Network(folder, self._pool, self.threads)
        self.stats = Stats(cache_limit_bytes=kept * arch.bytes_per_token)
        self.on_call: Callable[[CallReport], None] = lambda report: None
        self._lock = threading.Lock()  # guards the cache; never held during a call
        self._started: set[Job] = set()
        self.network.warm_up(min(settings.warmup, settings.batch_tokens))
        self._seconds_per_token = self._keep_starts()

    def prepare(self, request: Request, tenant: Hashable = None) -> Job:
        """Tokenizes and plans. Raises RequestError. Requests share cached texts only within a tenant."""
        if request.model != self.name and not request.model.startswith("jev-"):
            message = f"unknown model {preview(request.model)}. Use {self.name!r} or 'jev-latest'."
            raise RequestError(message, ("model",), "unknown_model")
        state, readings, input_tokens = plan_request(self.planner, request, self.limits)
        reader = Reader(tenant, hash(state.tobytes()), self._arch.num_hidden_layers)
        job = Job(readings, state, reader, input_tokens)
        counter = TokenCounter()
        for prompt in filter(Prompt.probes, job.prompts):
            stem = np.concatenate(prompt.parts)
            with self._lock:
                cached = len(self.cache.match(stem[:-1], reader))
            new = min(counter.add(prompt), len(stem) - cached + prompt.replies.tokens)
            job.cost += self._cost(new, prompt.length - new / 2)
            job.state_cost = self._cost(max(0, job.shared - cached), (job.shared + cached) / 2)
        return job

    def seconds_left(self, jobs: Collection[Job]) -> float:
        """An estimate for all of them together, from the speed of recent calls."""
        return (total_cost(jobs) + len(jobs) * self._call_cost) * self._seconds_per_token

    def can_step(self, job: Job) -> bool:
        """False while the jobs under way hold too much memory for this one to start."""
        return job.longest <= self._room_for(job)

    def step(self, job: Job) -> None:
        """Runs the job's next call. After an InferenceError, or when done or abandoned, `release` the job."""
        reader = job.reader
        with self._lock:
            if job not in self._started:
                self._started.add(job)
                self._count_hit(job)
            call = pack_call(
                job.pending, lambda tokens: self.cache.match(tokens, reader), self._budget, self._room_for(job)
            )
            pins = [self.cache.pin(piece.tokens[: len(piece.past)], reader) for piece in call.pieces]
            self._drop_held(job)
            slots = self.cache.allocate(len(call.tree))
        taken: list[Ints] = []
        try:
            self._run(job, call, slots)
            with self._lock:
                for piece in call.pieces:
                    taken.append(self.cache.insert(piece.tokens, np.append(piece.past, slots[piece.path]), reader))
                job.held = self.cache.pin(call.pieces[-1].tokens, reader)
        finally:
            with self._lock:
                self._pool.give_back(np.setdiff1d(slots, np.concatenate(taken)) if taken else slots)
                for pin in pins:
                    self.cache.unpin(pin)
                self.cache.trim()
                self._count_cache()

    def release(self, job: Job) -> None:
        """What the job computed stays cached, within the cache's budgets."""
        with self._lock:
            self._drop_held(job)
            self._started.discard(job)
            self.cache.trim()
            self._count_cache()

    def respond(self, job: Job) -> dict[str, Any]:
        """The response to a job with nothing pending."""
        logits = iter(job.logits)
        answers = {
            name: make_answer(reading.question, reading.probabilities(logits, self._steps))
            for name, reading in job.readings.items()
        }
        with self._lock:
            self.stats.requests += 1
            self.stats.questions += len(answers)
            self.stats.tokens_asked += job.input_tokens
            self.stats.tokens_cached += max(0, job.input_tokens - job.computed)
        return {"model": self.name, "answers": answers, "usage": {"input_tokens": job.input_tokens, "output_tokens": 0}}

    def answer(self, request: Request) -> dict[str, Any]:
        """One request from start to end."""
        job = self.prepare(request)
        try:
            while job.pending:
                self.step(job)
        finally:
            self.release(job)
        return self.respond(job)

    def _run(self, job: Job, call: Call, slots: Ints) -> None:
        read = [piece for piece in call.pieces if piece.complete]
        began = time.perf_counter()
        try:
            hidden = self.network.run(call.tree, [piece.path[-1] for piece in read], slots)
            logits = [self.network.logits(row, p.probe.fork.candidates) for p, row in zip(read, hidden, strict=True)]
        except InferenceError:
            self.stats.failed_calls += 1
            raise
        seconds, tokens, cached = time.perf_counter() - began, len(call.tree), len(call.tree.past)
        job.logits += logits
        for _ in read:
            job.pending.popleft()
        job.computed += tokens
        job.seconds += seconds
        done = self._cost(tokens, cached + tokens / 2)
        job.cost, job.state_cost = max(0.0, job.cost - done), max(0.0, job.state_cost - done)
        work = self._cost(tokens, cached + tokens) + self._call_cost
        self._seconds_per_token += min(0.3, work / 1000) * (seconds / work - self._seconds_per_token)
        self.stats.calls += 1
        self.stats.tokens_computed += tokens
        self.stats.inference_seconds += seconds
        self.on_call(CallReport(tokens, cached, len({piece.probe.prompt for piece in call.pieces}), seconds))

    def _keep_starts(self) -> float:
        """Caches the fixed start of each layout for good, and returns the seconds that a token took."""
        builder, reader = TreeBuilder(), Reader(None, None, self._arch.num_hidden_layers)
        paths = [builder.add(start) for start in self.planner.starts]
        slots, began = self.cache.allocate(builder.nodes), time.perf_counter()
        self.network.run(builder.build(), [], slots)
        seconds = time.perf_counter() - began
        for start, path in zip(self.planner.starts, paths, strict=True):
            self.cache.insert(start, slots[path], reader, permanent=True)
        self.folder.release_pages()
        return seconds / builder.nodes

    def _cost(self, tokens: float, keys: float) -> float:
        return tokens * (1 + keys / self._arch.keys_per_token)

    def _room_for(self, job: Job) -> int:
        return self._room - total_slots(self._started | {job}) + job.longest

    def _drop_held(self, job: Job) -> None:
        if job.held is not None:
            self.cache.unpin(job.held)
            job.held = None

    def _count_hit(self, job: Job) -> None:
        leads = {id(prompt.parts[1]): prompt.parts[:2] for prompt in job.prompts}.values()
        hit = any(
            len(self.cache.match(np.append(start, lead), job.reader)) - len(start) > len(lead) / 2
            for start, lead in leads
        )
        self.stats.cache_hits += hit
        self.stats.cache_misses += not hit

    def _count_cache(self) -> None:
        self.stats.cache_tokens = self.cache.tokens
        self.stats.cache_bytes = self.cache.tokens * self._arch.bytes_per_token
        self.stats.cache_evicted_tokens = self.cache.evicted


def _cache_tokens(settings: Settings, bytes_per_token: int) -> int:
    """The tightest of the budgets given, or the default within an eighth of the memory."""
    budgets = [] if settings.state_cache_tokens is None else [settings.state_cache_tokens]
    if settings.cache_bytes is not None:
        budgets.append(settings.cache_bytes // bytes_per_token)
    if settings.state_cache == 0:
        budgets.append(0)
    return min(budgets, default=min(DEFAULT_CACHE_BYTES, usable_memory() // 8) // bytes_per_token)
