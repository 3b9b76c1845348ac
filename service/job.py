"""A request on its way through the engine."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from asktree.models.cache import Reader, Segment
from asktree.planner.chain import Floats
from asktree.planner.prompts import Probe, Prompt
from asktree.planner.readout import Reading
from asktree.tree import Ints


@dataclass(eq=False)
class Job:
    readings: dict[str, Reading]  # by question id
    state: Ints
    reader: Reader
    input_tokens: int
    cost: float = 0.0  # estimated work left, in tokens without a past
    state_cost: float = 0.0  # the part of that which goes into the shared start
    computed: int = 0  # tokens
    seconds: float = 0.0  # in calls
    held: Segment | None = None  # keeps the prefix that the next call goes on from
    logits: list[Floats] = field(default_factory=list)  # of the probes read so far, in order
    prompts: list[Prompt] = field(init=False)
    pending: deque[Probe] = field(init=False)
    longest: int = field(init=False)  # the most slots that one probe needs
    shared: int = field(init=False)  # of those, the fixed start and the state, if every prompt begins with them

    def __post_init__(self) -> None:
        self.prompts = [prompt for reading in self.readings.values() for prompt in reading.prompts]
        self.pending = deque(probe for prompt in self.prompts for probe in prompt.probes())
        self.longest = max((prompt.length for prompt in self.prompts), default=0)
        state_first = all(prompt.parts[1] is self.state for prompt in self.prompts)
        self.shared = len(self.prompts[0].parts[0]) + len(self.state) if state_first else 0


def total_cost(jobs: Iterable[Job]) -> float:
    """A state that several jobs begin with is computed once."""
    return sum(
        min(job.state_cost for job in group) + sum(job.cost - job.state_cost for job in group)
        for group in _by_state(jobs)
    )


def total_slots(jobs: Iterable[Job]) -> int:
    """The most that the jobs can hold at once, between calls."""
    return sum(group[0].shared + sum(job.longest - job.shared for job in group) for group in _by_state(jobs))


def _by_state(jobs: Iterable[Job]) -> Iterable[list[Job]]:
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.reader.tenant, job.reader.state, job.shared].append(job)
    return groups.values()
