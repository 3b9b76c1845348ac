"""The prefix tree that an answered request ran, as runs of tokens, for the playground to draw."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from asktree.planner.prompts import Prompt
from asktree.tree import Ints
from asktree.wire.trace import Trace

_MOST_TOKENS = 2_000_000  # over all probes
_NAMES = 3


@dataclass
class _Run:
    """Tokens that the same prompts pass through."""

    parent: int | None
    start: int  # its first position
    tokens: int
    part: str  # start, state, question or answer
    cached: bool
    prompts: int
    questions: list[str]  # the ids of the first few


class _Path(NamedTuple):
    name: str
    prompt: Prompt
    tokens: Ints
    found: int  # tokens that were cached


def describe_tree(trace: Trace) -> dict[str, Any] | None:
    """None for a tree too large to draw. Parents come before their children."""
    plan = trace.plan
    if plan is None or sum(probe.prompt.length for probe in trace.found) > _MOST_TOKENS:
        return None
    names = {prompt: name for name, reading in plan.readings.items() for prompt in reading.prompts}
    paths = [
        _Path(names[probe.prompt], probe.prompt, probe.tokens(), found)
        for probe, found in trace.found.items()
        if probe.prompt in names
    ]
    runs: list[_Run] = []
    stack: list[tuple[list[_Path], int | None, int]] = [(group, None, 0) for group in _branches(paths, 0)]
    while stack:
        group, parent, start = stack.pop()
        first = group[0]
        found = min(path.found for path in group)
        part, part_end = _part_at(first.prompt, start)
        end = min(part_end, *(len(path.tokens) for path in group), *([found] if found > start else []))
        differs = (np.stack([path.tokens[start:end] for path in group]) != first.tokens[start:end]).any(axis=0)
        end = start + int(differs.argmax()) if differs.any() else end
        questions = list(dict.fromkeys(path.name for path in group))[:_NAMES]
        run = _Run(parent, start, end - start, part, found > start, len({path.prompt for path in group}), questions)
        last = runs[-1] if runs and parent == len(runs) - 1 else None
        if last and (last.part, last.cached, last.prompts) == (part, run.cached, run.prompts) and part != "answer":
            last.tokens += run.tokens
        else:
            runs.append(run)
        stack += [(branch, len(runs) - 1, end) for branch in _branches(group, end)]
    return {
        "runs": list(map(asdict, runs)),
        "computed": trace.counts["computed"],
        "cached": sum(run.tokens for run in runs if run.cached),
        "shared": sum(run.tokens for run in runs if run.prompts > 1 and not run.cached),
        "alone": sum(sum(map(len, prompt.parts)) + prompt.replies.tokens for prompt in names),
        "prompts": len(names),
    }


def _branches(paths: list[_Path], position: int) -> list[list[_Path]]:
    """Last first, for a stack."""
    by_token: dict[int, list[_Path]] = {}
    for path in paths:
        if position < len(path.tokens):
            by_token.setdefault(int(path.tokens[position]), []).append(path)
    return list(reversed(by_token.values()))


def _part_at(prompt: Prompt, position: int) -> tuple[str, int]:
    """What a prompt holds there, and where that ends."""
    end = 0
    for index, part in enumerate(prompt.parts):
        if position < (end := end + len(part)):
            return "state" if index == prompt.state_at else "question" if index else "start", end
    return "answer", prompt.length
