"""The queue's order and bounds, with no model and no clock: a call takes what the cost model says."""

import itertools
import random
from contextlib import nullcontext

import numpy as np
import pytest

from asktree.answering.stats import Stats
from asktree.engine.costs import Costs
from asktree.engine.jobs import Job
from asktree.engine.scheduler import Scheduler
from asktree.engine.workspace import Workspace
from asktree.errors import QueueFull
from asktree.models.architecture import Architecture
from asktree.models.graph.precisions import EXACT
from asktree.models.runtime.cache import PrefixCache, Reader
from asktree.models.runtime.pool import Pool
from asktree.planner.forks import Replies
from asktree.planner.plan import Plan
from asktree.planner.prompts import NO_REPLIES, Prompt, Tap

ARCH = Architecture("llama", 9, 2, 2, 8, 1, 1, 2, 9999, 1e-5, 1e4, True, 1.0)
YES_NO, START, CALL, UNIT = Replies.of([np.array([1]), np.array([2])], end=0), np.array([0]), 32, 0.01


class Machine:
    """Runs calls in made-up time. A slot holds its token's whole prefix, so that a wrong read shows."""

    def __init__(self, room=10_000, streams=1, kept=0):
        self.streams, self.stats, self.now, self.ended, self.turns = streams, Stats(), 0.0, {}, []
        self.cache = PrefixCache(Pool(ARCH, room + streams * CALL, EXACT), kept)
        self.space = Workspace(self.cache, room, Costs(8, 1000, CALL, unit_seconds=UNIT))
        heavy = Costs(8, 1000, CALL, unit_seconds=8 * UNIT, splits=False, heavier=True)
        self.spaces = {
            "m": self.space,
            "heavy": Workspace(PrefixCache(Pool(ARCH, room + CALL, EXACT), kept), room, heavy),
        }
        self.scheduler = Scheduler(self.spaces, self.stats, streams)
        self._running, self._held, self._serial = [], {}, itertools.count(10)

    def job(self, state, questions=1, depth=8, text=None, model="m"):
        state = np.full(state, text or next(self._serial))
        kind = (YES_NO,) if depth == 8 else (NO_REPLIES, Tap((depth,), range(0)))
        prompts = [Prompt((START, state, np.full(3, next(self._serial))), *kind, state_at=1) for _ in range(questions)]
        job = Job(model, Plan(state, {}, tuple(prompts)), Reader(None, state.tobytes(), 8))
        self.scheduler.price(job, nullcontext())
        return job

    def add(self, *arguments, max_wait=float("inf"), **options):
        self.scheduler.add(job := self.job(*arguments, **options), max_wait)
        return job

    def start(self):
        while turn := self.scheduler.next_turn():
            call = turn.lease.call
            work = sum(
                self.space.costs.of(own.added, len(own.tokens) - own.added / 2, call.depth) for own in call.pieces
            )
            seconds = (work + 16) * UNIT * (8 if turn.model == "heavy" else 1) * self.streams / turn.streams
            for piece in call.pieces:
                for length, slot in enumerate(turn.lease.slots[piece.path], len(piece.past) + 1):
                    self._held[turn.model, slot] = hash(piece.tokens[:length].tobytes())
            self._running.append((self.now + seconds, seconds, turn))
            self.turns.append(turn)
        assert sum(turn.streams for *_, turn in self._running) <= self.streams

    def step(self, fails=lambda turn: False):
        self.start()
        self._running.sort(key=lambda own: own[0])
        self.now, seconds, turn = self._running.pop(0)
        for piece in turn.lease.call.pieces:
            for length, slot in enumerate(piece.past, 1):
                assert self._held[turn.model, slot] == hash(piece.tokens[:length].tobytes())
        read = RuntimeError() if fails(turn) else [np.zeros(2)] * len(turn.lease.call.pieces)
        self.ended |= dict.fromkeys(self.scheduler.finish(turn, read, seconds), self.now)

    def run(self, **options):
        while self.scheduler.jobs:
            self.step(**options)
        self.cache.check_integrity()
        assert not self.space.started
        return list(self.ended)


def test_small_jobs_go_in_between_a_large_ones_calls():
    machine = Machine()
    large = machine.add(10, 300)
    machine.step()
    assert [machine.add(9), machine.add(9), large] == machine.run()


def test_small_jobs_do_not_starve_a_large_one():
    machine = Machine()
    large, small = machine.add(300), [machine.add(20) for _ in range(200)]
    machine.run()
    assert machine.ended[large] < 2.2 * large.seconds < machine.ended[small[-1]] / 3


@pytest.mark.parametrize("streams", [1, 2])
def test_a_light_models_job_waits_for_one_of_a_heavy_ones_calls_and_not_for_its_queue(streams):
    machine = Machine(streams=streams)
    heavy = [machine.add(20, model="heavy") for _ in range(10)]
    machine.start()
    light = machine.job(20)
    estimate, backlog = machine.scheduler.wait(light), machine.scheduler.seconds(heavy)
    machine.scheduler.add(light)
    assert machine.run().index(light) == 1
    assert machine.ended[heavy[0]] <= estimate < backlog / 4
    assert backlog == pytest.approx(machine.now - light.seconds, rel=0.2)
    assert {turn.streams for turn in machine.turns if turn.model == "heavy"} == {streams}


def test_waiting_jobs_share_a_call_and_none_is_waited_for():
    machine = Machine()
    machine.add(4)
    machine.start()
    for _ in range(3):
        machine.add(4)
    machine.run()
    assert [len(turn.lease.call.lanes) for turn in machine.turns] == [1, 3]


@pytest.mark.parametrize("streams", [1, 2])
def test_a_state_that_several_jobs_have_is_computed_once(streams):
    machine = Machine(streams=streams)
    for _ in range(3):
        machine.add(200, text=5)
    machine.run()
    assert machine.stats.tokens_computed == 1 + 200 + 3 * 3


def test_jobs_on_one_state_share_its_cost_and_its_memory():
    machine = Machine(room=300)
    large, small, other = machine.add(240, 9, text=5), machine.job(240, text=5), machine.job(230)
    seconds = machine.scheduler.seconds
    assert seconds([large, small]) - seconds([large]) < seconds([small]) / 4
    machine.step()
    assert machine.space.has_room(small) and not machine.space.has_room(other)


def test_a_job_that_waits_for_memory_is_not_overtaken_for_ever():
    machine = Machine(room=540)
    jobs = [machine.add(250)]
    machine.step()
    jobs += [machine.add(size) for size in (400, 250, 250, 250)]
    assert machine.run() == jobs


@pytest.mark.parametrize("ahead", [0, 5])
@pytest.mark.parametrize("size", [10, 100, 400])
def test_the_wait_beside_a_huge_job_is_not_underestimated(size, ahead):
    machine = Machine()
    machine.add(6000)
    for _ in range(20):
        machine.step()
    machine.start()
    for _ in range(ahead):
        machine.add(size)
    job, began = machine.job(size), machine.now
    promised = machine.scheduler.wait(job) + machine.scheduler.seconds([job])
    machine.scheduler.add(job)
    machine.run()
    assert 0.25 * promised < machine.ended[job] - began < 1.05 * promised


def test_one_short_job_gets_in_beside_a_long_one_whose_call_outlasts_the_allowed_wait():
    machine = Machine()
    long = machine.add(9000)
    machine.start()
    short = machine.add(20, max_wait=1e-9)
    with pytest.raises(QueueFull):
        machine.add(20, max_wait=1e-9)
    assert machine.run() == [short, long]


def test_a_full_queue_refuses_and_a_cancelled_job_no_longer_counts():
    machine = Machine()
    first = machine.add(9000, max_wait=1e-9)  # an empty queue takes any job
    with pytest.raises(QueueFull) as refusal:
        machine.add(9000, max_wait=8)
    assert refusal.value.retry_after > machine.scheduler.seconds([first]) / 2
    machine.start()
    machine.scheduler.cancel(first)
    second = machine.add(100, max_wait=8)
    assert (machine.run(), first.computed) == ([first, second], CALL)


def test_a_job_that_spoils_a_shared_call_fails_alone():
    machine = Machine()
    jobs = [machine.add(4) for _ in range(3)]
    machine.run(fails=lambda turn: jobs[1] in turn.lease.jobs)
    assert [(bool(job.failure), bool(job.pending)) for job in jobs] == [(False, False), (True, True), (False, False)]


def test_a_lone_job_gets_every_stream_and_a_crowd_gets_one_each():
    machine = Machine(streams=2)
    machine.add(60)
    machine.run()
    for _ in range(4):
        machine.add(4)
    machine.run()
    assert [(turn.streams, len(turn.lease.call.lanes)) for turn in machine.turns] == [(2, 1), (2, 1), (1, 2), (1, 2)]


@pytest.mark.parametrize("seed", range(40))
def test_any_traffic_ends_within_its_memory_and_reads_its_own_slots(seed):
    rng = random.Random(seed)
    machine, jobs = Machine(room=260, streams=rng.randint(1, 4), kept=rng.choice([0, 200])), []
    for _ in range(60):
        size, text = rng.choice([2, 5, 40, 120, 200]), rng.choice([None, 5, 6])
        jobs.append(machine.add(size, rng.randint(1, 9), rng.choice([4, 8]), text))
        if rng.random() < 0.1:
            machine.scheduler.cancel(rng.choice(jobs))
        for _ in range(rng.randint(0, 5)):
            if machine.scheduler.jobs:
                machine.step(fails=lambda _: rng.random() < 0.03)
    machine.run()
    assert all(job.cancelled or job.failure or all(map(len, job.results.values())) for job in jobs)
