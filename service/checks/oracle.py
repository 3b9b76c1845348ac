"""The plain path that every fast one is compared with: one prompt to a call, a causal mask, and no cache."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from asktree.engine import Engine
from asktree.schema import Request, validate_request
from asktree.tree import Tree


class Alone(NamedTuple):
    answers: dict[str, Any]
    calls: int
    tokens: int


def make_request(state: Any, questions: Mapping[str, Any]) -> Request:
    return validate_request({"state": state, "questions": dict(questions)}, model_optional=True)


def answer_alone(engine: Engine, request: Request) -> Alone:
    """A prompt whose replies fork more than once takes a call for each fork."""
    job = engine.prepare(request)
    sequences = [probe.tokens() for probe in job.pending]
    for probe, tokens in zip(job.pending, sequences, strict=True):
        (hidden,) = engine.network.run(Tree.chain(tokens), [len(tokens) - 1])
        job.logits.append(engine.network.logits(hidden, probe.fork.candidates))
    return Alone(engine.respond(job)["answers"], len(sequences), sum(map(len, sequences)))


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
