"""A request on its way through the engine."""

from collections import deque
from dataclasses import dataclass, field

from asktree.models.cache import Reader, Segment
from asktree.planner.chain import Floats
from asktree.planner.prompts import Probe, Prompt
from asktree.planner.readout import Reading


@dataclass(eq=False)
class Job:
    readings: dict[str, Reading]  # by question id
    reader: Reader
    input_tokens: int
    cost: float = 0.0  # estimated work left, in tokens without a past
    computed: int = 0  # tokens
    seconds: float = 0.0  # in calls
    held: Segment | None = None  # keeps the prefix that the next call goes on from
    logits: list[Floats] = field(default_factory=list)  # of the probes read so far, in order
    prompts: list[Prompt] = field(init=False)
    pending: deque[Probe] = field(init=False)
    longest: int = field(init=False)  # the most slots that one probe needs

    def __post_init__(self) -> None:
        self.prompts = [prompt for reading in self.readings.values() for prompt in reading.prompts]
        self.pending = deque(probe for prompt in self.prompts for probe in prompt.probes())
        self.longest = max((prompt.length for prompt in self.prompts), default=0)
