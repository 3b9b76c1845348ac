"""Reading where the model looks, against `transformers` on tiny random weights."""

import random

import numpy as np
import pytest

from asktree.bench.samples import log_text
from asktree.planner.gaze import Search, Sought, token_bounds
from asktree.planner.passages import cut_into_passages
from asktree.planner.wording.recipes import STATE_WORDINGS
from asktree.wire.schema import make_request
from tests.helpers import NOUL
from tests.tiny import reference_model, reference_output

SOUGHT = {"short": Sought("Was anyone hurt?"), "long": Sought("Who? " * 40), "reply": Sought("Which team?", "billing")}


def search(state, sought=SOUGHT):
    request = make_request(state, dict.fromkeys(sought, NOUL))
    return request._replace(search=Search(list(cut_into_passages(state)), sought))


def gains(engine, request):
    return {name: answer["gains"] for name, answer in engine.answer(request)["answers"].items()}


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-3), ("fast", 0.3)])
def test_the_gains_are_those_of_the_reference(make_engine, tiny_checkpoint, precision, tolerance):
    engine = make_engine(precision=precision, batch_tokens=64)
    reference = reference_model(tiny_checkpoint, attn_implementation="eager")
    seen = []
    reference.get_decoder().layers[3].self_attn.register_forward_hook(lambda _, __, output: seen.append(output[1]))

    def by_passage(prompt):
        probes = prompt.probes()
        reference_output(reference, probes[-1].tokens())
        weights = seen.pop()[0][:, [len(probe.tokens()) - 1 for probe in probes]].mean(dim=(0, 1)).numpy()
        return np.add.reduceat(weights, prompt.gaze.bounds)[:-1]

    request = search(log_text(30))
    found = gains(engine, request)
    for name, reading in engine.plan(request).readings.items():
        expected = by_passage(reading.asked) - by_passage(reading.control)
        assert len(expected) > 1 and np.abs(found[name] - expected).max() < tolerance * np.abs(expected).max()


def test_they_follow_neither_the_cache_nor_the_other_questions_nor_the_calls(make_engine):
    state = log_text(30)
    engine = make_engine()
    engine.answer(make_request(state, {"q": NOUL | {"instructions": "Was anyone hurt?"}}))
    together = gains(engine, search(state))
    uncached = make_engine(batch_tokens=16, state_cache=0)
    for name, sought in SOUGHT.items():
        assert gains(uncached, search(state, {name: sought}))[name] == pytest.approx(together[name], abs=1e-7)


def by_pairs(texts):
    """A tokenizer whose tokens change where a text is cut: a character is one with the next, if that is a space."""
    return [np.array([code for code, _ in tokens_of(text)], np.int64) for text in texts]


def tokens_of(text):
    return [(ord(letter) * 2 + (text[at + 1 : at + 2] == " "), at) for at, letter in enumerate(text) if letter != " "]


@pytest.mark.parametrize("wording", STATE_WORDINGS.values())
@pytest.mark.parametrize("lead", [[], [1]], ids=["plain", "with a token before each text"])
def test_each_passage_gets_its_own_tokens(wording, lead):
    draw = random.Random(0)

    def text(letters):
        return "".join(draw.choices(f'{letters} \n"\\.', k=draw.randrange(1, 1500))) + letters

    def encode(texts):
        return [np.append(lead, tokens).astype(np.int64) for tokens in by_pairs(texts)]

    for _ in range(10):
        nested = {"a1": 1, "b:\n": [text("xyz"), {"": None, "字": text("字文😀")}, " ", []], "é:": ["pq é:", 7, 7]}
        for state in (nested, text("xyz") + text("字文")):
            passages, worded = list(cut_into_passages(state)), wording(state)
            (tokens,) = encode([worded])
            bounds = token_bounds(worded, tokens, passages, encode)
            assert len(bounds) == len(passages) + 1
            for passage, start, end in zip(passages, bounds, bounds[1:], strict=False):
                held = "".join(chr(code // 2) for code in tokens[start : end + len(lead)]).replace("\\n", "")
                assert "".join(filter(str.isalnum, passage.text)) in "".join(filter(str.isalnum, held))
                assert end - start < 2 * len(passage.text) + 500 * (state is nested)
