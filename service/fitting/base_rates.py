"""Stated base rates: how common each outcome is."""

from typing import Any

import numpy as np

from asktree.errors import FileError, preview
from asktree.files.labels import read_label
from asktree.planner.chain import Floats
from asktree.planner.questions import Question


def read_rates(stated: Any, name: str, question: Question) -> Floats:
    """From outcome → rate. The outcomes left out share the rest equally. A number alone is a noul's rate of yes."""
    if question.type == "noul" and not isinstance(stated, dict):
        stated = {"true": stated}
    if not isinstance(stated, dict) or not all(type(rate) in (int, float) and 0 < rate < 1 for rate in stated.values()):
        raise FileError(f"--base-rates: question {preview(name)} needs an object of rates, each between 0 and 1.")
    rates = {read_label(label, name, question): rate for label, rate in stated.items()}
    missing, rest = [outcome for outcome in question.criteria if outcome not in rates], 1 - sum(rates.values())
    if None in rates or len(rates) < len(stated):
        raise FileError(f"--base-rates: question {preview(name)} has a blank outcome, or one that is named twice.")
    if rest < 1e-9 if missing else abs(rest) > 0.02:
        raise FileError(
            f"--base-rates: those of question {preview(name)} sum to {1 - rest:g}; all its outcomes' must sum to 1."
        )
    values = np.array([rates.get(outcome) or rest / len(missing) for outcome in question.criteria])
    return np.asarray(values / values.sum())
