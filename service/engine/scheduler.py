"""What runs next. It owns the queue and every job's state, and has no model, no thread and no clock."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from asktree.answering.stats import Stats
from asktree.engine.jobs import Job, total_cost
from asktree.engine.workspace import Lease, Workspace
from asktree.errors import QueueFull
from asktree.planner.chain import Floats
from asktree.planner.prompts import TokenCounter


class Turn(NamedTuple):
    """One call for a runner."""

    model: str
    lease: Lease
    streams: int  # how many of the machine's it takes: one, or all
    share: int  # whose time it uses: the oldest job's (1), the smallest's (-1), or both (0)


class Scheduler:
    """Serves jobs of like size in order of arrival. While smaller jobs wait, they get half of the time.

    Waiting jobs fill what is left of each call; none is waited for. The machine's threads form `streams` equal
    parts. A call takes all of them, unless there is work for most parts side by side.
    """

    def __init__(self, spaces: Mapping[str, Workspace], stats: Stats, streams: int = 1) -> None:
        self._spaces, self._stats, self._streams = spaces, stats, streams
        self.jobs: dict[Job, None] = {}  # oldest first
        self._running: list[Turn] = []
        self._owed = 0.0  # seconds that the oldest job has had more than the smallest
        self._blocked = False

    def add_model(self, name: str, space: Workspace) -> None:
        self._spaces = {**self._spaces, name: space}

    def price(self, job: Job, guard: AbstractContextManager[Any], check: Callable[[], None] = lambda: None) -> None:
        """Estimates a new job's work from what is cached now. It holds `guard` only to look at the cache."""
        space = self._spaces[job.model]
        shared = job.plan.shared
        counter = TokenCounter()
        for prompt in dict.fromkeys(probe.prompt for probe in job.pending):
            check()
            stem = np.concatenate(prompt.parts)
            depth = prompt.depth(space.costs.layers)
            with guard:
                cached = len(space.cache.match(stem[:-1], job.reader_at(depth)))
            if not job.left.tokens:
                job.left.state_cost = space.costs.of(max(0, shared - cached), (shared + cached) / 2, depth)
            new = min(counter.add(prompt), len(stem) - cached + prompt.replies.tokens)
            job.left.tokens += new
            job.left.cost += space.costs.of(new, prompt.length - new / 2, depth)

    def seconds(self, jobs: Collection[Job]) -> float:
        """An estimate for all of them together, from the speed of recent calls."""
        total = 0.0
        for name, space in self._spaces.items():
            live = [job for job in jobs if job.model == name and not job.cancelled]
            cost = total_cost(live)
            calls = min(cost, sum(job.left.tokens for job in live)) / space.costs.call_tokens
            total += space.costs.seconds(cost, calls + min(len(live), 1 + calls))
        return total

    def wait(self, job: Job) -> float:
        """The seconds that other jobs would add to this one's time."""
        backlog = self.seconds(self.jobs)
        size = self._rank(job)
        if not self._spaces[job.model].has_room(job):
            return backlog
        ahead = [other for other in self.jobs if self._rank(other) <= size]
        # A larger job has half of the time until this one is done, and may have just begun a call.
        calls = [self._call_seconds(other) for other in self.jobs if self._rank(other) > size and not other.cancelled]
        return min(backlog, self.seconds(ahead) + (self.seconds([*ahead, job]) + max(calls) if calls else 0))

    def add(self, job: Job, max_wait: float = math.inf) -> None:
        """Raises QueueFull if the answer would come after `max_wait` seconds. An empty queue takes any job."""
        if max_wait < math.inf and not self._is_next(job):
            wait = self.wait(job)
            work = self.seconds([*self.jobs, job]) - self.seconds(self.jobs)
            # A job too long to be in time anyway must not need an empty queue, or it would never get in.
            if (excess := wait + min(work, 0.75 * max_wait) - max_wait) > 0:
                raise QueueFull(wait, max(excess, wait / 2))
        self.jobs[job] = None

    def cancel(self, job: Job) -> None:
        """It leaves now, or else when the call that it is in ends."""
        job.cancelled = True
        if job in self.jobs and job not in self._busy():
            self._remove(job.model, [job])

    def next_turn(self) -> Turn | None:
        """None while no job can run, or no stream is free."""
        busy = self._busy()
        idle = self._streams - sum(turn.streams for turn in self._running)
        # A state that a call is computing is waited for, and not computed twice.
        computing = {job.start for job in busy if job.left.state_cost}
        free = [job for job in self.jobs if job.pending and job not in busy and job.start not in computing]
        if not idle or not (picked := self._pick(free)):
            return None
        job, share = picked
        space = self._spaces[job.model]
        # A deeper call would free slots that a shallower one is reading.
        if any(turn.model == job.model and turn.lease.call.depth != job.depth for turn in self._running):
            return None
        if busy and not space.costs.splits:
            return None
        apart = {other.start for other in free if other.model != job.model or other.depth == job.depth}
        streams = 1 if space.costs.splits and (busy or 2 * len(apart) > self._streams) else self._streams
        jobs = self._company(job, free, idle // streams)
        hits = [None if member.found or member.solo else space.finds_lead(member) for member in jobs]
        self._running.append(turn := Turn(job.model, space.lease(jobs), streams, share))
        self._stats.cache_hits += sum(hits[lane] is True for lane in turn.lease.call.lanes)
        self._stats.cache_misses += sum(hits[lane] is False for lane in turn.lease.call.lanes)
        return turn

    def finish(self, turn: Turn, read: Sequence[Floats] | Exception, seconds: float) -> list[Job]:
        """Takes what a call read, or its error, and returns the jobs that have ended."""
        self._running.remove(turn)
        jobs = [turn.lease.jobs[lane] for lane in turn.lease.call.lanes]
        self._spaces[turn.model].settle(turn.lease, computed=not isinstance(read, Exception))
        self._owed = self._owed + turn.share * seconds if turn.share else seconds
        if isinstance(read, Exception):
            self._stats.failed_calls += 1
            for job in jobs:
                job.solo = True
                job.failure = read if len(jobs) == 1 else None
        else:
            self._credit(turn, read, seconds)
        ended = [job for job in jobs if job.failure or job.cancelled or not job.pending]
        self._remove(turn.model, [job for job in ended if job.failure or job.cancelled or not job.stays])
        return ended

    def _is_next(self, job: Job) -> bool:
        """Whether it is short, and waits for just one call of a long job. On a slow machine that call alone can take
        up the allowed wait, and a retry would fare no better until the long job ends."""
        only_longer = all(self._size(other) for other in self.jobs if not other.cancelled)
        return not self._size(job) and only_longer and self._spaces[job.model].has_room(job)

    def _pick(self, free: list[Job]) -> tuple[Job, int] | None:
        """The next job, and whose share of the time it uses."""
        runnable = [job for job in free if self._spaces[job.model].has_room(job)]
        if not runnable:
            return None
        was_blocked = self._blocked
        self._blocked = runnable[0] is not free[0]
        oldest = runnable[0]
        if self._blocked:
            # The oldest waits for memory. Those under way free it by finishing, and no other long job starts.
            started = [job for job in runnable if job in self._spaces[job.model].started]
            if not (runnable := [job for job in runnable if job in started or not self._size(job)]):
                return None
            oldest = (started or runnable)[0]
        elif was_blocked:
            return oldest, 1
        smallest = min(runnable, key=self._rank)
        if smallest is oldest:
            return oldest, 0
        return (smallest, -1) if self._owed >= 0 else (oldest, 1)

    def _company(self, job: Job, free: list[Job], calls: int) -> list[Job]:
        """The job, and small ones that fit whole beside it. They are shared out over the `calls` that can start."""
        space = self._spaces[job.model]
        neighbours = [other for other in free if other.model == job.model and other is not job]
        small = [other for other in neighbours if not (other.solo or self._size(other))]
        jobs = [job]
        room = space.costs.call_tokens - job.left.tokens
        most = math.ceil((1 + len(small)) / calls)
        for other in () if job.solo else small:
            has_place = len(jobs) < most or other.start == job.start
            if has_place and other.left.tokens <= room and space.has_room(*jobs, other):
                jobs.append(other)
                room -= max(1, other.left.tokens)
        return jobs

    def _credit(self, turn: Turn, read: Sequence[Floats], seconds: float) -> None:
        call = turn.lease.call
        costs = self._spaces[turn.model].costs
        results = iter(read)
        work = 0.0
        for piece in call.pieces:
            job = turn.lease.jobs[piece.lane]
            done = costs.of(piece.added, len(piece.tokens) - piece.added / 2, call.depth)
            if piece.complete:
                job.results[job.pending.popleft().prompt].append(next(results))
            job.found.setdefault(piece.probe, len(piece.past))
            job.computed += piece.added
            job.left.reduce(piece.added, done)
            work += done
        for lane in call.lanes:
            turn.lease.jobs[lane].seconds += seconds
        costs.learn(work, seconds * turn.streams / self._streams)
        self._stats.calls += 1
        self._stats.shared_calls += len(call.lanes) > 1
        self._stats.tokens_computed += len(call.tree)

    def _remove(self, model: str, jobs: Collection[Job]) -> None:
        for job in jobs:
            del self.jobs[job]
        self._spaces[model].release(jobs, self.jobs)
        caches = [space.cache for space in self._spaces.values()]
        self._stats.cache_tokens = sum(cache.tokens for cache in caches)
        self._stats.cache_bytes = sum(cache.tokens * cache.pool.slot_bytes for cache in caches)
        self._stats.cache_evicted_tokens = sum(cache.evicted for cache in caches)

    def _busy(self) -> set[Job]:
        return {turn.lease.jobs[lane] for turn in self._running for lane in turn.lease.call.lanes}

    def _size(self, job: Job) -> int:
        """0 for what one call can finish, and one more for each fourfold."""
        return math.ceil(math.log(max(1.0, job.left.cost / self._spaces[job.model].costs.call_tokens), 4))

    def _rank(self, job: Job) -> int:
        return self._size(job) + self._spaces[job.model].costs.heavier

    def _call_seconds(self, job: Job) -> float:
        """Of the longest call that the job can have."""
        costs = self._spaces[job.model].costs
        keys = min(job.plan.longest, costs.call_work / costs.call_tokens)
        return costs.seconds(min(job.left.cost, costs.of(costs.call_tokens, keys, costs.layers)), 1) * (
            self._streams if costs.splits else 1
        )
