"""The summands of a rule's scores. Each is learned by itself, and has a value for each row as if left out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from asktree.planner.chain import Floats
from asktree.tree import Ints

_STRENGTHS = np.logspace(-1, 1.5, 6)  # for rows of unit length
_LEAST_SPREAD = 0.05  # of the typical feature's; scaling up a flatter one would only amplify rounding
_NO_SPREAD = 1e-4  # that rows which are all alike are taken to have
_OPTION_SHARE = 0.7  # an option's words are less typical of its texts than an example is


class Term(NamedTuple):
    """With a normal prior on its weight, which is never negative."""

    left_out: Floats  # [rows or 1, outcomes]
    mean: float
    spread: float
    bias: Floats | float = 0.0  # [outcomes]
    weights: Floats | float = 0.0  # [features, outcomes], on the centred features


def prior_term(labels: Ints, counts: Floats, outcomes: int) -> Term:
    """How common each outcome is. `counts` says how much each row counts."""
    own = np.eye(outcomes)[labels] * counts[:, None]
    return Term(np.log(own.sum(axis=0) - own + 1), 0.6, 0.5, np.log(own.sum(axis=0) + 1))


class Features:
    """The rows' hidden states or embeddings, and the linear maps that their labels give."""

    def __init__(self, rows: Floats, labels: Ints, counts: Floats, outcomes: int, evened: bool) -> None:
        """If `evened`, every feature is given the same spread."""
        self.centre, spreads = rows.mean(axis=0), rows.std(axis=0) + _NO_SPREAD
        scale = np.maximum(spreads, _LEAST_SPREAD * np.median(spreads)) if evened else np.ones_like(spreads)
        self._scale = scale * np.linalg.norm(spreads / scale)
        self._rows, self._labels, self._counts = (rows - self.centre) / self._scale, labels, counts
        self._members = np.eye(outcomes)[labels]

    @cached_property
    def error(self) -> float:
        """Of the regression, as a quick measure for comparing features."""
        return float(self._counts @ ((self._regressed[0] - _centred(self._members)) ** 2).sum(axis=1))

    def regression(self, mean: float) -> Term:
        return Term(self._regressed[0], mean, 3, weights=self._regressed[1])

    def prototypes(self, spread: float, options: Floats | None = None) -> Term:
        """How near a row is to each outcome's mean, which says more than a regression where outcomes have few rows.

        Each mean has one row more: the option's own words if they are given, and else the centre.
        """
        rows, labels, counts = self._rows, self._labels, self._counts[:, None]
        sums, sizes = (self._members * counts).T @ rows, (self._members * counts).sum(axis=0)[:, None] + 1
        if options is not None:
            sums += _OPTION_SHARE * _centred(options) / self._scale
        means, without = sums / sizes, (sums[labels] - counts * rows) / (sizes[labels] - counts)
        bias = -(means**2).sum(axis=1) / 2
        left_out = rows @ means.T + bias
        left_out[np.arange(len(rows)), labels] = (without * (rows - without / 2)).sum(axis=1)
        return Term(left_out, 0, spread, bias, (means / self._scale).T)

    def likeness(self, options: Floats, mean: float) -> Term:
        """How alike each option is to the text, which is the encoder's own answer without labels."""
        return Term((self._rows * self._scale) @ options.T, mean, 8, weights=options.T)

    def order(self, levels: Ints) -> list[Term]:
        """For a score: one regression of the level, to which all levels' rows add, and a pull towards the middle."""
        steps = (levels - levels[self._labels].mean()) / levels[self._labels].std()
        left_out, weights = self._regress(steps[self._labels, None])
        middle = -(steps**2) / 2
        return [Term(left_out * steps, 0, 2, weights=weights * steps), Term(middle[None], 0, 1, middle)]

    @cached_property
    def _regressed(self) -> tuple[Floats, Floats]:
        return self._regress(_centred(self._members))

    def _regress(self, targets: Floats) -> tuple[Floats, Floats]:
        """Ridge regression has exact leave-one-out predictions for every strength, at the cost of one fit."""
        ridge = RidgeCV(_STRENGTHS, scoring="neg_mean_squared_error", store_cv_results=True)
        ridge.fit(self._rows, targets, None if (self._counts == 1).all() else self._counts)
        left_out = ridge.cv_results_.reshape(*targets.shape, -1)[:, :, np.argmin(np.abs(_STRENGTHS - ridge.alpha_))]
        return left_out, (ridge.coef_.reshape(targets.shape[1], -1) / self._scale).T


def _centred(rows: Floats) -> Floats:
    return np.asarray(rows - rows.mean(axis=0))
