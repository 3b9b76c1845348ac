"""A request's prompts, and what each of its questions sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asktree.planner.chain import Step
from asktree.planner.gaze import GazeReading
from asktree.planner.prompts import Prompt
from asktree.planner.readout import FittedReading, Reading, Results
from asktree.planner.second_look import SecondLook
from asktree.tree import Ints


@dataclass(frozen=True, eq=False)
class Plan:
    state: Ints
    readings: Mapping[str, Reading | FittedReading | GazeReading]  # by question id
    prompts: tuple[Prompt, ...]  # those of the readings, and any that a fit gathers states with
    input_tokens: int = 0
    second_look: SecondLook | None = None  # its prompts join `prompts` only when the engine answers

    @cached_property
    def longest(self) -> int:
        """The most tokens of one probe."""
        return max((prompt.length for prompt in self.prompts), default=0)

    @cached_property
    def shared(self) -> int:
        """The tokens of the fixed start and the state, if every prompt begins with them."""
        state_first = self.prompts and all(prompt.state_at == 1 for prompt in self.prompts)
        return len(self.prompts[0].parts[0]) + len(self.state) if state_first else 0

    def seen(self) -> dict[str, dict[str, Any]]:
        """For each question that sees other than the state, once and whole."""
        return {name: seen for name, reading in self.readings.items() if (seen := reading.seen())}

    def answers(self, results: Results, steps: Sequence[Step] = ()) -> dict[str, Any]:
        return {name: reading.answer(results, steps) for name, reading in self.readings.items()}
