"""Giving each question to the model that its fit was made on, and every other question to the first model."""

import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from asktree.answering.answerer import Answerer
from asktree.answering.futures import all_of, then
from asktree.answering.stats import Stats
from asktree.answering.workers import Check, Workers
from asktree.errors import preview
from asktree.planner.fits import Fit
from asktree.planner.matching import Fits, changed_words
from asktree.planner.questions import Question
from asktree.spec import digest_of
from asktree.wire.schema import Request, Response, make_response

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    answerer: Answerer
    fits: Fits


class ByFit(Answerer):
    """`models` gives them as they are now, the first model first. An answer from another names it in `x_model`."""

    def __init__(self, models: Callable[[], Sequence[Fitted]], name: str, stats: Stats) -> None:
        self._models = models
        self._name = name
        self._stats = stats
        self._lock = threading.Lock()
        self._missed: set[Fit] = set()
        self._sorters = Workers(2, "asktree-sorter")
        weakref.finalize(self, self._sorters.stop).atexit = False

    @property
    def fingerprint(self) -> str:
        first, *others = self._models()
        return _together(first.answerer.fingerprint, others)

    def submit(self, request: Request) -> Future[Response]:
        models = self._models()
        if not (request.questions and any(any(model.fits) for model in models)):
            return models[0].answerer.submit(request)
        return self._sorters.submit(partial(self._share_out, request, models))

    def _share_out(self, request: Request, models: Sequence[Fitted], check: Check) -> Future[Response]:
        shares: list[dict[str, Question]] = [{} for _ in models]
        missed = {}
        for name, question in request.questions.items():
            check()
            fitted = (place for place, model in enumerate(models) if model.fits.find(name, question))
            place = next(fitted, None)
            if place is None and not request.search and (fit := self._near_miss(models, name, question)):
                missed[name] = fit.name
            shares[place or 0][name] = question
        asked = [(model, share) for model, share in zip(models, shares, strict=True) if share]
        futures = [
            model.answerer.submit(request._replace(questions=share, trace=None if number else request.trace))
            for number, (model, share) in enumerate(asked)
        ]

        def join(responses: list[Response]) -> Response:
            if request.trace:
                first = request.trace.fingerprint if shares[0] else models[0].answerer.fingerprint
                request.trace.fingerprint = _together(first, models[1:])
            answers = {
                name: answer if response["model"] == self._name else answer | {"x_model": response["model"]}
                for response in responses
                for name, answer in response["answers"].items()
            }
            for name, fit_name in missed.items():
                answers[name]["x_missed_fit"] = fit_name
            tokens = sum(response["usage"]["input_tokens"] for response in responses)
            return make_response(self._name, {name: answers[name] for name in request.questions}, tokens)

        return then(all_of(futures), join)

    def _near_miss(self, models: Sequence[Fitted], name: str, asked: Question) -> Fit | None:
        fit = next(filter(None, (model.fits.near_miss(name, asked) for model in models)), None)
        if fit is None:
            return None
        with self._lock:
            self._stats.fit_near_misses += 1
            is_new = fit not in self._missed
            self._missed.add(fit)
        if is_new:
            lost, added = (" ".join(words) for words in changed_words(fit.question, asked))
            change = f"It lacks {preview(lost)} and adds {preview(added)}"
            log.warning(
                "A question resembles the fitted %s but is not the same, so it gets no fit. %s. Send the fitted "
                "wording, or fit again. fit_near_misses counts such questions.",
                preview(fit.name),
                change if lost or added else "Its words' order differs",
            )
        return fit


def _together(first: str, others: Sequence[Fitted]) -> str:
    fingerprints = sorted(model.answerer.fingerprint for model in others if any(model.fits))
    return digest_of([first, *fingerprints]) if fingerprints else first
