"""Paths and the encoder, through a whole engine."""

import json
import shutil

import numpy as np
import pytest
import tokenizers

from asktree.bench.samples import MIXED, STATE
from asktree.checks.oracle import answer_alone, max_difference
from asktree.engine import Engine
from asktree.settings import Settings
from asktree.wire.schema import make_request
from tests.helpers import asktree, choice
from tests.tiny import write_adapter_2

OPTIONS = [f"{first} {second}" for first in ("water", "noise", "rent", "keys", "heat", "door") for second in "abcdef"]
SEARCH = {"query": "a leak", "documents": [f"Note {number}: {STATE * 3}" for number in range(12)]}
RANKING = {f"d{n}": {"type": "noul", "instructions": f"Does `documents[{n}]` answer `query`?"} for n in range(12)}


@pytest.fixture(scope="module")
def second(make_engine, adapter_2):
    return make_engine(adapter=adapter_2)


def ask(engine, state, questions):
    return engine.answer(make_request(state, questions))["answers"]


def test_embeddings_agree_with_transformers(second, tiny_encoder):
    import torch
    import transformers

    texts = [STATE, "a", "Wässer, 12 keys!", *OPTIONS]
    model = transformers.AutoModel.from_pretrained(tiny_encoder).eval().requires_grad_(False)
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_encoder / "tokenizer.json"))
    means = [model(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0].mean(0) for text in texts]
    expected = torch.nn.functional.normalize(torch.stack(means)).numpy()
    assert np.abs(second.model.encoder.embed(texts) - expected).max() < 1e-5


def test_a_text_is_never_cut_for_the_encoder(second):
    assert second.model.encoder.embed(["a " * 254]) is not None and second.model.encoder.embed(["a " * 255]) is None
    assert second.prepare(make_request("a " * 255, {"q": choice(OPTIONS)})).readings["q"].seen() == {}


def test_a_shortlisted_answer_covers_every_option_and_repeats_itself(second):
    request = make_request(STATE, {"q": choice(OPTIONS)})
    assert len(second.prepare(request).readings["q"].seen()["options"]) == 10
    first = second.answer(request)["answers"]["q"]
    assert list(first["probabilities"]) == OPTIONS and min(first["probabilities"].values()) > 0
    assert sum(first["probabilities"].values()) == pytest.approx(1)
    again = ask(second, STATE, {**MIXED, "other": choice(OPTIONS[3:]), "q": choice(OPTIONS[::-1])})["q"]
    assert max_difference({"q": first}, {"q": again}) <= 1e-5


def test_ranking_costs_about_one_reading_and_equals_each_prompt_alone(second):
    request = make_request(SEARCH, RANKING)
    response = second.answer(request)
    assert response["usage"]["input_tokens"] < 1.5 * len(second.model.prompter.read_state(SEARCH).tokens)
    assert max_difference(response["answers"], answer_alone(second, request).answers) <= 1e-5


def test_an_items_answer_ignores_the_other_items_unless_paths_are_off(second, make_engine, adapter_2):
    changed = SEARCH | {"documents": ["Something else", *SEARCH["documents"][1:]]}
    whole, asked = make_engine(adapter=adapter_2, whole_state=True), {"q": RANKING["d3"]}
    moved = [max_difference(ask(own, SEARCH, asked), ask(own, changed, asked)) for own in (second, whole)]
    assert moved[0] <= 1e-5 < moved[1] and whole.fingerprint != second.fingerprint


def test_the_trace_shows_what_a_question_saw(tiny, adapter_2):
    request = json.dumps({"state": SEARCH, "questions": {"q": RANKING["d3"]}})
    result = asktree("decide", "-", "--trace", "--model", tiny, "--adapter", adapter_2, input=request)
    (line,) = [own for own in result.stderr.splitlines() if own.startswith("question 'q' sees")]
    assert "Note 3" in line and "a leak" in line and "Note 4" not in line


def test_a_copied_conversion_needs_nothing_else(second, tiny, tiny_encoder, tmp_path):
    adapter = write_adapter_2(tmp_path / "adapter", shutil.copytree(tiny_encoder, tmp_path / "encoder"))
    assert asktree("convert", "--model", tiny, "--adapter", adapter, "--output", tmp_path / "out").returncode == 0
    shutil.rmtree(adapter)
    shutil.rmtree(tmp_path / "encoder")
    asked, copied = {"q": choice(OPTIONS)}, Engine(Settings(str(tmp_path / "out"), threads=1))
    assert max_difference(ask(copied, STATE, asked), ask(second, STATE, asked)) <= 1e-5
