"""The readout chain: small steps over one array of log-probabilities."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from asktree.planner.questions import Question

Floats = NDArray[np.float64]


class Step(Protocol):
    def __call__(self, log_probabilities: Floats, question: Question, /) -> Floats:
        """Returns one number for each of `question.criteria`, in that order. They need not be normalised."""


def run_chain(steps: Iterable[Step], log_probabilities: Floats, question: Question) -> Floats:
    for step in steps:
        shape = log_probabilities.shape
        log_probabilities = np.asarray(step(log_probabilities, question), np.float64)
        if log_probabilities.shape != shape or not np.isfinite(log_probabilities.max()):
            raise ValueError(f"the step {step!r} must return {shape[0]} numbers, none NaN or +inf, and not all -inf")
    return log_probabilities


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max()
    result: Floats = shifted - np.log(np.exp(shifted).sum())
    return result


def normalise(log_probabilities: Floats, question: Question, /) -> Floats:
    return log_softmax(log_probabilities)


@dataclass(frozen=True)
class Prior:
    """How common each outcome is. It applies to the questions that have exactly these outcomes."""

    rates: Mapping[str, float]

    def __post_init__(self) -> None:
        if not all(0 < rate < np.inf for rate in self.rates.values()):
            raise ValueError("every rate of a prior must be a number above 0")

    def __call__(self, log_probabilities: Floats, question: Question, /) -> Floats:
        if self.rates.keys() != question.criteria.keys():
            return log_probabilities
        return log_probabilities + np.log([self.rates[outcome] for outcome in question.criteria])


@dataclass(frozen=True)
class Temperature:
    """Above 1, answers get less sure. Their order stays."""

    value: float

    def __call__(self, log_probabilities: Floats, question: Question, /) -> Floats:
        return log_probabilities / self.value


def monotone_levels(log_probabilities: Floats, question: Question, /) -> Floats:
    """log P(level ≥ k) → log P(level = k). Thresholds that rise instead of fall are pooled into their mean."""
    pools: list[list[float]] = []
    for value in np.exp(log_probabilities).tolist():
        pools.append([value])
        while len(pools) > 1 and np.mean(pools[-2]) < np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    at_least = np.array([np.mean(pool) for pool in pools for _ in pool] + [0.0])
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(at_least[:-1] - at_least[1:]))
