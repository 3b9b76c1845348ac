"""OpenVINO's GPU plugin with the tiny model. Run this file on a GPU, or through scripts/soft-gpu/run."""

import numpy as np
import pytest

from asktree.bench.samples import MIXED, STATE, log_text, yes_no_questions
from asktree.checks.oracle import max_difference
from asktree.checks.packed import random_profile
from asktree.models.errors import InferenceError, ModelError
from asktree.models.runtime import network
from asktree.models.store.places import kernels_path
from asktree.wire.schema import make_request
from tests.helpers import NOUL, broken_call
from tests.service.test_gaze import gains, search

TOLERANCES = {"exact": 1e-5, "fast": 0.05}  # int8 rounds otherwise on each device


@pytest.fixture(scope="module", params=TOLERANCES)
def pair(request, make_engine):
    profiles = (random_profile(make_engine(precision=request.param)),)
    return [make_engine(device=device, profiles=profiles) for device in ("GPU", "CPU")]


def assert_same(pair, *requests):
    on_gpu, on_cpu = (list(engine.answer_many(requests)) for engine in pair)
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert max_difference(ours["answers"], theirs["answers"]) <= TOLERANCES[pair[0].model.selection.spec.precision]


def test_it_gives_the_cpus_answers_and_keeps_the_cache_on_the_device(pair):
    gpu = pair[0]
    assert gpu.model.network.device.startswith("GPU")
    assert_same(pair, make_request(log_text(30), MIXED))
    hits = gpu.stats.cache_hits
    assert_same(pair, make_request(log_text(32), MIXED))
    assert gpu.stats.cache_hits == hits + 1
    assert not gpu.model.network.pool.data[:, :, 20:].any()  # the CPU used a few slots, for the start-up check


def test_a_call_can_stop_early_and_a_deeper_one_follow(pair):
    depths = []
    pair[0].dispatcher.on_call = lambda call: depths.append(call.layers)
    assert_same(pair, make_request("The lift is stuck.", yes_no_questions(1)))
    assert_same(pair, make_request("The lift is stuck.", {"q": NOUL}))
    assert depths == [4, 6]


def test_it_looks_where_the_cpu_does(pair):
    on_gpu, on_cpu = (gains(engine, search(log_text(30)))["short"] for engine in pair)
    assert np.abs(on_gpu - on_cpu).max() < 0.3 * np.abs(on_cpu).max()


def test_requests_share_a_call(pair):
    shared = pair[0].stats.shared_calls
    assert_same(pair, *(make_request(f"Flat {number}", {"q": NOUL}) for number in range(4)))
    assert pair[0].stats.shared_calls > shared


def test_after_a_failed_call_the_next_request_works(pair):
    request = make_request(STATE, {"q": NOUL})
    with broken_call(), pytest.raises(InferenceError, match="OpenVINO failed"):
        pair[0].answer(request)
    assert_same(pair, request)
    pair[0].model.workspace.cache.check_integrity()


def test_compiled_kernels_are_kept_on_disk(pair):
    assert list(kernels_path().glob("gpu-*/*.cl_cache"))


@pytest.mark.parametrize(("noise", "cause"), [(0.01, "differ from the CPU's"), (np.nan, "NaN")])
def test_a_gpu_that_computes_wrongly_is_refused_and_auto_takes_the_cpu(make_engine, monkeypatch, caplog, noise, cause):
    sound = network.Network._hidden
    monkeypatch.setattr(
        network.Network, "_hidden", lambda own, *rest: sound(own, *rest) + (0 if own.device == "CPU" else noise)
    )
    with pytest.raises(ModelError, match=f"{cause}.*--device CPU"):
        make_engine(device="GPU")
    fallen_back = make_engine(device="AUTO")
    assert (fallen_back.model.network.device, cause in caplog.text) == ("CPU", True)
    fallen_back.model.workspace.cache.check_integrity()
