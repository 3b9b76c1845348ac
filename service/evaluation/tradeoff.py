"""What escalation would give and cost at each threshold, from both models' answers to every row."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

from asktree.engine import Engine
from asktree.engine.escalation import Escalation, join, unsure
from asktree.engine.jobs import Response
from asktree.evaluation.collect import read_verdict
from asktree.files.rows import Row
from asktree.planner.questions import as_text
from asktree.wire.schema import write_question

_THRESHOLDS = [step / 20 for step in range(21)]
_TOGETHER = 32  # rows that each model answers in one go, and that are timed as one


class _Pair(NamedTuple):
    row: Row
    responses: tuple[Response, Response]
    seconds: tuple[float, float]
    shares: dict[str, float]  # of the request's characters, by question


class Tradeoff:
    def __init__(self, engine: Engine, escalation: Escalation) -> None:
        self._engine, self._escalation, self._below = engine, escalation, escalation.below
        self._pairs: list[_Pair] = []
        for model in engine.models.values():
            if model.streams > 1:
                model.part(0)  # or packing the streams' weights would count as the first rows' time

    def ask(self, rows: Iterable[Row]) -> Iterator[dict[str, Any] | Exception]:
        """Each row's answers as escalation would give them. A row that either model fails has none."""
        rows = iter(rows)
        while some := list(islice(rows, _TOGETHER)):
            requests = [row.request for row in some]
            firsts = _timed(self._engine.answer_many(requests, escalate=False))
            seconds = _timed(self._escalation.second_opinions(self._engine, requests))
            for row, (first, first_seconds), (second, second_seconds) in zip(some, firsts, seconds, strict=True):
                if isinstance(first, Exception) or isinstance(second, Exception):
                    yield first if isinstance(first, Exception) else second
                    continue
                self._pairs.append(_Pair(row, (first, second), (first_seconds, second_seconds), _shares(row)))
                yield join(first, unsure(first, self._below), second)["answers"]

    def figures(self) -> dict[str, Any]:
        """Over all answers, whichever question they are to."""
        right = [
            {
                name: [read_verdict(row, own["answers"], name).outcome == row.labels[name] for own in both]
                for name in row.request.questions
            }
            for row, both, *_ in self._pairs
        ]

        def alone(which: int) -> dict[str, Any]:
            return {
                "model": self._pairs[0].responses[which]["model"],
                "accuracy": fmean(own[which] for row in right for own in row.values()),
                "seconds_per_row": fmean(pair.seconds[which] for pair in self._pairs),
            }

        def at(below: float) -> dict[str, float]:
            passed = [unsure(pair.responses[0], below) for pair in self._pairs]
            return {
                "below": below,
                "share": sum(map(len, passed)) / sum(map(len, right)),
                "accuracy": fmean(
                    own[name in names] for row, names in zip(right, passed, strict=True) for name, own in row.items()
                ),
                "seconds_per_row": fmean(map(_seconds, self._pairs, passed)),
            }

        thresholds = list(map(at, sorted({*_THRESHOLDS, self._below})))
        return {"below": self._below, "first": alone(0), "second": alone(1), "thresholds": thresholds}


def _timed(responses: Iterable[Any]) -> list[tuple[Any, float]]:
    """Rows share calls, so their time is shared out by their tokens."""
    began, found = time.perf_counter(), list(responses)
    tokens = [max(1, own["usage"]["input_tokens"]) if isinstance(own, dict) else 1 for own in found]
    each = (time.perf_counter() - began) / sum(tokens)
    return [(own, each * count) for own, count in zip(found, tokens, strict=True)]


def _shares(row: Row) -> dict[str, float]:
    sizes = {name: len(as_text(write_question(question))) for name, question in row.request.questions.items()}
    total = len(as_text(row.request.state)) + sum(sizes.values())
    return {name: size / total for name, size in sizes.items()}


def _seconds(pair: _Pair, passed: list[str]) -> float:
    """The second model reads the state and the unsure questions."""
    spared = sum(share for name, share in pair.shares.items() if name not in passed)
    return pair.seconds[0] + bool(passed) * pair.seconds[1] * (1 - spared)
