"""The plain path that every fast one is compared with: one prompt to a call, a causal mask, and no cache."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from asktree.engine import Engine
from asktree.planner.chain import Floats
from asktree.planner.prompts import Prompt
from asktree.settings import Settings
from asktree.tree import Tree
from asktree.wire.schema import Request
from asktree.wire.trace import Trace

BOUND = 1e-5  # the promise, at either precision


class Alone(NamedTuple):
    answers: dict[str, Any]
    calls: int
    tokens: int


def answer_alone(engine: Engine, request: Request) -> Alone:
    """A prompt whose replies fork more than once takes a call for each fork."""
    plan = engine.plan(request)
    if plan.second_look:  # only the engine can tell which passages are shown again
        engine.answer(request._replace(trace=(trace := Trace())))
        plan = trace.plan or plan
    network = engine.model.network
    prompts = [prompt for reading in plan.readings.values() for prompt in reading.prompts]
    probes = [probe for prompt in prompts for probe in prompt.probes()]
    results: dict[Prompt, list[Floats]] = {prompt: [] for prompt in prompts}
    tokens = 0
    for probe in probes:
        chain = Tree.chain(probe.tokens())
        if tap := probe.prompt.tap:
            states = [network.run(chain, range(len(chain)), depth=depth).astype(np.float64) for depth in tap.depths]
            result = np.array([[own[tap.state].sum(axis=0) / max(1, len(tap.state)), own[-1]] for own in states])
        else:
            result = network.logits(network.run(chain, [len(chain) - 1])[0], probe.fork.candidates)
        results[probe.prompt].append(result)
        tokens += len(chain)
    return Alone(plan.answers(results), len(probes), tokens)


def small_by_default(settings: Settings) -> Settings:
    """The checks read up to 100,000 tokens, which takes the large model long."""
    return settings if settings.model or settings.adapter or settings.profiles else replace(settings, model="small")


def add_tolerance_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tol", type=float, default=BOUND, help="the largest |dP| that passes (default: %(default)g)")


def max_difference(left: Mapping[str, Any], right: Mapping[str, Any]) -> float:
    """The largest |dP| between two sets of answers to the same questions."""

    def flatten(answers: Mapping[str, Any]) -> dict[tuple[str, str], float]:
        return {
            (name, outcome): probability
            for name, answer in answers.items()
            for outcome, probability in (answer.get("probabilities") or {"true": answer["noul"]}).items()
        }

    ours, theirs = flatten(left), flatten(right)
    return max(abs(ours[key] - theirs[key]) for key in ours) if ours.keys() == theirs.keys() else float("inf")
