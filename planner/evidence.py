"""The passages behind an answer: those that the model looks at as it reads the question.

Attention always falls somewhere, so where it is in doubt the model is asked the question about the best passage alone.
Another server shows no attention. There, each of the passages that are worded most like the question is asked about.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from asktree.planner.answers import Verdict
from asktree.planner.chain import Floats
from asktree.planner.gaze import Sought, stand_out
from asktree.planner.likeness import option_text
from asktree.planner.passages import LISTED, LONGEST, Passage, Wording, alone, cut_into_passages
from asktree.planner.paths import QUOTED, Paths
from asktree.planner.questions import Content, Question, as_text

_SILENT = "the text does not say"
_LEAST_GAIN = 0.3  # of a later passage, as a share of the largest
_LIKENESS_WEIGHT = 0.3  # beside attention's 1, in standard deviations of each
_LEAST_SPOKEN = 0.9  # the probability that a passage is not silent
_LEAST_SPOKEN_IF_STANDING_OUT = 0.6
_LEAST_SHARE = 0.25  # of the probability that the likeliest outcome has on a passage
_PROPOSED = 6  # without attention
_PROPOSED_FOR_NO = 2  # most of those are to a text that says nothing
_KEY_CHARACTERS = 100


class Scope(NamedTuple):
    """Where the evidence for one answer may lie."""

    question: Question
    outcome: str
    places: list[int]  # among the state's passages
    context: dict[Any, Any]  # the short fields that a passage is judged against, such as a query
    names_items: bool

    @property
    def is_no(self) -> bool:
        return (self.question.type, self.outcome) == ("noul", "false")

    @property
    def sought(self) -> Sought:
        """A yes/no question's own words say what to look for. Those of "Which team?" do not, but its answer does."""
        asked = as_text(self.question.instructions).strip()
        answer = option_text(
            self.outcome if self.question.type == "choice" else "", self.question.criteria[self.outcome]
        )
        return Sought(f"{asked} {answer}".strip()) if self.question.type == "noul" else Sought(asked, answer)


class Finding(NamedTuple):
    """Passages that stand or fall with the first."""

    scope: Scope
    passages: list[Passage]  # best first
    stands_out: bool

    @property
    def needs_check(self) -> bool:
        return self.scope.is_no or not self.stands_out

    @property
    def checked_state(self) -> Content:
        state = alone(self.passages[0], self.scope.names_items)
        return self.scope.context | state if isinstance(state, dict) else state

    @property
    def checked_question(self) -> Question:
        """A no is also the answer to a text that says nothing, so there the model is given that as a third option."""
        question = self.scope.question
        if not self.scope.is_no:
            return question
        options = {"yes": question.criteria["true"], "no": question.criteria["false"], _SILENT: None}
        return Question("choice", question.instructions, options)

    def passes(self, check: Verdict) -> bool:
        shares = check.probabilities
        if self.scope.is_no:
            return 1 - shares[_SILENT] >= (_LEAST_SPOKEN_IF_STANDING_OUT if self.stands_out else _LEAST_SPOKEN)
        return shares[self.scope.outcome] >= _LEAST_SHARE * shares[check.outcome]


class Finder:
    """For one state."""

    def __init__(self, state: Content) -> None:
        self._paths = Paths(state)
        self.passages = list(cut_into_passages(state))

    def scope(self, question: Question, outcome: str) -> Scope:
        paths = QUOTED.findall(as_text(question.instructions))
        named = [steps for path in paths if (steps := self._paths.resolve(path))]
        items = [steps for steps in named if self._paths.collections(steps)]
        context = {
            steps[0]: value
            for steps in named
            if len(steps) == 1 and steps not in items and len(as_text(value := self._paths.value(steps))) <= LONGEST
        }
        inside = [
            place
            for place, passage in enumerate(self.passages)
            if any(passage.steps[: len(steps)] == steps for steps in items or named or [()])
        ]
        places = [place for place in inside if not context.keys() & self.passages[place].steps[:1]] or inside
        return Scope(question, outcome, places, context, bool(items))

    def find(self, scope: Scope, gains: Floats | None) -> list[Finding]:
        """Best first. `gains` is for all the passages."""
        likeness = self._wording.likeness(" ".join(scope.sought))[scope.places]
        if gains is None:
            proposed = np.argsort(-likeness, kind="stable")[: _PROPOSED_FOR_NO if scope.is_no else _PROPOSED]
            return [Finding(scope, [self.passages[scope.places[index]]], False) for index in proposed]
        own = gains[scope.places]
        best, *others = np.argsort(-_standard(own) - _LIKENESS_WEIGHT * _standard(likeness), kind="stable")[:LISTED]
        listed = [best, *(index for index in others if own[index] >= _LEAST_GAIN * own.max())]
        stands_out = bool(stand_out(own).any())
        return [Finding(scope, [self.passages[scope.places[index]] for index in listed], stands_out)]

    @cached_property
    def _wording(self) -> Wording:
        return Wording(list(map(_with_keys, self.passages)))


def _standard(scores: Floats) -> Floats:
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


def _with_keys(passage: Passage) -> str:
    """For likeness alone. Long keys would otherwise be read again for each of the values under them."""
    keys = " ".join(step[-_KEY_CHARACTERS:] for step in passage.steps if isinstance(step, str))
    return f"{keys[-_KEY_CHARACTERS:]} {passage.text}".lstrip()
