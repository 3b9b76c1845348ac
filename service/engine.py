"""The engine: requests → jobs for the runner → responses."""

import logging
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from asktree.errors import RequestError, preview
from asktree.job import Job
from asktree.limits import TokenLimits, plan_request
from asktree.models.cache import Reader
from asktree.models.chat import ChatFormat
from asktree.models.errors import InferenceError, ModelError
from asktree.models.graph import tap_depths
from asktree.models.machine import usable_cores
from asktree.models.tokenizer import open_tokenizer
from asktree.planner.chain import Step
from asktree.planner.fits import Fit
from asktree.planner.planner import Planner
from asktree.planner.prompts import Prompt
from asktree.planner.readout import Reading
from asktree.runner import Runner
from asktree.schema import Request
from asktree.selection import select
from asktree.settings import DEFAULT_CTX, Settings
from asktree.tree import Ints

log = logging.getLogger(__name__)

Response = dict[str, Any]
Failure = RequestError | InferenceError
T = TypeVar("T")

_LOOKAHEAD = 64  # the most requests that are read before the first of them is answered


class Engine:
    """A server's worker drives `runner` itself. The methods here that run calls take turns between threads.

    Hidden states are kept at the depths that the profiles' heads read, or with `all_taps` at every one.
    """

    def __init__(self, settings: Settings, steps: Sequence[Step] = (), all_taps: bool = False) -> None:
        self.selection = selection = select(settings)
        self.folder = folder = selection.folder
        self.fingerprint = selection.fingerprint
        self.name = settings.name or folder.name
        self.tokenizer = open_tokenizer(folder.path)
        frame = ChatFormat(folder, self.tokenizer).frame
        self.planner = Planner(selection.recipe, selection.readout == "per-option", frame, self.tokenizer.encode)
        most = folder.architecture.max_position_embeddings - max(map(len, self.planner.starts))
        if (settings.ctx or 1) > most:
            raise ModelError(f"{self.name} has room for {max(most, 0):,} tokens after the fixed start. Lower --ctx.")
        self.limits = TokenLimits(settings.ctx or min(DEFAULT_CTX, most), settings.max_request_tokens)
        self.threads = settings.threads or usable_cores()
        self.settings = replace(settings, threads=self.threads, precision=selection.precision, ctx=self.limits.ctx)
        taps = tap_depths(folder.architecture) if all_taps else selection.fits.depths
        self.runner = Runner(folder, self.settings, self.planner.starts, taps)
        self.stats = self.runner.stats
        self._steps = list(steps)
        self._missed: set[Fit] = set()
        self._counting, self._running = threading.Lock(), threading.Lock()

    def prepare(self, request: Request, tenant: Hashable = None) -> Job:
        """Tokenizes and plans. Raises RequestError. Requests share cached texts only within a tenant."""
        if request.model != self.name and not request.model.startswith("jev-"):
            message = f"unknown model {preview(request.model)}. Use {self.name!r} or 'jev-latest'."
            raise RequestError(message, ("model",), "unknown_model")
        state, readings, input_tokens = plan_request(self.planner, self.selection.fits, request, self.limits)
        job = self.make_job([prompt for reading in readings.values() for prompt in reading.prompts], state, tenant)
        job.readings, job.input_tokens = readings, input_tokens
        for name, reading in readings.items():
            if isinstance(reading, Reading) and (fit := self.selection.fits.near_miss(name, reading.question)):
                self._count_near_miss(fit)
        return job

    def make_job(self, prompts: Sequence[Prompt], state: Ints, tenant: Hashable = None) -> Job:
        job = Job(prompts, state, Reader(tenant, hash(state.tobytes()), self.folder.architecture.num_hidden_layers))
        self.runner.estimate(job)
        return job

    def respond(self, job: Job) -> Response:
        """The response to a job with nothing pending."""
        answers = {name: reading.answer(job.results, self._steps) for name, reading in job.readings.items()}
        with self._counting:
            self.stats.requests += 1
            self.stats.questions += len(answers)
            self.stats.fitted_answers += sum("x_fitted" in answer for answer in answers.values())
            self.stats.tokens_asked += job.input_tokens
            self.stats.tokens_cached += max(0, job.input_tokens - job.computed)
        return {"model": self.name, "answers": answers, "usage": {"input_tokens": job.input_tokens, "output_tokens": 0}}

    def answer(self, request: Request) -> Response:
        """One request from start to end."""
        job = self.prepare(request)
        if failure := self._finish([job]).get(job):
            raise failure
        return self.respond(job)

    def answer_many(self, requests: Iterable[Request | RequestError]) -> Iterator[Response | Failure]:
        """Lazily and in order. Short requests share calls. One that fails gives its error, and the rest go on."""
        for outcome in self.run_many(map(self._prepared, requests)):
            yield self.respond(outcome) if isinstance(outcome, Job) else outcome

    def run_many(self, items: Iterable[Job | T]) -> Iterator[Job | T | InferenceError]:
        """Each job once it is done, or its error. Any other item is passed on in its place."""
        for group in self._groups(items):
            failures = self._finish([item for item in group if isinstance(item, Job)])
            yield from (failures.get(item, item) if isinstance(item, Job) else item for item in group)

    def _groups(self, items: Iterable[Job | T]) -> Iterator[list[Job | T]]:
        """Runs of items that one call can take."""
        group: list[Job | T] = []
        tokens = 0
        for item in items:
            size = item.tokens if isinstance(item, Job) else 0
            if group and (tokens + size > self.settings.batch_tokens or len(group) == _LOOKAHEAD):
                yield group
                group, tokens = [], 0
            group.append(item)
            tokens += size
        yield group

    def _prepared(self, request: Request | RequestError) -> Job | RequestError:
        try:
            return request if isinstance(request, RequestError) else self.prepare(request)
        except RequestError as error:
            return error

    def _finish(self, jobs: list[Job]) -> dict[Job, InferenceError]:
        failures: dict[Job, InferenceError] = {}
        with self._running:
            try:
                while jobs:
                    job = next(filter(self.runner.can_step, jobs))
                    try:
                        if job.pending:
                            self.runner.step(job, jobs)
                    except InferenceError as error:
                        failures[job] = error
                    for done in [own for own in jobs if not own.pending or own in failures]:
                        self.runner.release(done)
                        jobs.remove(done)
            finally:
                for job in jobs:
                    self.runner.release(job)
        return failures

    def _count_near_miss(self, fit: Fit) -> None:
        with self._counting:
            self.stats.fit_near_misses += 1
            if fit not in self._missed:
                self._missed.add(fit)
                log.warning(
                    "A question resembles the fitted %s but is not the same, so it gets no fit. Send the fitted "
                    "wording, or fit again. fit_near_misses counts such questions.",
                    preview(fit.name),
                )
