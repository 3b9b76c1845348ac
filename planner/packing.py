"""Probes → calls: each call takes the next probes in order, by what they add to its tree."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from asktree.planner.prompts import Probe
from asktree.tree import Ints, Tree, TreeBuilder


@dataclass(frozen=True)
class Budget:
    """What one call may hold. Attention costs tokens × keys, masked or not."""

    tokens: int = 384  # new ones
    work: int = 1 << 20  # tokens × keys; bounds the mask, and how long other requests wait
    overhead: int = 1 << 16  # what starting another call costs, in tokens × keys


class Piece(NamedTuple):
    """The part of a probe that one call reads."""

    probe: Probe
    tokens: Ints  # from the probe's start
    past: Ints  # the slots of the first of them, which are cached
    path: Ints  # the nodes of the rest
    complete: bool


class Call(NamedTuple):
    tree: Tree
    pieces: list[Piece]  # only the last can be incomplete


def pack_call(probes: Iterable[Probe], cached: Callable[[Ints], Ints], budget: Budget, max_keys: int) -> Call:
    """Packs the next call. `cached` gives the slots of a sequence's longest cached prefix.

    A probe that does not fit is cut. Once the call's tokens are cached, the next call goes on from there.
    Any one probe must fit in `max_keys`.
    """
    builder, pieces = TreeBuilder(), list[Piece]()
    # Repeated questions add no tokens, yet each piece takes time and memory.
    for probe in itertools.islice(probes, budget.tokens):
        tokens = probe.tokens()
        past = cached(tokens[:-1])  # the last token is read, so it has to be computed
        growth = builder.growth(tokens[len(past) :], past)
        nodes, keys = builder.nodes, builder.keys + growth.past
        room = min(budget.tokens - nodes, max_keys - keys, _within_work(nodes, keys, budget.work))
        taken = min(growth.nodes, room if pieces else max(room, 1))
        length = len(tokens) - growth.nodes + taken
        if pieces:
            together, apart = (nodes + taken) * (keys + taken), nodes * builder.keys + taken * length
            if room < min(1, growth.nodes) or together - apart > budget.overhead:
                break
        path = builder.add(tokens[len(past) : length], past)
        pieces.append(Piece(probe, tokens[:length], past, path, length == len(tokens)))
        if length < len(tokens):
            break
    return Call(builder.build(), pieces)


def _within_work(nodes: int, keys: int, work: int) -> int:
    """The largest n with (nodes + n) × (keys + n) ≤ work."""
    return (math.isqrt((keys - nodes) ** 2 + 4 * work) - nodes - keys) // 2
