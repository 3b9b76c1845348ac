"""Choosing a device. The CPU stands in for a GPU, whose results can be spoiled."""

import numpy as np
import pytest

from asktree.checks.oracle import max_difference
from asktree.models import devices, network
from asktree.models.errors import InferenceError, ModelError
from asktree.samples import MIXED, STATE, log_text
from asktree.schema import make_request


@pytest.fixture
def gpu(monkeypatch):
    class Substitute:
        compiles, noise = True, 0.0

    compile_graph, hidden = network.compile_graph, network.Network._hidden

    def compile_here(graph, device, threads):
        if device != "CPU" and not Substitute.compiles:
            raise RuntimeError("out of resources")
        return compile_graph(graph, "CPU", threads)

    def spoiled(self, *arguments):
        return hidden(self, *arguments) + np.float32(Substitute.noise if self.device != "CPU" else 0)

    monkeypatch.setattr(devices, "find_gpus", lambda: ["GPU.0"])
    monkeypatch.setattr(network, "compile_graph", compile_here)
    monkeypatch.setattr(network.Network, "_hidden", spoiled)
    return Substitute


@pytest.mark.parametrize("device", ["GPU", "AUTO"])
def test_a_gpu_that_agrees_is_used_and_each_output_is_checked(gpu, make_engine, engine, device):
    on_gpu = make_engine(device=device)
    assert on_gpu.runner.network.device == "GPU.0"
    for state in (STATE, STATE, log_text(90)):
        request = make_request(state, MIXED)
        assert max_difference(on_gpu.answer(request)["answers"], engine.answer(request)["answers"]) <= 1e-5
    gpu.noise = np.inf
    with pytest.raises(InferenceError, match="NaN or infinity"):
        on_gpu.answer(request)
    on_gpu.runner.cache.check_integrity()


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [("noise", 0.01, "differ from the CPU's"), ("noise", np.nan, "NaN"), ("compiles", False, "out of resources")],
)
def test_a_bad_gpu_is_refused_and_auto_falls_back_saying_why(gpu, make_engine, caplog, fault, value, cause):
    setattr(gpu, fault, value)
    with pytest.raises(ModelError, match=f"{cause}.*--device CPU"):
        make_engine(device="GPU")
    fallen_back = make_engine(device="AUTO")
    assert fallen_back.runner.network.device == "CPU"
    assert cause in caplog.text
    fallen_back.runner.cache.check_integrity()


def test_without_a_gpu(make_engine, monkeypatch, caplog):
    monkeypatch.setattr(devices, "find_gpus", list)
    with pytest.raises(ModelError, match="finds no GPU"):
        make_engine(device="GPU")
    assert make_engine(device="AUTO").runner.network.device == "CPU"
    assert "finds no GPU" in caplog.text
