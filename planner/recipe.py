"""The recipe: wording, layout and readout under one name, which is part of the fingerprint."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from asktree.planner.questions import QuestionType


@dataclass(frozen=True)
class Recipe:
    """Whatever changes a prompt's tokens or an answer's numbers, here or in wording.py, needs a new name."""

    name: str
    system: str
    long_question: int  # tokens; from here on a question goes before a short state, and is cached across states
    short_state: int  # tokens
    temperatures: Mapping[QuestionType, float]


ADAPTED = Recipe(
    name="adapted-1",
    system="You read a text and answer a question about it. Reply with exactly one of the allowed answers.",
    long_question=48,
    short_state=128,
    temperatures={"choice": 1.0, "noul": 1.0, "score": 1.0},
)

# Without an adapter a model is far too sure of itself, and loses accuracy when the question comes first.
PLAIN = replace(ADAPTED, name="plain-1", long_question=128, temperatures={"choice": 2.0, "noul": 3.0, "score": 4.0})
