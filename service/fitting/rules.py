"""Fitting one rule of a given form, and predicting each row as if it had been left out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_softmax, logsumexp, softmax
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from asktree.fitting.evidence import Evidence
from asktree.planner.chain import Floats
from asktree.planner.fits import Head, Layout, Pooling, Rule, features, floored
from asktree.tree import Ints

_FOLDS = 5
_STRENGTHS = np.logspace(-2, 1.5, 8)  # for rows of unit length
_LEAST_SPREAD = 0.05  # of the typical feature's; scaling up a flatter one would only amplify rounding
_LEAST_UNSEEN = 0.03  # the share of answers that options without examples may keep


class Form(NamedTuple):
    layout: Layout
    depth: int
    pooling: Pooling


class Candidate(NamedTuple):
    rule: Rule
    held_out: Floats  # [rows, outcomes]; log-probabilities


class _Term(NamedTuple):
    """One summand of the scores, with a normal prior on its weight. A weight is never negative."""

    values: Floats  # [rows or 1, outcomes]
    mean: float
    spread: float


def folds(labels: Ints) -> Iterator[NDArray[np.bool_]]:
    """Each fold's rows. Every outcome is spread evenly over them, however rare."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    fold = np.empty(len(labels), np.int64)
    fold[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % _FOLDS
    return (fold == number for number in np.unique(fold))


def fit_bias(evidence: Evidence) -> Candidate:
    """A temperature, and a bias for each outcome."""
    seen, labels = np.unique(evidence.labels, return_inverse=True)
    ordinary = floored(evidence.ordinary)[:, seen]

    def fit(rows: NDArray[np.bool_]) -> tuple[float, Floats]:
        mean, prior = ordinary[rows].mean(axis=0), _log_prior(labels[rows], len(seen))
        terms = [_Term(ordinary[rows] - mean, 1, 0.7), _Term(prior[None], 1, 0.3)]
        (readout, share), bias = _weigh(terms, labels[rows], bias_spread=0.5)
        return readout, bias + share * prior - readout * mean

    held_out = np.zeros_like(ordinary)
    for fold in folds(labels):
        readout, bias = fit(~fold)
        held_out[fold] = readout * ordinary[fold] + bias
    return _over_all_outcomes(evidence, seen, Rule(*fit(np.ones(len(labels), bool))), held_out)


def fit_heads(evidence: Evidence, form: Form) -> tuple[Candidate, Candidate]:
    """A head alone, and the same head together with the ordinary readout.

    Ridge regression has exact leave-one-out predictions for every strength, at the cost of one fit. They choose the
    strength, and then the weights that turn its outputs into probabilities.
    """
    seen, labels = np.unique(evidence.labels, return_inverse=True)
    rows = features(evidence.states(form.layout, form.depth), form.pooling)
    scaler = StandardScaler().fit(rows)
    scale = np.maximum(scaler.scale_, _LEAST_SPREAD * np.median(scaler.scale_)) * np.sqrt(rows.shape[1])
    targets = np.eye(len(seen))[labels]
    ridge = RidgeCV(_STRENGTHS, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit((rows - scaler.mean_) / scale, targets - targets.mean(axis=0))
    left_out = ridge.cv_results_[:, :, np.argmin(np.abs(_STRENGTHS - ridge.alpha_))]
    weights = ridge.coef_.T / scale[:, None]
    ordinary, prior = floored(evidence.ordinary)[:, seen], _log_prior(labels, len(seen))
    mean = ordinary.mean(axis=0)
    terms = [_Term(left_out, 0, 15), _Term(prior[None], 1, 0.5), _Term(ordinary - mean, 0.7, 0.5)]

    def candidate(terms: list[_Term]) -> Candidate:
        found, _ = _weigh(terms, labels)
        gain, share, readout = *found[:2], found[2:].sum()
        stored = (gain * weights).astype(np.float32).astype(np.float64)  # as a profile keeps them
        rule = Rule(float(readout), share * prior - readout * mean - scaler.mean_ @ stored, Head(*form, stored))
        scores = sum(weight * term.values for weight, term in zip(found, terms, strict=True))
        return _over_all_outcomes(evidence, seen, rule, np.asarray(scores))

    return candidate(terms[:2]), candidate(terms)


def fit_base_rates(evidence: Evidence, rates: Floats) -> Rule:
    """The bias with which the mean probability of each outcome is its rate."""
    ordinary, bias = floored(evidence.ordinary), np.zeros(len(rates))
    for _ in range(1000):
        step = np.log(rates / softmax(ordinary + bias, axis=1).mean(axis=0))
        bias += step
        if np.abs(step).max() < 1e-7:
            break
    return Rule(1.0, bias - bias.mean())


def predict(rule: Rule | None, evidence: Evidence) -> Floats:
    if rule is None:
        return evidence.ordinary
    tapped = evidence.states(rule.head.layout, rule.head.depth) if rule.head else None
    return rule.log_probabilities(evidence.ordinary, tapped)


def _log_prior(labels: Ints, outcomes: int) -> Floats:
    return np.log((np.bincount(labels, minlength=outcomes) + 1) / (len(labels) + outcomes))


def _weigh(terms: list[_Term], labels: Ints, bias_spread: float = 0) -> tuple[Floats, Floats]:
    """The terms' weights, and a bias for each outcome, with the least log loss under their priors."""
    rows, outcomes = terms[0].values.shape
    values = np.stack([np.broadcast_to(term.values, (rows, outcomes)) for term in terms]).reshape(len(terms), -1)
    doubt = 1 / (rows + 2)  # however well a few rows separate, they cannot show certainty
    targets = np.eye(outcomes)[labels] * (1 - doubt) + doubt / outcomes
    means = np.array([term.mean for term in terms] + [0.0] * outcomes)
    spreads = np.array([term.spread for term in terms] + [bias_spread] * outcomes)

    def loss(standard: Floats) -> tuple[float, Floats]:
        weights, bias = np.split(means + spreads * standard, [len(terms)])
        scores = (weights @ values).reshape(rows, outcomes) + bias
        scores = scores - scores.max(axis=1, keepdims=True)
        odds = np.exp(scores)
        total = odds.sum(axis=1, keepdims=True)
        errors = odds / total - targets
        gradient = np.append(values @ errors.ravel(), errors.sum(axis=0)) * spreads + standard
        return float(np.log(total).sum() - (targets * scores).sum() + standard @ standard / 2), gradient

    # Without signal, leave-one-out predictions oppose their labels, and a negative weight would look perfect.
    bounds = [(-term.mean / term.spread, None) for term in terms] + [(None, None)] * outcomes
    best = minimize(loss, np.zeros(len(means)), jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    weights, bias = np.split(means + spreads * best, [len(terms)])
    return np.maximum(weights, 0), bias


def _over_all_outcomes(evidence: Evidence, seen: Ints, rule: Rule, held_out: Floats) -> Candidate:
    """From a rule over the outcomes that have examples."""
    outcomes = evidence.ordinary.shape[1]

    def widened(values: Floats, fill: float = 0) -> Floats:
        result = np.full((*values.shape[:-1], outcomes), fill, np.float64)
        result[..., seen] = values
        return result

    unseen = np.setdiff1d(np.arange(outcomes), seen)
    head = rule.head and replace(rule.head, weights=widened(rule.head.weights))
    shift = _unseen_shift(evidence, seen, unseen) if len(unseen) else 0.0
    whole = Rule(float(rule.readout), widened(rule.bias), head, tuple(unseen.tolist()), shift)
    return Candidate(whole, widened(log_softmax(held_out, axis=1), -np.inf))


def _unseen_shift(evidence: Evidence, seen: Ints, unseen: Ints) -> float:
    """By Good and Turing's estimate, outcomes never seen are about as common as those seen once."""
    share = np.clip(((np.bincount(evidence.labels) == 1).sum() + 1) / (len(evidence) + 2), _LEAST_UNSEEN, 0.99)
    ordinary = floored(evidence.ordinary)
    odds = logsumexp(ordinary[:, unseen], axis=1) - logsumexp(ordinary[:, seen], axis=1)

    def excess(shift: float) -> float:
        return float(expit(odds + shift).mean() - share)

    return float(brentq(excess, -50, 0)) if excess(0) > 0 else 0.0
