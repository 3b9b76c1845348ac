"""The summands of a fitted rule, on made-up features."""

import numpy as np
import pytest

from asktree.fitting.terms import Features, prior_term

LABELS = np.arange(24) % 4


def features(counts, evened=True):
    rows = np.random.default_rng(0).normal(size=(len(LABELS), 9)) * np.arange(1, 10) + 5 * np.eye(9)[LABELS]
    return rows, Features(rows, LABELS, counts, 4, evened)


@pytest.mark.parametrize("options", [None, np.eye(4, 9)])
def test_a_rows_left_out_nearness_is_what_the_other_rows_alone_would_give_it(options):
    counts = np.linspace(0.25, 1, len(LABELS))
    rows, whole = features(counts)
    for row in (0, 7, 23):
        others = features(counts * (np.arange(len(LABELS)) != row))[1].prototypes(1, options)
        expected = (rows[row] - whole.centre) @ others.weights + others.bias
        assert whole.prototypes(1, options).left_out[row] == pytest.approx(expected)


def test_a_row_does_not_count_towards_its_own_prior():
    term = prior_term(np.array([0, 0, 1]), np.ones(3), 3)
    assert np.exp(term.left_out) == pytest.approx(np.array([[2, 2, 1], [2, 2, 1], [3, 1, 1]]))
    assert np.exp(term.bias) == pytest.approx([3, 2, 1])


@pytest.mark.parametrize("evened", [False, True])
def test_rows_that_are_all_alike_teach_a_head_nothing(evened):
    alike = Features(np.full((len(LABELS), 9), 0.3), LABELS, np.ones(len(LABELS)), 4, evened)
    for term in (alike.regression(0), alike.prototypes(1), *alike.order(np.arange(4))):
        assert np.isfinite(term.left_out).all() and np.abs(term.weights).max() < 1e-3
