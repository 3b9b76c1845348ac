"""A state past the context: the windows that it is read in, and the passages that a question is then answered from.

Most of a long text says nothing about a question, so the usual answer among its parts is the answer to silence. The
parts that matter are those whose answers are furthest from it, and those that the model looks at. That holds for every
type of question and language.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from asktree.planner.answers import Verdict
from asktree.planner.chain import Floats
from asktree.planner.passages import GAP, LISTED, Passage, Wording
from asktree.planner.paths import NOTHING_THERE, QUOTED, Paths
from asktree.planner.questions import Content, Question, as_text

WINDOW_BYTES = 4000  # of UTF-8, which follows the number of tokens in any script
_LONGEST_CONTEXT = 2000  # characters of a named value that is shown beside every window
# The passages that are checked one by one:
_MOST_LOOKED_AT = 5  # in whichever windows
_MOST_ALIKE = 2  # likewise, by their wording
_WINDOWS_SEARCHED = 3  # for their answers
_FROM_A_WINDOW = 2
_ATTENTION_WEIGHT = 10.0  # nats, for a passage that gains all of it
_LIKENESS_WEIGHT = 0.5  # nats, for a passage with the question's very words


class LongState:
    """Passages are known by their places in `passages`."""

    def __init__(self, state: Content, passages: Sequence[Passage], window_bytes: int) -> None:
        self._state = state
        self._paths = Paths(state)
        self.passages = passages
        self.windows = list(_in_windows(self.passages, window_bytes))

    def missing_paths(self, question: Question) -> tuple[str, ...]:
        return self._paths.named_in(text_of(question)).missing

    def context(self, question: Question) -> dict[str, Any]:
        """The short values that it names, such as a query, by path. Every part is judged beside them."""
        if isinstance(self._state, str):
            return {}
        named = {path: self._paths.resolve(path) for path in QUOTED.findall(text_of(question))}
        values = {path: self._paths.value(steps) for path, steps in named.items() if steps}
        short = {path: value for path, value in values.items() if len(as_text(value)) <= _LONGEST_CONTEXT}
        return short | dict.fromkeys(self.missing_paths(question), NOTHING_THERE)

    def excerpt(self, places: Iterable[int], context: Mapping[str, Any]) -> Content:
        """A state with only these passages, in their order. That of a JSON state has their paths as its keys."""
        by_path = groupby(sorted(places), key=lambda place: self.passages[place].path)
        texts = {path: self._joined(list(same)) for path, same in by_path}
        if isinstance(self._state, str):
            return texts.get("", "")
        return {path: text for path, text in texts.items() if path not in context} | dict(context)

    def candidates(self, question: Question, by_window: Sequence[Verdict], gains: Floats) -> dict[int, float]:
        """The passages that the model is to check one by one, each with its score so far. `gains` is by passage."""
        likeness = self._wording.likeness(text_of(question))
        places = {*_best(gains, _MOST_LOOKED_AT), *_best(likeness, _MOST_ALIKE)}
        for number in _best(_departures(by_window), _WINDOWS_SEARCHED):
            window = self.windows[number]
            places.update(window[index] for index in _best(gains[window], _FROM_A_WINDOW))
        scores = _ATTENTION_WEIGHT * gains + _LIKENESS_WEIGHT * likeness
        return {place: scores[place] for place in sorted(places)}

    def _joined(self, places: Sequence[int]) -> str:
        """Of one value. Neighbours keep what stood between them."""
        pieces = [self.passages[places[0]].text]
        for before, place in pairwise(places):
            earlier, passage = self.passages[before], self.passages[place]
            whole = self._paths.value(passage.steps)
            is_next = place == before + 1 and isinstance(whole, str)
            # A run of spaces may be of any length, and says no more than its ends.
            between = whole[earlier.start + len(earlier.text) : passage.start][-8:] if is_next else GAP
            pieces += [between, passage.text]
        return "".join(pieces)

    @cached_property
    def _wording(self) -> Wording:
        return Wording([passage.text for passage in self.passages])


def choose(candidates: Mapping[int, float], alone: Sequence[Verdict]) -> list[int]:
    """Best first, given the answer to each candidate alone."""
    places = list(candidates)
    return (
        [places[index] for index in _best(np.add(_departures(alone), [*candidates.values()]), LISTED)] if places else []
    )


def _best(scores: Floats, count: int) -> list[int]:
    return [int(index) for index in np.argsort(-scores, kind="stable")[:count]]


def _in_windows(passages: Sequence[Passage], most_bytes: int) -> Iterator[range]:
    start = size = 0
    for place, passage in enumerate(passages):
        own = len(f"{passage.path}{passage.text}".encode())
        if size + own > most_bytes and place > start:
            yield range(start, place)
            start, size = place, 0
        size += own
    yield range(start, len(passages))


def _departures(verdicts: Sequence[Verdict]) -> Floats:
    """Each answer's relative entropy from the usual one."""
    shares = np.array([list(verdict.probabilities.values()) for verdict in verdicts]).clip(1e-6)
    usual = np.median(shares, axis=0)
    return np.asarray((shares * np.log(shares * usual.sum() / usual)).sum(axis=1))


def text_of(question: Question) -> str:
    """With a choice's options in one order, however they were listed."""
    names = question.criteria if question.type == "choice" else ()
    described = (as_text(description) for description in question.criteria.values())
    return " ".join([as_text(question.instructions), *sorted([*names, *described])]).strip()
