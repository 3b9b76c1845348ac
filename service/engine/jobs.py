"""A plan on its way through the scheduler, which alone changes it once it is queued."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from asktree.models.runtime.cache import Reader
from asktree.planner.chain import Floats
from asktree.planner.plan import Plan
from asktree.planner.prompts import Probe, Prompt


@dataclass
class Estimate:
    """Of the work that is left."""

    tokens: int = 0
    cost: float = 0.0
    state_cost: float = 0.0  # the part of that which goes into the shared start

    def share_done(self, whole_cost: float) -> float:
        return 1 - self.cost / whole_cost if whole_cost else 1.0

    def reduce(self, tokens: int, cost: float) -> None:
        self.tokens = max(0, self.tokens - tokens)
        self.cost = max(0.0, self.cost - cost)
        self.state_cost = max(0.0, self.state_cost - cost)


@dataclass(eq=False)
class Job:
    model: str  # its name in the scheduler
    plan: Plan
    reader: Reader  # at the model's full depth

    # Its progress.
    pending: deque[Probe] = field(init=False)
    results: dict[Prompt, list[Floats]] = field(init=False)  # of the probes read so far
    found: dict[Probe, int] = field(default_factory=dict)  # tokens that were cached when each was first packed
    left: Estimate = field(default_factory=Estimate)
    computed: int = 0  # tokens
    seconds: float = 0.0  # in calls
    solo: bool = False  # a shared call failed, so it shares no other
    cancelled: bool = False
    failure: Exception | None = None

    def __post_init__(self) -> None:
        # What a deep call caches serves a shallow one too, but not the other way round.
        deepest_first = sorted(self.plan.prompts, key=lambda prompt: -prompt.depth(self.reader.depth))
        self.pending = deque(probe for prompt in deepest_first for probe in prompt.probes())
        self.results = {prompt: [] for prompt in self.plan.prompts}

    @property
    def depth(self) -> int:
        """Of its next call."""
        return self.pending[0].prompt.depth(self.reader.depth)

    @property
    def start(self) -> Hashable:
        """Equal for jobs that share the work and the memory of their state."""
        return self.model, self.reader.tenant, self.reader.state, self.plan.shared

    @property
    def stays(self) -> bool:
        """Whether, once it is done, it holds its state for the job that follows it, until it is cancelled."""
        return self.plan.second_look is not None

    def go_on_from(self, first: "Job") -> None:
        """Takes over the results and the counts of the job before it."""
        self.reader = first.reader
        self.results |= first.results
        self.found |= first.found
        self.computed, self.seconds = first.computed, first.seconds

    def reader_at(self, depth: int) -> Reader:
        return self.reader if depth == self.reader.depth else replace(self.reader, depth=depth)


def total_cost(jobs: Iterable[Job]) -> float:
    """A state that several jobs begin with is computed once."""
    return sum(
        min(job.left.state_cost for job in group) + sum(job.left.cost - job.left.state_cost for job in group)
        for group in _by_start(jobs)
    )


def total_slots(jobs: Iterable[Job]) -> int:
    """The most that the jobs can hold at once, between calls."""
    return sum(
        group[0].plan.shared + sum(job.plan.longest - job.plan.shared for job in group) for group in _by_start(jobs)
    )


def _by_start(jobs: Iterable[Job]) -> Iterable[list[Job]]:
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.start].append(job)
    return groups.values()
