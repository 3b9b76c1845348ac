"""The one door for HTTP, the Python API and the commands: requests in, responses out."""

import logging
import re
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from asktree.engine.dispatcher import Dispatcher
from asktree.engine.escalation import Answered, Escalation, with_escalation
from asktree.engine.jobs import Job, Response
from asktree.engine.model import Model, cache_tokens, rank_costs
from asktree.engine.planning import plan_request
from asktree.engine.remote import Remote
from asktree.engine.stats import Stats
from asktree.errors import RequestError, preview
from asktree.models.errors import InferenceError, ModelError
from asktree.models.runtime.cache import Reader
from asktree.planner.chain import Step
from asktree.planner.fits import Fit
from asktree.planner.likeness import Embedder
from asktree.planner.matching import changed_words
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Question
from asktree.planner.readout import Reading
from asktree.profiles.selection import Selection, reselect
from asktree.settings import ProfileFile, Settings
from asktree.tree import Ints
from asktree.wire.schema import Request

log = logging.getLogger(__name__)

T = TypeVar("T")

_ALIAS = re.compile(r"(~?typesafe(-ai)?/)?jev(-|$)")  # as the SDKs and gateways name the hosted model
_LOOKAHEAD = 64  # the most requests that are read before the first of them is answered


class Engine:
    """Threads may share it. The first model answers to the `jev-*` aliases, and the others to their names.

    With `short_calls`, a heavier model's calls are cut so that a lighter one's requests never wait long for one.
    """

    def __init__(
        self, settings: Settings, steps: Sequence[Step] = (), all_taps: bool = False, short_calls: bool = False
    ) -> None:
        self._steps = list(steps)
        remote = Remote(url, self._steps) if (url := settings.escalation_url) else None
        self.model, *others = (
            Model(own, all_taps) for own in [settings, *map(settings.for_model, settings.other_models)]
        )
        self.models = {model.name: model for model in (self.model, *others)}
        if len(self.models) <= len(others):
            raise ModelError(
                f"two models are named {preview(others[-1].name)}. Choose another, or give the first a --name."
            )
        self.escalation = Escalation(settings.escalate_below, remote or others[0]) if settings.escalate_to else None
        rank_costs(list(self.models.values()), short_calls)
        self.stats = Stats()
        self._streams = max(model.streams for model in self.models.values())
        self.dispatcher = Dispatcher(self.models, self.stats, self._streams)
        weakref.finalize(self, self.dispatcher.stop).atexit = False  # or its threads would keep the models for ever
        self._missed: set[Fit] = set()
        self._count_budget()

    @property
    def fingerprint(self) -> str:
        return self._fingerprint(self.model.selection)

    def swap_profiles(self, profiles: Sequence[ProfileFile]) -> None:
        """Later requests get these, and those under way keep theirs. After a ModelError, nothing has changed."""
        model, cache = self.model, self.model.workspace.cache
        selection = reselect(model.selection, profiles)
        with self.dispatcher.lock:
            cache.pool.add_taps(selection.fits.depths)
            cache.max_tokens = min(cache.max_tokens, cache_tokens(model.settings, cache.pool.slot_bytes))
            model.selection, model.settings = selection, replace(model.settings, profiles=tuple(profiles))
            self._count_budget()

    def prepare(self, request: Request, tenant: Hashable = None) -> Job:
        """Tokenizes and plans. Raises RequestError. Requests share cached texts only within a tenant."""
        model = self._named(request.model)
        selection, own = model.selection, model.encoder
        encoder = Embedder(partial(own.compare, tenant), own.embed_whole) if own else None
        state, readings, input_tokens = plan_request(model.prompter, selection.fits, request, model.limits, encoder)
        job = self.make_job(model, [prompt for own in readings.values() for prompt in own.prompts], state, tenant)
        job.readings, job.input_tokens, job.fingerprint = readings, input_tokens, selection.fingerprint
        if model is self.model and self.escalation:
            job.request, job.fingerprint = request, self._fingerprint(selection)
        for name, reading in readings.items():
            if isinstance(reading, Reading) and (fit := selection.fits.near_miss(name, reading.question)):
                self._count_near_miss(fit, reading.question)
        return job

    def prepare_or_refuse(self, request: Request | RequestError, tenant: Hashable = None) -> Job | RequestError:
        try:
            return request if isinstance(request, RequestError) else self.prepare(request, tenant)
        except RequestError as error:
            return error

    def make_job(self, model: Model, prompts: Sequence[Prompt], state: Ints, tenant: Hashable = None) -> Job:
        # What was cached before a tap was added does not hold that tap's states, so it counts as another tenant's.
        owner = tenant, len(model.workspace.cache.pool.taps)
        job = Job(model.name, prompts, state, Reader(owner, hash(state.tobytes()), model.workspace.costs.layers))
        job.tenant = tenant
        self.dispatcher.scheduler.price(job, self.dispatcher.lock)
        return job

    def respond(self, job: Job) -> Response:
        """The response to a job with nothing pending, before any escalation."""
        response = self.read(job)
        with self.dispatcher.lock:
            self.stats.requests += 1
            self.stats.questions += len(response["answers"])
            self.stats.fitted_answers += sum("x_fitted" in answer for answer in response["answers"].values())
        return response

    def read(self, job: Job) -> Response:
        """As `respond`, but it counts no request."""
        answers = {name: reading.answer(job.results, self._steps) for name, reading in job.readings.items()}
        with self.dispatcher.lock:
            self.stats.tokens_asked += job.input_tokens
            self.stats.tokens_cached += max(0, job.input_tokens - job.computed)
        return {"model": job.model, "answers": answers, "usage": {"input_tokens": job.input_tokens, "output_tokens": 0}}

    def answer(self, request: Request) -> Response:
        """One request from start to end."""
        (response,) = self.answer_many([request])
        if isinstance(response, Exception):
            raise response
        return response

    def answer_many(self, requests: Iterable[Request | RequestError], escalate: bool = True) -> Iterator[Answered]:
        """Lazily and in order. Short requests share calls. One that fails gives its error, and the rest go on."""
        done = self.run_many(self._prepare_many(requests))
        if escalate and self.escalation:
            yield from self.escalation.answer_many(self, done)
        else:
            yield from (self.respond(own) if isinstance(own, Job) else own for own in done)

    def run_many(self, items: Iterable[Job | T]) -> Iterator[Job | T | InferenceError]:
        """Each job once it is done, or its error. Any other item is passed on in its place."""
        ahead: deque[Job | T] = deque()
        futures: dict[Job, Future[Job]] = {}
        enough = 2 * self._streams * self.model.settings.batch_tokens  # for the calls in flight and the next ones

        def first() -> Job | T | InferenceError:
            with self.dispatcher.lock:  # all at once, so that they share calls
                futures.update({job: self.dispatcher.submit(job) for job in _jobs(ahead) if job not in futures})
            if not isinstance(item := ahead.popleft(), Job):
                return item
            error = futures[item].exception()
            future = futures.pop(item)
            return error if isinstance(error, InferenceError) else future.result()

        try:
            for item in items:
                ahead.append(item)
                while len(ahead) >= _LOOKAHEAD or (len(ahead) > 1 and sum(j.tokens for j in _jobs(ahead)) > enough):
                    yield first()
            while ahead:
                yield first()
        finally:
            for future in futures.values():
                future.cancel()

    def _prepare_many(self, requests: Iterable[Request | RequestError]) -> Iterator[Job | RequestError]:
        """The encoder runs while a request is planned. So where fits read it, several are planned side by side."""
        encoder = self.model.encoder
        if not (encoder and encoder.streams > 1 and self.model.selection.fits.embeds):
            yield from map(self.prepare_or_refuse, requests)
            return
        with ThreadPoolExecutor(encoder.streams, "asktree-planner") as pool:
            ahead: deque[Future[Job | RequestError]] = deque()
            for request in requests:
                ahead.append(pool.submit(self.prepare_or_refuse, request))
                if len(ahead) > 4 * encoder.streams:
                    yield ahead.popleft().result()
            yield from (own.result() for own in ahead)

    def _named(self, name: str) -> Model:
        sized = (own for own in self.models.values() if own.size == name)
        if model := self.models.get(name) or next(sized, self.model if _ALIAS.match(name) else None):
            return model
        names = ", ".join(map(repr, self.models))
        raise RequestError(f"unknown model {preview(name)}. Use {names} or 'jev-latest'.", ("model",), "unknown_model")

    def _fingerprint(self, selection: Selection) -> str:
        second = self.escalation and self.escalation.second
        loaded = second.selection if isinstance(second, Model) else None
        return with_escalation(selection.fingerprint, self.model.settings, loaded)

    def _count_budget(self) -> None:
        caches = [model.workspace.cache for model in self.models.values()]
        self.stats.cache_limit_bytes = sum(cache.max_tokens * cache.pool.slot_bytes for cache in caches)

    def _count_near_miss(self, fit: Fit, asked: Question) -> None:
        with self.dispatcher.lock:
            self.stats.fit_near_misses += 1
            if fit not in self._missed:
                self._missed.add(fit)
                lost, added = (" ".join(words) for words in changed_words(fit.question, asked))
                change = f"It lacks {preview(lost)} and adds {preview(added)}"
                log.warning(
                    "A question resembles the fitted %s but is not the same, so it gets no fit. %s. Send the fitted "
                    "wording, or fit again. fit_near_misses counts such questions.",
                    preview(fit.name),
                    change if lost or added else "Its words' order or spacing differs",
                )


def _jobs(items: Iterable[object]) -> Iterator[Job]:
    return (item for item in items if isinstance(item, Job))
