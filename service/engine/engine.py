"""One local model as an `Answerer`: it plans a request, has the scheduler run it, and reads the answers."""

import math
import time
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from asktree.answering.answerer import Answerer
from asktree.answering.futures import in_order, then
from asktree.answering.stats import Stats
from asktree.answering.workers import Check, Workers
from asktree.engine.dispatcher import Dispatcher
from asktree.engine.jobs import Job
from asktree.engine.model import Model
from asktree.engine.planning import plan_again, plan_request
from asktree.errors import RequestError
from asktree.models.errors import InferenceError
from asktree.models.runtime.cache import Reader
from asktree.planner.chain import Step
from asktree.planner.plan import Plan
from asktree.profiles.selection import Selection, select
from asktree.settings import Settings
from asktree.wire.schema import Request, Response, make_response

# They mostly take turns at the tokenizer and the encoder. With this many, a few large requests hold up no others.
_PLANNERS = 8


class Engine(Answerer):
    """The engines of one process share a dispatcher, and with it the cores and the counters."""

    def __init__(self, model: Model, dispatcher: Dispatcher, steps: Sequence[Step] = ()) -> None:
        self.model = model
        self.dispatcher = dispatcher
        self.stats = dispatcher.stats
        self._steps = list(steps)
        self._planners = Workers(_PLANNERS, "asktree-planner")
        self._readers = Workers(1 if steps else 2, "asktree-reader")  # users' steps need not expect threads
        for stop in (self._planners.stop, self._readers.stop, dispatcher.stop):
            weakref.finalize(self, stop).atexit = False  # or their threads would keep the model for ever

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint(self.model.selection)

    def submit(self, request: Request) -> Future[Response]:
        return self._planners.submit(partial(self._start, request, time.perf_counter()))

    def swap_profiles(self, selection: Selection) -> None:
        """Later requests get these, and those under way keep theirs."""
        with self.dispatcher.lock:
            self.model.use(selection)
            self.dispatcher.count_budget()

    def plan(self, request: Request, selection: Selection | None = None, check: Check = lambda: None) -> Plan:
        """Raises RequestError."""
        return plan_request(self.model, selection or self.model.selection, request, check)

    def make_job(self, plan: Plan, tenant: Hashable = None, check: Check = lambda: None) -> Job:
        if plan.prompts:
            self.model.load()
        space = self.model.workspace
        # What was cached before a tap was added does not hold that tap's states, so it counts as another tenant's.
        owner = tenant, len(space.cache.pool.taps)
        job = Job(self.model.name, plan, Reader(owner, hash(plan.state.tobytes()), space.costs.layers))
        self.dispatcher.scheduler.price(job, self.dispatcher.lock, check)
        return job

    def run_plans(self, plans: Iterable[Plan | RequestError]) -> Iterator[Job | RequestError | InferenceError]:
        """For those who want more of a job than its answers. Each once it is done, or its error, in order."""
        started = (self.dispatcher.submit(self.make_job(plan)) if isinstance(plan, Plan) else plan for plan in plans)
        for outcome in in_order(started):
            if not isinstance(outcome, Job | RequestError | InferenceError):
                raise outcome
            yield outcome

    def respond(self, job: Job) -> Response:
        tokens = job.plan.input_tokens
        answers = job.plan.answers(job.results, self._steps)
        with self.dispatcher.lock:
            self.stats.tokens_asked += tokens
            self.stats.tokens_cached += max(0, tokens - job.computed)
        return make_response(job.model, answers, tokens)

    def _start(self, request: Request, arrived: float, check: Check) -> Future[Response]:
        selection = self.model.selection
        plan = self.plan(request, selection, check)
        if plan.second_look:
            plan = replace(plan, prompts=plan.prompts + plan.second_look.prompts)
        job = self.make_job(plan, request.tenant, check)
        queued = time.perf_counter()
        if trace := request.trace:
            trace.fingerprint = self.model.fingerprint(selection)
            trace.plan = job.plan
            trace.found = job.found
            trace.share_done = partial(job.left.share_done, job.left.cost)
            trace.stages["tokenize"] = queued - arrived
            trace.counts |= {"questions": len(job.plan.readings), "tokens": job.plan.input_tokens}

        def note_progress(ended: Future[Job]) -> None:
            last = job if ended.cancelled() or ended.exception() else ended.result()
            if trace:
                trace.plan, trace.found = last.plan, last.found
                trace.counts["computed"] = last.computed
                trace.stages["queue"] = max(0.0, time.perf_counter() - queued - last.seconds)
                trace.stages["inference"] = last.seconds

        max_wait = max(0.0, request.deadline - time.monotonic()) if request.deadline < math.inf else math.inf
        running = self.dispatcher.submit(job, max_wait)
        if job.stays:
            running = then(running, lambda _: self._planners.submit(partial(self._ask_again, request, job)))
            running.add_done_callback(lambda _: self.dispatcher.let_go(job))
        running.add_done_callback(note_progress)
        # Not in the runner's thread, which has the next call to start.
        return then(running, lambda done: self._readers.submit(lambda _: self.respond(done)))

    def _ask_again(self, request: Request, first: Job, check: Check) -> Future[Job]:
        """The request was admitted, so this waits for its turn however long the queue is."""
        job = self.make_job(plan_again(self.model, request.state, first, check), request.tenant, check)
        job.go_on_from(first)
        running = self.dispatcher.submit(job)
        self.dispatcher.let_go(first)  # only now, so that its state passes to the new job
        return running


def load_engine(settings: Settings, all_taps: bool = False) -> Engine:
    """The first model of the settings, by itself. With `all_taps`, it has all that a fit could read."""
    model = Model(select(settings, every_encoder=all_taps), settings, all_taps)
    model.load()
    return Engine(model, Dispatcher({model.name: model}, Stats()))
