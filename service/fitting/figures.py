"""What held-out answers show: accuracy, calibration, and the confidence that reaches a target."""

from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from asktree.evaluation.metrics import accuracy_interval, calibration_error
from asktree.planner.answers import confidence_of, make_answer
from asktree.planner.chain import Floats
from asktree.planner.questions import Question
from asktree.tree import Ints

ALWAYS_ABSTAIN = 2.0  # above every confidence

_ASSURANCE = 0.8  # that the kept answers reach the target, on new rows like these
_RESAMPLES = 300


class Estimate(NamedTuple):
    value: float
    low: float  # of its 95% interval
    high: float


class Figures(NamedTuple):
    accuracy: Estimate
    calibration_error: Estimate


class Threshold(NamedTuple):
    confidence: float  # or ALWAYS_ABSTAIN
    share: float = 0.0  # of the rows at or above it
    accuracy: float = 0.0  # among them
    too_few: bool = False  # more labels might show the target to be reached


def measure(log_probabilities: Floats, labels: Ints) -> Figures:
    top, right = np.exp(log_probabilities.max(axis=1)), log_probabilities.argmax(axis=1) == labels
    draws = np.random.default_rng(0).integers(len(labels), size=(_RESAMPLES, len(labels)))
    error, errors = calibration_error(top, right), [calibration_error(top[rows], right[rows]) for rows in draws]
    # Resampling raises this error on average, so only the spread is taken from it.
    low, high = np.clip(error + np.percentile(errors, [2.5, 97.5]) - np.mean(errors), 0, 1)
    return Figures(Estimate(float(right.mean()), *accuracy_interval(right)), Estimate(error, low, high))


def find_threshold(question: Question, log_probabilities: Floats, labels: Ints, target: float) -> Threshold:
    """The lowest confidence at which a lower bound on the kept answers' accuracy reaches the target."""
    confidence = np.array([confidence_of(make_answer(question, np.exp(row))) for row in log_probabilities])
    order = np.argsort(-confidence, kind="stable")
    ranked, kept = confidence[order], np.arange(1, len(order) + 1)
    right = np.cumsum(log_probabilities.argmax(axis=1)[order] == labels[order])
    cuts = np.append(ranked[1:] < ranked[:-1], True)  # a threshold cannot part equal confidences
    bound = np.nan_to_num(beta.ppf(1 - _ASSURANCE, right, kept - right + 1))
    if len(good := np.flatnonzero(cuts & (bound >= target))):
        last = good[-1]
        lowest = 0.0 if kept[last] == len(labels) else float(ranked[last])
        return Threshold(lowest, kept[last] / len(labels), right[last] / kept[last])
    too_few = (1 - _ASSURANCE) ** (1 / len(labels)) < target or (right >= target * kept).any()
    return Threshold(ALWAYS_ABSTAIN, too_few=bool(too_few))
