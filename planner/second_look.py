"""Which passages of a long state a question is shown again.

Among many pages the model still looks at the sentence that decides a question, but its answer drifts towards a guess.
It is sure again once that passage also stands next to the answer. Where no passage stands out, nothing is shown again.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from asktree.planner.gaze import GazeReading, Sought, prompts_of, stand_out
from asktree.planner.passages import GAP, LISTED, Passage
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Content, Question, as_text
from asktree.planner.readout import Results

LONG_STATE = 4096  # tokens


class SecondLook(NamedTuple):
    passages: Sequence[Passage]  # all those of the state
    gazes: Mapping[str, GazeReading]  # by question id

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return prompts_of(self.gazes)

    def chosen(self, results: Results) -> dict[str, list[Passage]]:
        """In the order of the state, for each question that has any."""
        chosen = {}
        for name, gaze in self.gazes.items():
            gains = gaze.gains(results)
            best = np.argsort(-gains, kind="stable")[:LISTED]
            if places := sorted(best[stand_out(gains)[best]]):
                chosen[name] = [self.passages[place] for place in places]
        return chosen


def sought_by(question: Question) -> Sought:
    """Its options are left out: they may be many, and would each draw attention."""
    meaning = question.criteria["true"] if question.type == "noul" else None
    return Sought(f"{as_text(question.instructions).strip()} {as_text(meaning)}".strip())


def excerpt(passages: Sequence[Passage]) -> Content:
    """That of a JSON state has their paths as its keys."""
    by_path = groupby(passages, key=lambda passage: passage.path)
    texts = {path: GAP.join(passage.text for passage in same) for path, same in by_path}
    return texts.get("", texts)
