"""A long state's passages that stand out are shown again. Here 500 tokens count as long."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from asktree.bench.samples import log_text
from asktree.checks.oracle import BOUND, answer_alone, max_difference
from asktree.http.tree_view import describe_tree
from asktree.planner.gaze import GazeReading
from asktree.planner.passages import cut_into_passages
from asktree.wire.schema import make_request
from asktree.wire.trace import Trace
from tests.helpers import NOUL, choice, score, wait_until

STATE = log_text(100)
QUESTIONS = {"a": NOUL, "b": choice(["x", "y", "z"]), "c": score(["low", "high"])}


@pytest.fixture(autouse=True)
def _long_from_500(monkeypatch):
    monkeypatch.setattr("asktree.engine.planning.LONG_STATE", 500)


@pytest.fixture
def any_gain_stands_out(monkeypatch):
    """Random weights look everywhere alike."""
    monkeypatch.setattr("asktree.planner.gaze._STANDS_OUT", 1e-9)


def looks_at(monkeypatch, by_place):
    def gains(reading, _):
        return np.array([by_place.get(place, 0.0) for place in range(len(reading.asked.gaze.bounds) - 1)])

    monkeypatch.setattr(GazeReading, "gains", gains)


def traced(engine, state, questions):
    trace = Trace()
    return engine.answer(make_request(state, questions)._replace(trace=trace))["answers"], trace


def holds(prompt, engine, text):
    return np.array_equal(prompt.parts[-3], engine.model.tokenizer.encode([text])[0])


def test_the_best_three_that_stand_out_follow_the_question_in_the_order_of_the_state(engine, monkeypatch):
    looks_at(monkeypatch, {0: 0.04, 1: 0.1, 3: 0.3, 4: 0.2, 5: 0.01})
    _, trace = traced(engine, STATE, {"q": NOUL})
    passages = [list(cut_into_passages(STATE))[place] for place in (1, 3, 4)]
    assert trace.plan.seen() == {"q": {"passages": [passage.described() for passage in passages]}}
    (prompt,) = trace.plan.readings["q"].prompts
    assert prompt.parts[1] is trace.plan.state
    assert holds(prompt, engine, "\n\n[…]\n\n".join(passage.text for passage in passages))
    assert describe_tree(trace)["prompts"] == 1


def test_in_json_a_passage_has_its_path_and_a_question_that_names_an_item_keeps_that(engine, monkeypatch):
    looks_at(monkeypatch, {1: 0.5})
    named = NOUL | {"instructions": "Is `notes[0]` late?"}
    _, trace = traced(engine, {"notes": ["one", "two"], "log": STATE}, {"q": NOUL, "named": named})
    assert holds(trace.plan.readings["q"].prompts[0], engine, "notes[1]: two")
    assert trace.plan.seen()["named"] == {"named": {"notes[0]": "one"}}


@pytest.mark.parametrize(
    ("state", "gain", "changes"),
    [(STATE, 0.5, True), (STATE, 0.03, False), (log_text(20), 0.5, False), (" " * 20_000, 0.5, False)],
    ids=["it stands out", "it does not", "a short state", "a blank one"],
)
def test_otherwise_the_answer_is_that_of_the_state_shown_once(engine, make_engine, monkeypatch, state, gain, changes):
    looks_at(monkeypatch, {0: gain})
    once, _ = traced(make_engine(whole_state=True), state[:10_000], QUESTIONS)
    assert (max_difference(traced(engine, state[:10_000], QUESTIONS)[0], once) > BOUND) == changes


def test_a_passage_that_the_model_has_no_room_for_is_not_shown_again(make_engine, monkeypatch):
    looks_at(monkeypatch, {0: 0.5})
    engine = make_engine()
    longest = engine.plan(make_request(STATE, {"q": NOUL})).longest
    engine.model.limits = replace(engine.model.limits, prompt=longest)
    assert traced(engine, STATE, {"q": NOUL})[1].plan.seen() == {}


@pytest.mark.usefixtures("any_gain_stands_out")
def test_an_answer_follows_neither_the_other_questions_nor_the_cache_nor_the_calls(make_engine):
    engine = make_engine()
    together, trace = traced(engine, STATE, QUESTIONS)
    assert trace.plan.seen().keys() == QUESTIONS.keys()
    assert max_difference(together, answer_alone(engine, make_request(STATE, QUESTIONS)).answers) <= BOUND
    uncached = make_engine(batch_tokens=64, state_cache=0)
    for name, question in QUESTIONS.items():
        assert max_difference(traced(uncached, STATE, {name: question})[0], {name: together[name]}) <= BOUND


def test_each_state_is_read_once_in_a_crowd_and_without_a_cache(make_engine, monkeypatch):
    looks_at(monkeypatch, {0: 0.5})
    engine = make_engine(state_cache=0)
    requests = [make_request(log_text(100, seed), {"q": NOUL})._replace(trace=Trace()) for seed in range(5)]
    for request, answering in [(request, engine.submit(request)) for request in requests]:
        tokens = answering.result()["usage"]["input_tokens"]
        assert tokens < request.trace.counts["computed"] < 1.5 * tokens
    assert not engine.dispatcher.scheduler.jobs and not engine.model.workspace.started


@pytest.mark.parametrize("ending", ["cancelled", "broken"])
def test_a_request_that_ends_between_its_two_jobs_holds_nothing(make_engine, monkeypatch, ending):
    engine = make_engine()
    answering = Future()

    def gains(reading, _):
        if ending == "broken":
            raise ValueError
        answering.result().cancel()
        return np.arange(len(reading.asked.gaze.bounds) - 1)

    monkeypatch.setattr(GazeReading, "gains", gains)
    answering.set_result(engine.submit(make_request(STATE, {"q": NOUL})))
    wait_until(lambda: answering.result().done() and not engine.dispatcher.scheduler.jobs)
    assert answering.result().cancelled() or isinstance(answering.result().exception(), ValueError)
    assert not engine.model.workspace.started
    engine.model.workspace.cache.check_integrity()
