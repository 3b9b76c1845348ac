"""The recipe: wording, layout and readout under one name, which is part of the fingerprint."""

from collections.abc import Mapping
from dataclasses import dataclass

from asktree.planner.questions import QuestionType


@dataclass(frozen=True)
class Recipe:
    """Whatever changes a prompt's tokens or an answer's numbers, here or in wording.py, needs a new name."""

    name: str
    system: str
    long_question: int  # tokens; from here on a question goes before a short state
    short_state: int  # tokens
    temperatures: Mapping[QuestionType, float]


DEFAULT_RECIPE = Recipe(
    name="plain-1",
    system="You read a text and answer a question about it. Reply with exactly one of the allowed answers.",
    long_question=100,
    short_state=128,
    temperatures={"choice": 1.0, "noul": 1.0, "score": 1.0},
)
