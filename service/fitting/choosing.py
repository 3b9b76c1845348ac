"""Choosing among rules by cross-validation, and measuring that choice on rows that had no part in it."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from asktree.fitting.evidence import Evidence
from asktree.fitting.rules import Candidate, Form, fit_bias, fit_heads, folds, predict
from asktree.planner.chain import Floats
from asktree.planner.fits import POOLINGS, Layout, Rule
from asktree.tree import Ints

Prefer = Literal["accuracy", "speed"]

LEAST_LABELS = 8
ROUNDS = 6  # of choosing, for one question: each fold, then all rows

_SPEED_MARGIN = 0.03  # accuracy that a shallower rule may give up
_MOST_ROWS = 800  # that forms are compared on. The chosen one is then fitted on all


class Rules(NamedTuple):
    short: Rule | None
    long: Rule | None

    def predict(self, evidence: Evidence) -> Floats:
        return np.where(evidence.short[:, None], predict(self.short, evidence), predict(self.long, evidence))


NO_RULES = Rules(None, None)


class Choice(NamedTuple):
    rules: Rules  # NO_RULES if the best was no better
    held_out: Floats  # the best's log-probabilities, each from folds without that row


def can_learn(labels: Ints) -> bool:
    return len(labels) >= LEAST_LABELS and len(set(labels.tolist())) > 1


def choose(evidence: Evidence, prefer: Prefer, on_round: Callable[[], object] = lambda: None) -> Choice:
    held_out = np.empty_like(evidence.ordinary)
    for fold in folds(evidence.labels):
        held_out[fold] = choose_rules(evidence.take(~fold), prefer).predict(evidence.take(fold))
        on_round()
    rules = choose_rules(evidence, prefer)
    on_round()
    (accuracy, loss), (plain_accuracy, plain_loss) = (
        _scores(own, evidence.labels) for own in (held_out, evidence.ordinary)
    )
    quicker = prefer == "speed" and rules.short is not None and not rules.short.reads_logits
    better = accuracy >= plain_accuracy - _SPEED_MARGIN if quicker else accuracy >= plain_accuracy and loss < plain_loss
    return Choice(rules if better else NO_RULES, held_out)


def choose_rules(evidence: Evidence, prefer: Prefer) -> Rules:
    """A long state must go first, so a head with the question first needs a second rule beside it."""
    if len(set(evidence.labels.tolist())) < 2:
        return NO_RULES
    some = evidence
    if len(evidence) > _MOST_ROWS:
        # By each row's rank within its outcome, so that rare outcomes stay.
        order = np.random.default_rng(0).permutation(len(evidence))
        rank = np.empty(len(evidence))
        for outcome in np.unique(evidence.labels):
            own = order[evidence.labels[order] == outcome]
            rank[own] = np.arange(len(own)) / len(own)
        some = evidence.take(np.argsort(rank, kind="stable")[:_MOST_ROWS])
    candidates = [fit_bias(some), *_heads(some, [own for own in some.tapped if own != "question-state"])]
    long = best = _pick(candidates, some.labels, prefer)
    short = some.take(some.short)
    if "question-state" in some.tapped and len(short) >= len(some) / 2 and can_learn(short.labels):
        on_short = [Candidate(rule, held_out[some.short]) for rule, held_out in candidates]
        best = _pick([*on_short, *_heads(short, ["question-state"])], short.labels, prefer)
    if some is not evidence:
        long = _refit(long, evidence)
    if best.head and best.head.layout == "question-state":
        return Rules(best if some is evidence else _refit(best, evidence.take(evidence.short)), long)
    return Rules(long, long)


def _heads(evidence: Evidence, layouts: list[Layout]) -> Iterator[Candidate]:
    for form in product(layouts, evidence.depths, POOLINGS):
        yield from fit_heads(evidence, Form(*form))


def _refit(rule: Rule, evidence: Evidence) -> Rule:
    if head := rule.head:
        return fit_heads(evidence, Form(head.layout, head.depth, head.pooling))[bool(rule.readout)].rule
    return fit_bias(evidence).rule


def _pick(candidates: list[Candidate], labels: Ints, prefer: Prefer) -> Rule:
    """The best has the least log loss, which is less noisy than accuracy."""
    ranked = sorted(((*_scores(held_out, labels), rule) for rule, held_out in candidates), key=lambda own: own[1])
    if prefer == "accuracy":
        return ranked[0][2]
    near = [rule for accuracy, _, rule in ranked if accuracy >= ranked[0][0] - _SPEED_MARGIN]
    return min(near, key=lambda rule: rule.head.depth if rule.head and not rule.reads_logits else np.inf)


def _scores(log_probabilities: Floats, labels: Ints) -> tuple[float, float]:
    """Accuracy and log loss."""
    on_label = np.maximum(log_probabilities[np.arange(len(labels)), labels], -30)
    return float((log_probabilities.argmax(axis=1) == labels).mean()), float(-on_label.mean())
