"""Answering from passages, for a request with `x_passages` whose state is past the context."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from asktree.answering.answerer import Answerer, Wrapper
from asktree.answering.futures import few_at_a_time, then, when_ended
from asktree.answering.workers import Check, Workers
from asktree.errors import TOO_MANY_TOKENS, Fault, PastContext, TooManyTokens
from asktree.planner.answers import Verdict, read_answer
from asktree.planner.gaze import Search, Sought
from asktree.planner.passages import cut_into_passages
from asktree.planner.questions import count_characters
from asktree.planner.windows import WINDOW_BYTES, LongState, choose, text_of
from asktree.settings import MOST_READ_IN_WINDOWS
from asktree.wire.schema import Request, Response, make_response

_AHEAD = 2  # of a request's windows that are in the queue, where they would hold up others of their size
_CHECKS = 2  # windows that take as long as checking one question's passages


class Windowing(Wrapper):
    """A question that fits beside the whole state is answered as ever. Windows and passages go to `checker`.

    With `always`, every request counts as having `x_passages`.
    """

    def __init__(self, inner: Answerer, checker: Answerer, ctx: int, always: bool = False) -> None:
        super().__init__(inner)
        self._checker = checker
        self._window_bytes = min(WINDOW_BYTES, ctx // 2)
        self._always = always
        self._workers = Workers(1, "asktree-windows")
        weakref.finalize(self, self._workers.stop).atexit = False

    def submit(self, request: Request) -> Future[Response]:
        answering = self._inner.submit(request)
        if not (request.by_passages or self._always):
            return answering
        return when_ended(answering, partial(self._go_on, request))

    def _go_on(self, request: Request, whole: Future[Response]) -> Response | Future[Response]:
        if not isinstance(refusal := whole.exception(), PastContext):
            return whole.result()
        if request.trace:
            request.trace.fingerprint = self.fingerprint
        if refusal.loc == ("state",) or len(request.questions) == 1:
            return self._workers.submit(partial(self._begin, request))
        # No answer may depend on whether another question fits.
        singles = [request._replace(questions={name: asked}, trace=None) for name, asked in request.questions.items()]
        singles[1:] = [single._replace(deadline=math.inf) for single in singles[1:]]
        return then(few_at_a_time(self.submit, singles, _AHEAD), _joined)

    def _begin(self, request: Request, check: Check) -> Future[Response]:
        _check_size(count_characters(request.state))
        passages = []
        size = 0
        for passage in cut_into_passages(request.state, whole_items=True):
            passages.append(passage)
            _check_size(size := size + len(passage.path) + len(passage.text))
        text = LongState(request.state, passages, self._window_bytes)
        contexts = {}
        for name, question in request.questions.items():
            check()
            contexts[name] = text.context(question)
            asked = count_characters([question.instructions, question.criteria, contexts[name]])
            _check_size(size := size + len(text.windows) * asked)
        return _Rounds(request, text, contexts, self._inner, self._checker, self._workers).start()


class _Part(NamedTuple):
    """Some passages, and the questions about them. Those name the same context."""

    places: Sequence[int]
    names: Sequence[str]


class _Rounds:
    """One request's three rounds: every window, some passages one by one, and the best of those together."""

    def __init__(
        self,
        request: Request,
        text: LongState,
        contexts: Mapping[str, Mapping[str, Any]],
        answerer: Answerer,
        checker: Answerer,
        workers: Workers,
    ) -> None:
        self._request = request
        self._text = text
        self._answerer = answerer
        self._checker = checker
        self._workers = workers
        self._contexts = contexts
        self._gains = {name: np.zeros(len(text.passages)) for name in request.questions}
        self._model = request.model  # until an answer gives its own name
        self._tokens = 0
        self._asked = 0.0  # in windows
        self._expected = 1

    def start(self) -> Future[Response]:
        if self._request.trace:
            self._request.trace.share_done = lambda: min(0.99, self._asked / self._expected)
        everywhere = dict.fromkeys(self._request.questions, self._text.windows)
        parts = self._parts(everywhere)
        self._expected = len(parts) + _CHECKS * len(self._request.questions)
        reading = self._ask(self._read_window, parts)
        return then(reading, lambda answers: self._workers.submit(partial(self._check_passages, answers)))

    def _read_window(self, part: _Part) -> Future[Response]:
        """Its answers. Then, while it is in the cache, it notes which of its passages each question looks at."""
        request = self._request_for(part)
        places = [
            place for place in part.places if self._text.passages[place].path not in self._contexts[part.names[0]]
        ]
        search = Search(
            [self._text.passages[place] for place in places],
            {name: Sought(text_of(question)) for name, question in request.questions.items()},
        )

        def note(response: Response, searched: Response) -> Response:
            for name, found in searched["answers"].items():
                self._gains[name][places] = found["gains"]
            tokens = sum(found["usage"]["input_tokens"] for found in (response, searched))
            return make_response(response["model"], response["answers"], tokens)

        def look(response: Response) -> Future[Response]:
            searching = self._checker.submit(request._replace(deadline=math.inf, search=search))
            return then(searching, partial(note, response))

        return then(self._checker.submit(request), look)

    def _check_passages(self, by_window: Mapping[str, list[Any]], check: Check) -> Future[Response]:
        candidates = {}
        for name, question in self._request.questions.items():
            check()
            candidates[name] = self._text.candidates(question, self._verdicts(name, by_window), self._gains[name])
        parts = self._parts({name: [[place] for place in places] for name, places in candidates.items()})
        weight = _CHECKS * len(candidates) / max(1, len(parts))
        checking = self._ask(lambda part: self._checker.submit(self._request_for(part, weight)), parts)
        return then(checking, lambda alone: self._workers.submit(partial(self._answer, candidates, alone)))

    def _answer(
        self, candidates: Mapping[str, Mapping[int, float]], alone: Mapping[str, list[Any]], check: Check
    ) -> Future[Response]:
        chosen = {}
        for name in self._request.questions:
            check()
            chosen[name] = choose(candidates[name], self._verdicts(name, alone))
        parts = self._parts({name: [places] for name, places in chosen.items()})
        answering = self._ask(lambda part: self._answerer.submit(self._request_for(part)), parts)
        return then(answering, partial(self._respond, chosen))

    def _respond(self, chosen: Mapping[str, list[int]], final: Mapping[str, list[Any]]) -> Response:
        answers = {}
        for name, question in self._request.questions.items():
            (answer,) = final[name]
            answer.pop("x_missing_paths", None)  # those are of the excerpt
            if missing := self._text.missing_paths(question):
                answer["x_missing_paths"] = list(missing)
            passages = [self._text.passages[place].described() for place in chosen[name]]
            answers[name] = answer | {"x_passages": True, "x_evidence": passages}
        return make_response(self._model, answers, self._tokens)

    def _parts(self, wanted: Mapping[str, Sequence[Sequence[int]]]) -> list[_Part]:
        """In the order of the text. Questions about the same passages in the same context are asked together."""
        together: dict[tuple[tuple[int, ...], tuple[str, ...]], list[str]] = defaultdict(list)
        for name, excerpts in wanted.items():
            for places in excerpts:
                together[tuple(places), tuple(self._contexts[name])].append(name)
        return [_Part(key[0], together[key]) for key in sorted(together)]

    def _request_for(self, part: _Part, weight: float = 1) -> Request:
        """The first part is admitted like any request. The rest wait for their turn, however long the queue is."""
        sent = self._request
        state = self._text.excerpt(part.places, self._contexts[part.names[0]])
        deadline = math.inf if self._asked else sent.deadline
        self._asked += weight
        return Request(sent.model, state, {name: sent.questions[name] for name in part.names}, sent.tenant, deadline)

    def _ask(self, submit: Callable[[_Part], Future[Response]], parts: Sequence[_Part]) -> Future[dict[str, list[Any]]]:
        """Each question's answers, in the order of its parts."""

        def by_question(responses: list[Response]) -> dict[str, list[Any]]:
            answers = defaultdict(list)
            for response in responses:
                self._model = response["model"]
                self._tokens += response["usage"]["input_tokens"]
                for name, answer in response["answers"].items():
                    answers[name].append(answer)
            return answers

        return then(few_at_a_time(submit, parts, _AHEAD), by_question)

    def _verdicts(self, name: str, answers: Mapping[str, list[Any]]) -> list[Verdict]:
        return [read_answer({name: answer}, name, self._request.questions[name]) for answer in answers[name]]


def _check_size(read: int) -> None:
    if read > MOST_READ_IN_WINDOWS:
        raise TooManyTokens(
            f"the state, with the questions once for each of its windows, has at least {read:,} characters, over the "
            f"limit of {MOST_READ_IN_WINDOWS:,} for x_passages. Split the text or the questions ({TOO_MANY_TOKENS}).",
            ("state",),
            Fault.TOO_LONG,
        )


def _joined(responses: Sequence[Response]) -> Response:
    answers = {name: answer for response in responses for name, answer in response["answers"].items()}
    tokens = sum(response["usage"]["input_tokens"] for response in responses)
    return make_response(responses[0]["model"], answers, tokens)
