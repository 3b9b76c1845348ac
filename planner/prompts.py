"""Prompts, and the probes that read them."""

from dataclasses import dataclass

import numpy as np

from asktree.planner.forks import Fork, Replies
from asktree.tree import Ints

_AT_THE_END = Fork(np.empty(0, np.int64), (), ())
NO_REPLIES = Replies((), np.empty(0), 0)


@dataclass(frozen=True)
class Tap:
    """Reads hidden states in place of logits: [depths, 2, hidden], the mean over the state, then the last token."""

    depths: tuple[int, ...]  # layers
    state: range  # the state's positions


@dataclass(frozen=True, eq=False)
class Gaze:
    """Reads attention in place of logits: how much of it each passage gets from the last token of each fork."""

    depth: int  # layers
    bounds: Ints  # the positions where the passages start, and where the last ends


@dataclass(frozen=True, eq=False)
class Prompt:
    """Held in parts, so that a thousand prompts share one copy of a long state."""

    parts: tuple[Ints, ...]  # the fixed start, then the state or the question, then the rest
    replies: Replies
    tap: Tap | None = None
    state_at: int | None = None  # which part is the whole state
    gaze: Gaze | None = None

    @property
    def length(self) -> int:
        """Of its longest probe."""
        return sum(map(len, self.parts)) + max((len(fork.path) for fork in self.replies.forks), default=0)

    def depth(self, layers: int) -> int:
        """How many of a model's layers it needs."""
        return max(self.tap.depths) if self.tap else self.gaze.depth if self.gaze else layers

    def probes(self) -> list["Probe"]:
        return [Probe(self, fork) for fork in ([_AT_THE_END] if self.tap else self.replies.forks)]


@dataclass(frozen=True, eq=False)
class Probe:
    """A prompt continued up to one fork. The logits at its last token are read, or else the prompt's tap or gaze."""

    prompt: Prompt
    fork: Fork

    def tokens(self) -> Ints:
        return np.concatenate([*self.prompt.parts, self.fork.path])


class TokenCounter:
    """Counts prompts' tokens past the fixed start. Leading parts that they share count once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], int] = {}  # (the parts so far, the next part) → those together

    def add(self, prompt: Prompt) -> int:
        """The tokens that `prompt` adds to the earlier ones, all of which must still be alive."""
        added, lead = prompt.replies.tokens, -1
        for part in prompt.parts[1:]:
            if (lead, id(part)) not in self._seen:
                self._seen[lead, id(part)] = len(self._seen)
                added += len(part)
            lead = self._seen[lead, id(part)]
        return added
