"""Where in a state the model looks while it reads a question.

Some passages draw attention whatever is asked, as the first and the last do. So what counts is the gain over a question
that asks nothing.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asktree.planner.chain import Floats, Step
from asktree.planner.forks import Fork, Replies
from asktree.planner.passages import Passage
from asktree.planner.prompts import Prompt
from asktree.planner.readout import Results
from asktree.tree import Ints

NOTHING_ASKED = "N/A"
_MOST_READ = 32  # of a question's tokens
_STANDS_OUT = 0.035  # of all attention: a passage's gain beyond that of the median one
_SLIP = 3  # tokens by which a text's count may change when it is cut in two
_VERBATIM = re.compile(r'[^"\\\x00-\x1f]+')  # in every wording of a state
_LINE_ENDS = re.compile(r"[\r\n\f]*")


class Sought(NamedTuple):
    """The model reads a question. Given a reply, it reads that as its own, and only the reply's attention counts."""

    question: str
    reply: str = ""

    @property
    def control(self) -> "Sought":
        return Sought(NOTHING_ASKED, self.reply and NOTHING_ASKED)


class Search(NamedTuple):
    """A request with one is answered with each question's gain in attention, for each of the passages."""

    passages: Sequence[Passage]  # in the order of the state
    sought: Mapping[str, Sought]  # by question id


@dataclass(frozen=True, eq=False)
class GazeReading:
    asked: Prompt
    control: Prompt

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return self.asked, self.control

    def seen(self) -> dict[str, Any]:
        return {}

    def gains(self, results: Results) -> Floats:
        return _mean(results[self.asked]) - _mean(results[self.control])

    def answer(self, results: Results, steps: Sequence[Step]) -> dict[str, Any]:
        return {"gains": self.gains(results)}


def prompts_of(gazes: Mapping[str, GazeReading]) -> tuple[Prompt, ...]:
    """Each once, as questions share their control."""
    return tuple(dict.fromkeys(prompt for gaze in gazes.values() for prompt in gaze.prompts))


def stand_out(gains: Floats) -> NDArray[np.bool_]:
    return np.asarray(gains - np.median(gains) >= _STANDS_OUT)


def along(tokens: Ints) -> Replies:
    """Forks that read every token, or some that are evenly spread."""
    lengths = np.linspace(len(tokens), 1, min(len(tokens), _MOST_READ)).round().astype(int)[::-1]
    return Replies(tuple(Fork(tokens[:length], (), ()) for length in lengths), np.empty(0), len(tokens))


def token_bounds(
    worded: str, tokens: Ints, passages: Sequence[Passage], encode: Callable[[Sequence[str]], list[Ints]]
) -> Ints:
    """Where in the `tokens` of a worded state each passage starts, and where the last ends. Its keys count as its own.

    Tokenizers do not all give offsets. So each stretch is tokenized by itself, and laid where it matches best.
    """
    cuts = [0, *_ends(worded, passages), len(worded)]
    bounds = []
    at = 0
    for stretch in encode([worded[start:end] for start, end in pairwise(cuts)]):
        bounds.append(at := _best_place(stretch, tokens, at))
        at += len(stretch)
    return np.maximum.accumulate(bounds)


def _ends(worded: str, passages: Sequence[Passage]) -> Iterator[int]:
    at = 0
    before: Sequence[str | int] = ()
    for passage in passages:
        # Its new keys come first, or a short value might be found inside one. Other keys than these may be escaped.
        keys = [
            step
            for depth, step in enumerate(passage.steps, 1)
            if isinstance(step, str)
            and step.isidentifier()
            and step.isprintable()
            and passage.steps[:depth] != before[:depth]
        ]
        for run in keys + _VERBATIM.findall(passage.text):
            at = worded.index(run, at) + len(run)
        line_ends = _LINE_ENDS.match(worded, at)
        yield (at := line_ends.end() if line_ends else at)
        before = passage.steps


def _best_place(stretch: Ints, tokens: Ints, expected: int) -> int:
    def matches(place: int) -> int:
        there = tokens[place : place + len(stretch)]
        return int((there == stretch[: len(there)]).sum())

    expected = min(expected, len(tokens))
    near = range(max(0, expected - _SLIP), min(len(tokens), expected + _SLIP) + 1)
    return max(near, key=lambda place: (matches(place), -abs(place - expected)))


def _mean(parts: Sequence[Floats]) -> Floats:
    return np.asarray(sum(parts) / len(parts))
