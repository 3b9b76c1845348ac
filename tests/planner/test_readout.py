import numpy as np
import pytest

from asktree.planner.answers import make_answer
from asktree.planner.chain import Prior, Temperature, monotone_levels, normalise, run_chain
from asktree.planner.forks import Replies
from asktree.planner.questions import Question


def question(kind, count):
    return Question(kind, None, {str(index): f"level {index}" for index in range(count)})


def replies(*spellings):
    return Replies.of([np.array(spelling, np.int64) for spelling in spellings], end=99)


def test_logits_are_read_only_where_replies_fork():
    found = replies([1, 2, 3, 8, 8], [1, 2, 4], [5, 6, 7])
    assert [(fork.path.tolist(), fork.candidates) for fork in found.forks] == [([], (1, 5)), ([1, 2], (3, 4))]
    assert found.tokens == 2
    logits = [np.log([0.8, 0.2]) + 5, np.log([0.25, 0.75]) - 3]
    assert np.exp(found.log_probabilities(logits)) == pytest.approx([0.2, 0.6, 0.2])


def test_a_reply_that_starts_another_forks_at_its_end_mark():
    assert [(fork.path.tolist(), fork.candidates) for fork in replies([1], [1, 2]).forks] == [([1], (2, 99))]


def test_equal_replies_share_their_probability():
    assert np.exp(replies([1], [2], [1]).log_probabilities([np.zeros(2)])) == pytest.approx([0.25, 0.5, 0.25])


@pytest.mark.parametrize(
    ("kind", "probabilities", "expected"),
    [
        ("choice", [0.6, 0.3, 0.1], {"choice": "0", "confidence": 0.4}),
        ("choice", [1.0], {"choice": "0", "confidence": 1}),
        ("score", [0, 0.5, 0.5], {"score": 1.5, "confidence": 0.25}),
        ("score", [0.5, 0, 0.5], {"score": 1, "confidence": 0}),
        ("score", [0.32, 0.27, 0.25, 0.16], {"score": 1.25, "confidence": 0}),
        ("score", [1.0], {"score": 0, "confidence": 1}),
    ],
)
def test_answers_follow_the_protocols_formulas(kind, probabilities, expected):
    answer = make_answer(question(kind, len(probabilities)), np.array(probabilities))
    assert {key: answer[key] for key in expected} == pytest.approx(expected)


def test_a_tie_does_not_depend_on_the_options_order():
    for names in ("xy", "yx"):
        assert make_answer(Question("choice", None, dict.fromkeys(names)), np.array([0.5, 0.5]))["choice"] == "x"


def test_rising_thresholds_are_pooled():
    levels = monotone_levels(np.log([1, 0.4, 0.8, 0.1]), question("score", 4))
    assert np.exp(levels) == pytest.approx([0.4, 0, 0.5, 0.1])


def test_a_prior_weighs_its_own_outcomes_only():
    chain, even = [Prior({"1": 0.1, "0": 0.9}), normalise], np.zeros(3)
    assert np.exp(run_chain(chain, even[:2], question("choice", 2))) == pytest.approx([0.9, 0.1])
    assert np.exp(run_chain(chain, even, question("choice", 3))) == pytest.approx([1 / 3] * 3)


def test_steps_run_in_order():
    result = run_chain([Temperature(2.0), normalise], np.log([0.9, 0.1]), question("choice", 2))
    assert np.exp(result) == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("result", [[0.0], [np.nan, 0.0], [np.inf, 0.0], [-np.inf, -np.inf]])
def test_a_step_that_returns_no_distribution_is_named(result):
    with pytest.raises(ValueError, match="lambda"):
        run_chain([lambda *_: result], np.zeros(2), question("choice", 2))
