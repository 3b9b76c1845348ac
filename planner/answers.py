"""Probabilities → an answer as the wire has it."""

from typing import Any

import numpy as np

from asktree.planner.chain import Floats
from asktree.planner.questions import Question


def make_answer(question: Question, probabilities: Floats) -> dict[str, Any]:
    by_outcome = dict(zip(question.criteria, probabilities.tolist(), strict=True))
    if question.type == "noul":
        return {"type": "noul", "noul": by_outcome["true"]}
    if question.type == "choice":
        return {
            "type": "choice",
            # A tie goes by name, so that the options' order cannot decide it.
            "choice": min(by_outcome, key=lambda name: (-by_outcome[name], name)),
            "probabilities": by_outcome,
            "confidence": _choice_confidence(probabilities),
        }
    levels = np.arange(len(probabilities))
    return {
        "type": "score",
        "score": float(np.clip((levels * probabilities).sum(), 0, levels[-1])),
        "legend": dict(question.criteria),
        "probabilities": by_outcome,
        "confidence": _score_confidence(probabilities),
    }


def _choice_confidence(probabilities: Floats) -> float:
    """How far the best option is from chance toward certainty."""
    n = len(probabilities)
    return 1.0 if n == 1 else float(np.clip((probabilities.max() - 1 / n) / (1 - 1 / n), 0, 1))


def _score_confidence(probabilities: Floats) -> float:
    """1 − the mean distance from the likeliest level, as a share of the least that a flat answer can have."""
    n = len(probabilities)
    distance = (probabilities * np.abs(np.arange(n) - probabilities.argmax())).sum()
    return 1.0 if n == 1 else float(np.clip(1 - distance / (n * n // 4 / n), 0, 1))
