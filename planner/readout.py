"""What a question's prompts gave → its probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asktree.planner.answers import confidence_of, make_answer
from asktree.planner.chain import Floats, Step, Temperature, log_softmax, monotone_levels, normalise, run_chain
from asktree.planner.fits import Fit, Rule
from asktree.planner.likeness import Opinion
from asktree.planner.paths import Focus
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Question

Results = Mapping[Prompt, Sequence[Floats]]  # for each of a prompt's probes: its candidates' logits, or its tap


@dataclass(frozen=True, eq=False)
class Reading:
    """How one question is read: one prompt whose replies are its outcomes, or a yes/no prompt for each."""

    question: Question
    prompts: tuple[Prompt, ...]
    per_option: bool  # for a score, there is a prompt for each level but the lowest: "this or higher?"
    temperature: float = 1.0
    focus: Focus | None = None  # what it sees, if not simply the state
    opinion: Opinion | None = None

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
        """Where it saw other than the whole state and every option."""
        seen: dict[str, Any] = {}
        if self.focus:
            seen |= {"state": self.focus.kept, "named": self.focus.named}
        if self.opinion and not self.opinion.read.all():
            seen["options"] = list(self.opinion.shortlisted(self.question).criteria)
        return seen

    def answer(self, results: Results, steps: Sequence[Step]) -> dict[str, Any]:
        return finish_answer(self.question, self.log_probabilities(results), steps)


@dataclass(frozen=True, eq=False)
class FittedReading:
    """A fitted question is read by its head's prompt, its ordinary ones, its state's embedding, or several."""

    question: Question  # as it was asked; the rest follows the fit's order of outcomes
    fit: Fit
    rule: Rule | None
    ordinary: Reading | None
    tapped: Prompt | None
    embedded: Floats | None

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
        answer = finish_answer(
            self.question, np.array([by_outcome[outcome] for outcome in self.question.criteria]), steps
        )
        if self.rule:
            answer["x_fitted"] = True
        if self.fit.abstain_below is not None and confidence_of(answer) < self.fit.abstain_below:
            answer["x_abstain"] = True
        return answer


def finish_answer(question: Question, log_probabilities: Floats, steps: Sequence[Step]) -> dict[str, Any]:
    chain = [step for own in steps for step in (own, normalise)]
    return make_answer(question, np.exp(run_chain(chain, log_probabilities, question)))
