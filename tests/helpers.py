"""Small things that several test modules need."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from asktree.models.runtime import network

ROOT = Path(__file__).parent.parent
NOUL = {"type": "noul", "instructions": "Was anyone hurt?"}


def choice(criteria, instructions="Which one?"):
    described = criteria if isinstance(criteria, dict) else dict.fromkeys(criteria)
    return {"type": "choice", "instructions": instructions, "criteria": described}


def score(levels, instructions="How much?"):
    return {"type": "score", "instructions": instructions, "criteria": levels}


def body(state="A short text.", **questions):
    return {"model": "jev-latest", "state": state, "questions": questions or {"q": NOUL}}


def python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)


def asktree(*arguments, **options):
    return python("-m", "asktree", *arguments, **options)


def assert_one_message(result, *words):
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("asktree: ")]
    for word in words:
        assert word in message


def wait_until(condition, seconds=120):
    """The deadline only keeps a broken build from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def poisoned(engine, text, poison=float("nan")):
    """The model now gives NaN or infinity for this one-token text."""
    (token,) = engine.model.tokenizer.encode([text])[0]
    own = engine.model.network
    own._embeddings = own._embeddings.copy()
    own._embeddings[token] = poison
    return engine


@contextmanager
def broken_call():
    """The graph gets a mask of the wrong width, so that the plugin itself throws, part of the way through."""
    sound = network.attention_inputs

    def broken(*arguments):
        inputs, blocks = sound(*arguments)
        return inputs | {"all.mask": inputs["all.mask"][..., 3:].copy()}, blocks

    with mock.patch.object(network, "attention_inputs", broken):
        yield


def gains_for(word, passages):
    """A search's answer, from a model that looks at that word alone."""
    return {"gains": np.array([0.2 * (word in passage.text) for passage in passages])}
