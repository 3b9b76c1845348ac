"""What a question's prompts gave → its probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asktree.planner.answers import confidence_of, make_answer
from asktree.planner.chain import Floats, Step, Temperature, log_softmax, monotone_levels, normalise, run_chain
from asktree.planner.fits import Fit, Rule
from asktree.planner.likeness import Opinion
from asktree.planner.matching import fitted_outcomes
from asktree.planner.passages import Passage
from asktree.planner.paths import NOTHING_NAMED, Named
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Content, Question

Results = Mapping[Prompt, Sequence[Floats]]  # for each of a prompt's probes: its candidates' logits, or its tap


@dataclass(frozen=True, eq=False)
class Reading:
    """How one question is read: one prompt whose replies are its outcomes, or a yes/no prompt for each."""

    question: Question
    prompts: tuple[Prompt, ...]
    per_option: bool  # for a score, there is a prompt for each level but the lowest: "this or higher?"
    temperature: float = 1.0
    named: Named = NOTHING_NAMED  # shown after the state
    tokens_again: int = 0  # that this takes
    passages: Sequence[Passage] = ()  # of a long state, shown again likewise
    opinion: Opinion | None = None
    # Only a narrowed view has these.
    only_state: Content | None = None
    only_options: tuple[str, ...] | None = None

    def log_probabilities(self, results: Results) -> Floats:
        replies = [prompt.replies.log_probabilities(results[prompt]) for prompt in self.prompts]
        first: Step = Temperature(self.temperature)
        if not self.per_option:
            scores = replies[0]
        elif self.question.type == "score":
            scores, first = np.array([0.0, *(yes for _, yes in replies)]), monotone_levels
        else:
            # Given that exactly one option is right, each one's probability is proportional to its odds.
            scores = np.array([yes - no for no, yes in replies])
        scores = run_chain([first, normalise], scores, self.question)
        return log_softmax(self.opinion.combine(scores)) if self.opinion else scores

    def seen(self) -> dict[str, Any]:
        """Where it sees other than the state, once and whole, and every option."""
        seen = {
            "named": self.named.items,
            "passages": [passage.described() for passage in self.passages],
            "missing": list(self.named.missing),
            "options": list(self.only_options or ()),
        }
        seen = {name: value for name, value in seen.items() if value}
        return seen if self.only_state is None else {"state": self.only_state, **seen}

    def answer(self, results: Results, steps: Sequence[Step]) -> dict[str, Any]:
        return finish_answer(self.question, self.log_probabilities(results), steps, self.named.missing)


@dataclass(frozen=True, eq=False)
class FittedReading:
    """A fitted question is read by its head's prompt, its ordinary ones, its state's embedding, or several."""

    question: Question  # as it was asked; the rest follows the fit's order of outcomes
    fit: Fit
    rule: Rule | None
    ordinary: Reading | None
    tapped: Prompt | None
    embedded: Floats | None
    missing_paths: tuple[str, ...]

    @property
    def tokens_again(self) -> int:
        return self.ordinary.tokens_again if self.ordinary else 0

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return (self.ordinary.prompts if self.ordinary else ()) + ((self.tapped,) if self.tapped else ())

    def seen(self) -> dict[str, Any]:
        return self.ordinary.seen() if self.ordinary else {}

    def answer(self, results: Results, steps: Sequence[Step]) -> dict[str, Any]:
        scores = self.ordinary.log_probabilities(results)[None] if self.ordinary else None
        if self.rule:
            tapped = results[self.tapped][0] if self.tapped else None
            scores = self.rule.log_probabilities(scores, tapped, self.embedded)
        assert scores is not None
        by_outcome = dict(zip(self.fit.question.criteria, scores[0], strict=True))
        as_asked = np.array([by_outcome[outcome] for outcome in fitted_outcomes(self.question, self.fit.question)])
        answer = finish_answer(self.question, as_asked, steps, self.missing_paths)
        if self.rule:
            answer["x_fitted"] = True
        if self.fit.abstain_below is not None and confidence_of(answer) < self.fit.abstain_below:
            answer["x_abstain"] = True
        return answer


def finish_answer(
    question: Question, log_probabilities: Floats, steps: Sequence[Step], missing_paths: Sequence[str] = ()
) -> dict[str, Any]:
    chain = [link for step in steps for link in (step, normalise)]
    answer = make_answer(question, np.exp(run_chain(chain, log_probabilities, question)))
    if missing_paths:
        answer["x_missing_paths"] = list(missing_paths)
    return answer
