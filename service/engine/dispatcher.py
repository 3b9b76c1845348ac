"""The threads that run the scheduler's calls, and the futures that callers wait on."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from asktree.answering.futures import fail
from asktree.answering.stats import Stats
from asktree.engine.jobs import Job
from asktree.engine.model import Model
from asktree.engine.runner import run_call
from asktree.engine.scheduler import Scheduler, Turn
from asktree.errors import Stopped
from asktree.planner.chain import Floats


class CallReport(NamedTuple):
    tokens: int
    cached: int
    prompts: int
    layers: int
    seconds: float


class Dispatcher:
    """Has a runner thread for each stream. One lock guards the scheduler, and is never held during a call."""

    def __init__(self, models: Mapping[str, Model], stats: Stats) -> None:
        self._models = dict(models)
        self.stats = stats
        streams = max(model.streams for model in models.values())
        self.scheduler = Scheduler({name: model.workspace for name, model in models.items()}, stats, streams)
        self.on_call: Callable[[CallReport], None] = lambda report: None
        self.failed = False  # a runner's thread has died
        self.lock = threading.Condition()
        self._futures: dict[Job, Future[Job]] = {}
        self._stopped = False
        self._threads = [
            threading.Thread(target=self._serve, args=[stream], name="asktree-runner", daemon=True)
            for stream in range(streams)
        ]
        for thread in self._threads:
            thread.start()
            atexit.register(thread.join)  # a process that ends while a thread is in OpenVINO aborts
        atexit.register(self.stop)
        self.count_budget()

    def add(self, model: Model) -> None:
        """One more model, while it runs."""
        with self.lock:
            model.workspace.costs.splits &= model.streams == len(self._threads)
            self._models[model.name] = model
            self.scheduler.add_model(model.name, model.workspace)
            self.count_budget()

    def count_budget(self) -> None:
        caches = [model.workspace.cache for model in self._models.values()]
        self.stats.cache_limit_bytes = sum(cache.max_tokens * cache.pool.slot_bytes for cache in caches)

    def backlog(self) -> float:
        """Estimated seconds of work accepted and not yet done."""
        with self.lock:
            return self.scheduler.seconds(self.scheduler.jobs)

    def submit(self, job: Job, max_wait: float = math.inf) -> Future[Job]:
        """Raises QueueFull or Stopped. Cancelling the future stops the job at its next call."""
        future = Future[Job]()
        with self.lock:
            if self._stopped:
                raise Stopped
            if not job.pending:
                future.set_result(job)
                return future
            self.scheduler.add(job, max_wait)
            self._futures[job] = future
            future.add_done_callback(lambda _: self._forget(job))
            self.lock.notify()
        return future

    def let_go(self, job: Job) -> None:
        """Of one that stayed."""
        with self.lock:
            self.scheduler.cancel(job)
            self.lock.notify()

    def stop(self) -> None:
        """Refuses all that is not finished. The calls under way run to their end."""
        with self.lock:
            self._stopped = True
            for future in list(self._futures.values()):
                fail(future, Stopped())
            self.lock.notify_all()
        atexit.unregister(self.stop)

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()

    def _forget(self, job: Job) -> None:
        with self.lock:
            if self._futures.pop(job, None):
                self.scheduler.cancel(job)
                self.lock.notify()

    def _serve(self, stream: int) -> None:
        try:
            while self._take_turn(stream):
                pass
        except BaseException:
            self.failed = True
            self.stop()
            raise

    def _take_turn(self, stream: int) -> bool:
        with self.lock:
            turn = self.lock.wait_for(lambda: self._stopped or self.scheduler.next_turn())
            self.lock.notify()  # there may be a call for another stream
        if not isinstance(turn, Turn):
            return False
        model = self._models[turn.model]
        call = turn.lease.call
        inferred = 0.0
        began = time.perf_counter()
        try:
            network = model.network if turn.streams == len(self._threads) else model.part(stream)
            before = network.seconds
            began = time.perf_counter()
            read: Sequence[Floats] | Exception = run_call(network, call, turn.lease.slots)
            inferred = network.seconds - before
        except Exception as error:  # it fails this call alone
            read = error
        seconds = time.perf_counter() - began
        prompts = len({piece.probe.prompt for piece in call.pieces})
        self.on_call(CallReport(len(call.tree), len(call.tree.past), prompts, call.depth, seconds))
        with self.lock:
            self.stats.inference_seconds += inferred
            ended = [(job, self._futures.pop(job, None)) for job in self.scheduler.finish(turn, read, seconds)]
        for job, future in ended:
            with suppress(InvalidStateError):  # its caller has gone
                if future and job.failure:
                    future.set_exception(job.failure)
                elif future:
                    future.set_result(job)
        return True
