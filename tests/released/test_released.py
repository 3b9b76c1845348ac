"""Programs written against a release keep working, and what it stored opens. record.py made the samples."""

import json
import shutil
from pathlib import Path

import pytest

import asktree as api
from asktree.checks import parity
from asktree.checks.live import live_server
from asktree.checks.oracle import max_difference
from tests.helpers import asktree
from tests.released.surface import command_facts, http_facts, python_facts

TABLE = ["rows.csv", "--questions=questions.json", "--model=model", "--threads=1"]


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def sample(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / request.param)


def test_every_name_flag_route_status_and_header_is_still_there(sample):
    found = {*python_facts(), *command_facts(), *http_facts(sample / "model")}
    assert set((sample / "surface.txt").read_text().splitlines()) - found == set()


@pytest.mark.parametrize(
    ("run", "flags", "tolerance"),
    [
        ("default", [], 1e-4),  # allows for another CPU's rounding
        ("fast", ["--precision=fast"], 0.1),  # its own bound in that release
        ("profile-exact", ["--profile=profile-exact.json"], 1e-4),
        ("profile-fast", ["--profile=profile-fast.json"], 0.1),
    ],
)
def test_a_half_finished_batch_ends_as_it_would_have(sample, run, flags, tolerance):
    if run == "default" and sample.name != "0.1.0":
        tolerance = 0.1  # it is `fast`, which rounds otherwise on another kind of CPU
    done = (sample / f"{run}.jsonl.progress").read_text().count("\n") - 1
    assert 0 < done < 45
    result = asktree("batch", *TABLE, "--probabilities", *flags, f"--output={run}.jsonl", cwd=sample)
    assert (result.returncode, f"Resuming after {done} of 45" in result.stderr) == (0, True), result.stderr
    found, expected = (
        list(map(json.loads, (sample / f"{run}{end}.jsonl").read_text().splitlines())) for end in ("", ".done")
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours) == list(theirs)
        compared = [key for key in theirs if tolerance < 0.01 or "_p_" in key]  # a near tie may go either way
        assert [ours[key] for key in compared] == pytest.approx([theirs[key] for key in compared], abs=tolerance)


def test_eval_still_gives_every_figure(sample):
    def within(ours, theirs):
        if isinstance(theirs, dict):
            return all(within(ours[key], theirs[key]) for key in theirs.keys() - {"seconds_per_row"})
        if isinstance(theirs, list):
            return all(within(*pair) for pair in zip(ours, theirs, strict=True))
        return ours == pytest.approx(theirs, abs=1e-4)

    found = json.loads(asktree("eval", *TABLE, "--precision=exact", "--json", cwd=sample).stdout)
    assert within(found, json.loads((sample / "eval.json").read_text()))


def test_a_parity_recording_still_matches(sample):
    with live_server("--model", str(sample / "model"), "--precision=exact", "--threads=1", "--max-wait=600") as server:
        assert parity.main(["--target", server.url, "--ref-file", str(sample / "parity.json")]) == 0


@pytest.mark.real_model
@pytest.mark.parametrize("sample", ["0.1.0"], indirect=True)
def test_a_profile_of_the_default_model_selects_it_whatever_the_default_is_now(sample, tiny, monkeypatch):
    monkeypatch.setattr("asktree.profiles.selection.DEFAULT_MODEL", str(tiny))
    assert api.load(threads=1).name == "tiny"
    decider = api.load(profile=sample / "default-model-profile.json")
    first, second = cases = json.loads((sample / "default-model-answers.json").read_text())
    assert max_difference(first["answers"], second["answers"]) > 0.9
    for case in cases:
        found = decider.decide(case["state"], case["questions"])["answers"]
        assert max_difference(found, case["answers"]) <= 1e-4
        assert [list(answer) for answer in found.values()] == [list(answer) for answer in case["answers"].values()]
