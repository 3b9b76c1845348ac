"""States of many thousand tokens, and those past the context."""

import csv
import io
import json
from concurrent.futures import Future, ThreadPoolExecutor
from unittest import mock

import httpx
import pytest

from asktree.answering.answerer import Answerer
from asktree.answering.futures import failed, few_at_a_time
from asktree.answering.windowing import Windowing
from asktree.bench.samples import log_text
from asktree.cli import decide, main
from asktree.engine import memory
from asktree.errors import PastContext, Stopped, TooManyTokens
from asktree.planner.windows import WINDOW_BYTES
from asktree.settings import MOST_READ_IN_WINDOWS
from asktree.wire.schema import make_request
from tests.helpers import NOUL, asktree, assert_one_message, body, choice, gains_for, score, wait_until

FILLER = "The meeting went on as planned, and the minutes were agreed. "


class Reader(Answerer):
    """Knows whether the state holds the question's last word. With `usual` at 0.9, that word makes it say no."""

    fingerprint = ""

    def __init__(self, usual=0.1):
        self.usual = usual
        self.states = []

    def submit(self, request):
        text = json.dumps(request.state, ensure_ascii=False)
        if len(text) > 3 * WINDOW_BYTES:
            return failed(PastContext("too long", ("state",)))
        words = {name: asked.instructions.split()[-1].strip("?") for name, asked in request.questions.items()}
        if request.search:
            answers = {name: gains_for(word, request.search.passages) for name, word in words.items()}
        else:
            self.states.append(request.state)
            answers = {name: {"type": "noul", "noul": abs((word in text) - self.usual)} for name, word in words.items()}
        future = Future()
        future.set_result({"model": "reader", "answers": answers, "usage": {"input_tokens": 1}})
        return future


def by_passages(state, question, reader=None):
    reader = reader or Reader()
    request = make_request(state, {"q": NOUL | {"instructions": question}})._replace(by_passages=True)
    return Windowing(reader, reader, ctx=32_768).answer(request)["answers"]["q"]


@pytest.mark.parametrize("usual", [0.1, 0.9])
@pytest.mark.parametrize("place", [0, 1000, 2000])
@pytest.mark.parametrize(("filler", "fact"), [(FILLER, "We call our lawyer. "), ("会議は予定どおり進んだ", "lawyer")])
def test_the_deciding_passage_comes_first_whichever_answer_it_gives(filler, fact, place, usual):
    state = filler * place + fact + filler * (2000 - place)
    answer = by_passages(state, "As the meeting went on as planned, was there a lawyer?", Reader(usual))
    first = answer["x_evidence"][0]
    assert (answer["noul"], answer["x_passages"]) == (pytest.approx(1 - usual), True)
    assert "lawyer" in first["text"] == state[first["start"] : first["end"]]


def test_the_model_reads_all_of_it_once_and_answers_from_the_listed_passages_alone():
    words = [f"w{number}x" for number in range(20_000)]
    reader = Reader()
    answer = by_passages(" ".join(words), "Is there a lawyer?", reader)
    assert {word for state in reader.states for word in state.split()} >= set(words)
    assert sum(map(len, reader.states)) < 1.1 * len(" ".join(words))
    listed = {word for passage in answer["x_evidence"] for word in passage["text"].split()}
    assert listed == set(reader.states[-1].split()) - {"[…]"}


def test_in_json_a_short_item_stays_whole_and_every_part_has_the_named_values():
    mails = [{"from": f"sender {number}", "body": "lawyer" if number == 700 else FILLER} for number in range(900)]
    reader = Reader()
    answer = by_passages({"query": "who?", "mails": mails}, "For `query` and `mails[901]`: a lawyer?", reader)
    assert (answer["x_evidence"][0]["path"], answer["x_missing_paths"]) == ("mails[700]", ["mails[901]"])
    assert json.loads(reader.states[-1]["mails[700]"]) == mails[700]
    assert all(state["query"] == "who?" for state in reader.states)


def test_a_blank_state_past_the_context_is_answered_from_no_passages():
    assert by_passages(" " * 50_000, "Is there a lawyer?")["x_evidence"] == []


@pytest.mark.parametrize(
    ("state", "question"),
    [
        ("a" * (MOST_READ_IN_WINDOWS + 1), "What?"),
        ("a" * (MOST_READ_IN_WINDOWS // 4), "What? " * 3000),
        ({"k" * 100_000: [1] * 100_000}, "What?"),
        ({"text": "a" * 1_500_000, "note": "b" * 2000}, "What of `note`?"),
    ],
    ids=["the state", "the questions", "the paths", "the named values"],
)
def test_past_its_own_limit_nothing_is_read(state, question):
    reader = Reader()
    with pytest.raises(TooManyTokens, match="2,000,000 for x_passages"):
        by_passages(state, question, reader)
    assert reader.states == []


def test_few_at_a_time_keeps_the_order_and_the_bound_and_stops_when_cancelled():
    started = []
    together = few_at_a_time(lambda _: started.append(Future()) or started[-1], range(9), 2)
    started[1].set_result("second")
    assert len(started) == 3
    together.cancel()
    assert [future.cancelled() for future in started] == [True, False, True]
    with ThreadPoolExecutor(4) as pool:
        assert few_at_a_time(lambda n: pool.submit(abs, -n), range(5000), 3).result() == list(range(5000))
    assert few_at_a_time(lambda n: n, range(5000), 3).result() == list(range(5000))
    assert isinstance(few_at_a_time(lambda _: failed(Stopped()), range(5000), 3).exception(), Stopped)


def test_over_http_the_refusal_names_the_way_on_and_that_way_repeats(start_server):
    questions = {"a": NOUL, "b": choice(["x", "y", "z"]), "c": score(["low", "high"])}
    sent = body(log_text(150), **questions, d=choice(["x", "y"]) | {"type": "set"})
    with start_server("--ctx=900", "--max-wait=600") as server:
        with httpx.Client(base_url=server.url, timeout=300, trust_env=False) as http:
            refused, short = http.post("/v1/systemone", json=sent), http.post("/v1/systemone", json=body()).json()
            together = http.post("/v1/systemone", json=sent | {"x_passages": True}).json()["answers"]
            alone = body(sent["state"], b=choice(["z", "y", "x"])) | {"x_passages": True}
            assert http.post("/v1/systemone", json=alone).json()["answers"]["b"] == together["b"]
            assert http.post("/v1/systemone", json=body() | {"x_passages": True}).json() == short
        assert "context: 900 tokens" in server.log.read_text()
    assert refused.status_code == 422 and "x_passages" in refused.text
    assert all(answer["x_passages"] and answer["x_evidence"] for answer in together.values())


def test_a_question_that_fits_is_answered_whole_beside_one_that_does_not(make_assembly):
    state = log_text(100)
    whole = make_assembly().answerer.answer(make_request(state, {"short": NOUL}))
    questions = {"short": NOUL, "long": NOUL | {"instructions": "Was anyone hurt? " * 10}}
    answerer = make_assembly(ctx=whole["usage"]["input_tokens"], passages=True).answerer
    answers = answerer.answer(make_request(state, questions))["answers"]
    assert answers["short"] == whole["answers"]["short"]
    assert answers["long"]["x_passages"]


def test_a_file_past_the_context_needs_the_flag(tiny, tmp_path):
    (tmp_path / "log.txt").write_text(log_text(150))
    (tmp_path / "q.json").write_text(json.dumps({"hurt": NOUL}))
    command = ["decide", tmp_path / "log.txt", "--questions", tmp_path / "q.json", f"--model={tiny}", "--ctx=900"]
    assert_one_message(asktree(*command), "limit of 900", "--passages")
    assert json.loads(asktree(*command, "--passages").stdout)["answers"]["hurt"]["x_passages"]
    (tmp_path / "rows.csv").write_text(f"text\nA short text.\n{log_text(150)}\n")
    rows = csv.DictReader(io.StringIO(asktree("batch", tmp_path / "rows.csv", *command[2:], "--passages").stdout))
    assert [(bool(row["hurt"]), bool(row["hurt_evidence"])) for row in rows] == [(True, False), (True, True)]


def test_decide_shows_how_far_it_is(tiny, tmp_path, monkeypatch):
    (path := tmp_path / "request.json").write_text(json.dumps(body(log_text(200))))
    monkeypatch.setattr(decide, "_QUICK", 0)
    monkeypatch.setattr(decide, "_EVERY", 0.001)
    with mock.patch("asktree.models.store.meter.Meter") as meter:
        assert main(["decide", str(path), f"--model={tiny}", "--threads=1", "--batch-tokens=64"]) == 0
    steps = [call.args[0] for call in meter.return_value.advance.call_args_list]
    assert len(steps) > 1 and 0 < sum(steps) <= meter.call_args.args[1]


@pytest.mark.parametrize(("held", "ctx"), [(0, 8192), (13_000, 12_288), (10**6, None)])
def test_the_default_context_is_what_the_memory_holds(make_engine, held, ctx):
    with mock.patch("asktree.engine.model.tokens_held", return_value=held):
        model = make_engine().model
    most = model.folder.architecture.max_position_embeddings - max(map(len, model.prompter.starts))
    assert model.limits.ctx == (ctx or most)


def test_a_second_model_and_less_memory_each_shorten_it(engine, monkeypatch):
    def held(gigabytes, models):
        monkeypatch.setattr(memory, "usable_memory", lambda: gigabytes << 30)
        return memory.tokens_held([engine.model.selection] * models)

    assert held(8, 1) > held(8, 2) > held(1, 1) == 0 and held(8, 1) > held(4, 1)


def test_an_abandoned_state_longer_than_the_cache_goes_on_from_where_it_was(make_assembly, monkeypatch):
    monkeypatch.setattr("asktree.engine.model.cache_tokens", lambda *_: 400)
    assembly = make_assembly(batch_tokens=64)
    answerer, stats = assembly.answerer, assembly.stats
    request = make_request(log_text(200), {"q": NOUL})
    first = Future()
    assembly.dispatcher.on_call = lambda call: call.cached > 1000 and first.result().cancel()
    first.set_result(answerer.submit(request))
    wait_until(lambda: first.result().cancelled() and not assembly.dispatcher.scheduler.jobs)
    assembly.dispatcher.on_call = lambda call: None
    answerer.answer(make_request("A short text.", {"q": NOUL}))
    tokens = answerer.answer(request)["usage"]["input_tokens"]
    assert tokens <= stats.tokens_computed < tokens + 150

    cache = assembly.first.model.workspace.cache
    fullest = []
    assembly.dispatcher.on_call = lambda call: fullest.append(cache.tokens)
    answerer.answer(make_request(log_text(200, 7), {"q": NOUL}))
    assert max(fullest) < 1.3 * tokens  # the first state makes way as the second is read
