"""The logits of a question's prompts → its probabilities."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asktree.planner.chain import Floats, Step, Temperature, monotone_levels, normalise, run_chain
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Question


@dataclass(frozen=True, eq=False)
class Reading:
    """How one question is read: one prompt whose replies are its outcomes, or a yes/no prompt for each."""

    question: Question
    prompts: tuple[Prompt, ...]
    per_option: bool  # for a score, there is a prompt for each level but the lowest: "this or higher?"
    temperature: float = 1.0

    def probabilities(self, logits: Iterator[Floats], steps: Sequence[Step]) -> Floats:
        """Takes from `logits` one array for each of its probes."""
        replies = [
            prompt.replies.log_probabilities(list(itertools.islice(logits, len(prompt.replies.forks))))
            for prompt in self.prompts
        ]
        first: list[Step] = [Temperature(self.temperature)]
        if not self.per_option:
            scores = replies[0]
        elif self.question.type == "score":
            scores, first = np.array([0.0, *(yes for _, yes in replies)]), [monotone_levels]
        else:
            # Given that exactly one option is right, each one's probability is proportional to its odds.
            scores = np.array([yes - no for no, yes in replies])
        chain = [*first, normalise, *(step for own in steps for step in (own, normalise))]
        return np.exp(run_chain(chain, scores, self.question))
