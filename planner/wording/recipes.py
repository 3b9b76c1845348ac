"""Recipes: wording, layout and readout under one name. An adapter names its own, and a profile stores it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from asktree.planner.likeness import Likeness
from asktree.planner.questions import Content, QuestionType
from asktree.planner.wording import v1, v2

STATE_WORDINGS: dict[int, Callable[[Content], str]] = {1: v1.word_state, 2: v2.word_state}

# What a question sees. It is the whole state, and under "repeated" once more the items that it names, or the passages
# of a long state that it looks at. Only stored data has the last two, which are those of planner/narrowed.py.
View = Literal["repeated", "whole", "narrowed", "narrowed-whole"]


@dataclass(frozen=True)
class Recipe:
    """Whatever changes a prompt's tokens or an answer's numbers, here or in its wording, needs a new name."""

    name: str
    wording: int  # its key in STATE_WORDINGS
    system: str
    yes_no_hint: str  # five tokens for each question, which a trained model does without
    long_question: int  # tokens; from here on a question goes before a short state, and is cached across states
    short_state: int  # tokens
    opaque_per_option: bool  # a choice of mostly opaque names is asked one description at a time
    temperatures: Mapping[QuestionType, float]
    per_option_temperature: float = 1.0
    likeness: Likeness | None = None  # where the model has an encoder


ADAPTED = Recipe(
    name="adapted-1",
    wording=1,
    system="You read a text and answer a question about it. Reply with exactly one of the allowed answers.",
    yes_no_hint="",
    long_question=48,
    short_state=128,
    opaque_per_option=True,
    temperatures={"choice": 2.0, "noul": 2.3, "score": 2.6},  # from training/calibrate.py
)

# Without an adapter, a model is still more sure of itself.
PLAIN = replace(
    ADAPTED,
    name="plain-1",
    yes_no_hint="Answer yes or no.",
    long_question=96,
    temperatures={"choice": 2.8, "noul": 5.0, "score": 5.0},
)

PLAIN_2 = replace(PLAIN, name="plain-2", long_question=ADAPTED.long_question)

ADAPTED_2 = replace(
    ADAPTED,
    name="adapted-2",
    wording=2,
    temperatures={"choice": 2.2, "noul": 2.2, "score": 2.4},
    per_option_temperature=2.4,
    likeness=Likeness(
        least_options=8, decoder_weight=0.6, weight=16.0, most_shift=4.0, least_cosine=0.2, sure_from=0.85
    ),
)

_LARGE_LIKENESS = Likeness(
    least_options=8,
    decoder_weight=0.6,
    weight=12.0,
    most_shift=3.0,
    least_cosine=0.2,
    sure_from=0.7,
    only_question_first=True,
)

# The lower 20 layers of large-1 are not trained, and need the hint.
LARGE = replace(
    ADAPTED_2,
    name="large-1",
    yes_no_hint=PLAIN.yes_no_hint,
    long_question=192,
    temperatures={"choice": 3.0, "noul": 3.0, "score": 3.0},
    per_option_temperature=3.0,
    likeness=_LARGE_LIKENESS,
)
LARGE_STREAM = replace(LARGE, name="large-1-stream", long_question=ADAPTED.long_question)

# Options before the text cost accuracy on tasks unlike the training data, and accuracy is what this model is for.
LARGE_2 = replace(
    ADAPTED_2,
    name="large-2",
    long_question=LARGE.long_question,
    temperatures={"choice": 3.0, "noul": 2.7, "score": 2.8},
    per_option_temperature=2.7,
    likeness=_LARGE_LIKENESS,
)
LARGE_2_STREAM = replace(LARGE_2, name="large-2-stream", long_question=ADAPTED.long_question)

RECIPES = {
    recipe.name: recipe for recipe in (ADAPTED, PLAIN, PLAIN_2, ADAPTED_2, LARGE, LARGE_STREAM, LARGE_2, LARGE_2_STREAM)
}
