"""Reading which of several replies a model would give, from the logits at only the places where they fork."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asktree.planner.chain import Floats, log_softmax
from asktree.tree import Ints


@dataclass(frozen=True, eq=False)
class Fork:
    path: Ints  # the reply's tokens up to here
    candidates: tuple[int, ...]  # the tokens that can come next
    branches: tuple[list[int], ...]  # for each candidate, the replies that go on with it


@dataclass(frozen=True, eq=False)
class Replies:
    """The possible replies to a prompt. A forced token needs no reading, and nothing is run past the last fork."""

    forks: tuple[Fork, ...]  # a fork comes before those behind it
    shares: Floats  # the log of each reply's share among those spelled exactly like it
    tokens: int  # to run, on the way to all the forks

    @classmethod
    def of(cls, replies: Sequence[Ints], end: int) -> "Replies":
        """`end` closes each reply and appears in none, so that `item 2` and `item 20` fork too."""
        spelled = [np.append(reply, end) for reply in replies]
        forks, shares, tokens = [], np.zeros(len(replies)), 0
        stack = [(list(range(len(replies))), 0)]  # replies with a common start; the length already counted
        while stack:
            group, counted = stack.pop()
            shortest = min(len(spelled[reply]) for reply in group)
            ahead = np.stack([spelled[reply][counted:shortest] for reply in group])
            differs = (ahead != ahead[0]).any(axis=0)
            if not differs.any():
                shares[group] = -np.log(len(group))
                continue
            step = int(differs.argmax())
            branches: dict[int, list[int]] = {}
            for token, reply in sorted(zip(ahead[:, step].tolist(), group, strict=True)):
                branches.setdefault(token, []).append(reply)
            forks.append(Fork(spelled[group[0]][: counted + step], tuple(branches), tuple(branches.values())))
            tokens += step
            stack += [(branch, counted + step) for branch in branches.values() if len(branch) > 1]
        return cls(tuple(forks), shares, tokens)

    def log_probabilities(self, logits: Sequence[Floats]) -> Floats:
        """From the candidates' logits at each fork."""
        result = self.shares.copy()
        for fork, scores in zip(self.forks, logits, strict=True):
            for branch, score in zip(fork.branches, log_softmax(scores), strict=True):
                result[branch] += score
        return result
