"""Asking each row's questions, and gathering the answers by question."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from asktree.errors import RequestError, ServerError
from asktree.files.rows import Row
from asktree.models.errors import InferenceError
from asktree.planner.answers import Verdict, read_answer
from asktree.planner.questions import Question

Ask = Callable[[Row], dict[str, Any]]  # a row → its answers by question id


class Observation(NamedTuple):
    row: Row
    question: Question
    label: str
    verdict: Verdict
    recorded: Verdict | None


class Collected(NamedTuple):
    questions: list[tuple[str, list[Observation]]]
    failures: list[str]  # a message for each row that got no answer


def collect(rows: Iterable[Row], ask: Ask) -> Collected:
    """A refused row is counted, and the rest go on. Rows' questions are one if their id and type are."""
    groups: dict[tuple[str, str, bool], list[Observation]] = {}
    failures = []
    for row in rows:
        try:
            answers = ask(row)
        except (RequestError, InferenceError, ServerError) as error:
            if isinstance(error, ServerError) and error.status not in (400, 413, 422, 500):
                raise  # no other row would fare better
            failures.append(f"{row.place}: {error}")
            continue
        for name, question in row.request.questions.items():
            try:
                verdict = read_answer(answers, name, question)
            except ValueError as error:
                raise ServerError(f"{row.place}: the server's response {error}") from None
            observation = Observation(row, question, row.labels[name], verdict, row.recorded.get(name))
            groups.setdefault((name, question.type, bool(row.recorded)), []).append(observation)
    return Collected([(name, observations) for (name, *_), observations in groups.items()], failures)
