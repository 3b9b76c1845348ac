"""Adding to each answer the passages behind it, for a request with `x_evidence`."""

import json
import math
import weakref
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

from asktree.answering.answerer import Answerer, Wrapper
from asktree.answering.futures import few_at_a_time, then
from asktree.answering.workers import Check, Workers
from asktree.planner.answers import read_answer
from asktree.planner.evidence import Finder, Finding, Scope
from asktree.planner.gaze import Search
from asktree.planner.passages import LISTED
from asktree.planner.questions import Content, Question
from asktree.wire.schema import Request, Response, make_response

_AHEAD = 8  # checks in the queue at a time: enough to fill calls, and few enough to let other requests in


class Evidencing(Wrapper):
    """The answers come first, and are those of a request without it.

    `local` searches the state and checks the passages. Without it there is no search, and `inner` checks them.
    """

    def __init__(self, inner: Answerer, local: Answerer | None = None) -> None:
        super().__init__(inner)
        self._local = local
        self._checker = local or inner
        self._workers = Workers(1, "asktree-evidence")
        weakref.finalize(self, self._workers.stop).atexit = False

    def submit(self, request: Request) -> Future[Response]:
        answering = self._inner.submit(request)
        if not request.wants_evidence:
            return answering
        return then(answering, lambda response: self._workers.submit(partial(self._search, request, response)))

    def _search(self, request: Request, response: Response, check: Check) -> Future[Response]:
        finder = Finder(request.state)
        scopes = {}
        for name, question in request.questions.items():
            check()
            scopes[name] = finder.scope(question, read_answer(response["answers"], name, question).outcome)
        go_on = partial(self._check, request, response, finder, scopes)
        sought = {name: scope.sought for name, scope in scopes.items() if len(scope.places) > 1}
        if not (self._local and sought):
            return go_on(make_response("", {}, 0), check)
        questions = {name: request.questions[name] for name in sought}
        search = _further(request, request.state, questions)._replace(search=Search(finder.passages, sought))
        return then(self._local.submit(search), lambda found: self._workers.submit(partial(go_on, found)))

    def _check(
        self,
        request: Request,
        response: Response,
        finder: Finder,
        scopes: Mapping[str, Scope],
        searched: Response,
        check: Check,
    ) -> Future[Response]:
        findings = {}
        asked: dict[str, dict[str, Question]] = defaultdict(dict)  # by state, so that a passage is read once
        for name, scope in scopes.items():
            check()
            findings[name] = finder.find(scope, searched["answers"].get(name, {}).get("gains"))
            for finding in findings[name]:
                if finding.needs_check:
                    asked[json.dumps(finding.checked_state)][name] = finding.checked_question

        def finish(checks: list[Response]) -> Response:
            by_state = {state: found["answers"] for state, found in zip(asked, checks, strict=True)}

            def holds(name: str, finding: Finding) -> bool:
                if not finding.needs_check:
                    return True
                checked = by_state[json.dumps(finding.checked_state)]
                return finding.passes(read_answer(checked, name, finding.checked_question))

            answers = {}
            for name, own in findings.items():
                passages = [
                    passage.described() for finding in own if holds(name, finding) for passage in finding.passages
                ]
                answers[name] = response["answers"][name] | {"x_evidence": passages[:LISTED]}
            tokens = sum(found["usage"]["input_tokens"] for found in (response, searched, *checks))
            return response | {"answers": answers, "usage": response["usage"] | {"input_tokens": tokens}}

        def check_passage(state: str) -> Future[Response]:
            return self._checker.submit(_further(request, json.loads(state), asked[state]))

        return then(few_at_a_time(check_passage, list(asked), _AHEAD), finish)


def _further(request: Request, state: Content, questions: dict[str, Question]) -> Request:
    """The request was admitted, so its further ones wait for their turn however long the queue is."""
    return Request(request.model, state, questions, request.tenant, math.inf)
