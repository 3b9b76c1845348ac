"""The graph against `transformers`, on tiny random weights."""

import platform
from dataclasses import replace

import numpy as np
import pytest

from asktree.models.errors import InferenceError
from asktree.models.graph.precisions import EXACT, FAST
from asktree.models.runtime import compiled
from asktree.models.runtime.compiled import Compiled
from asktree.models.runtime.network import Network
from asktree.models.runtime.pool import Pool
from asktree.models.store.conversions import open_model
from asktree.tree import Tree, TreeBuilder
from tests.helpers import broken_call
from tests.tiny import (
    ARCHITECTURES,
    VOCABULARY,
    reference_model,
    reference_output,
    with_full_layers,
    write_checkpoint,
    write_empty_adapter,
)

TOLERANCE = 1e-4  # in logits

STEM = np.random.default_rng(0).integers(VOCABULARY, size=40)
SEQUENCES = [np.append(STEM[:shared], tail) for shared, tail in [(40, [1, 2, 3]), (40, [1, 9]), (20, [7] * 60), (5, 8)]]


class Rig:
    def __init__(self, checkpoint, full_layers=None):
        adapter = full_layers and str(write_empty_adapter(checkpoint / "adapter", asktree_full_layers=full_layers))
        self.folder = folder = open_model(str(checkpoint), adapter)
        self.pool = Pool(folder.architecture, 400, EXACT, taps=[4])
        self.network = Network(Compiled(folder, self.pool, threads=2))
        self.reference = reference_model(checkpoint)
        if full_layers:
            with_full_layers(self.reference, full_layers)
        self.expected = np.stack([reference_output(self.reference, tokens).logits[0, -1] for tokens in SEQUENCES])

    def error(self, tree, rows, network=None):
        logits = [self.network.logits(row, range(VOCABULARY)) for row in (network or self.network).run(tree, rows)]
        return np.abs(logits - self.expected).max()


@pytest.fixture(scope="module", params=[*((name, None) for name in ARCHITECTURES), ("smollm3", 4)], ids=str)
def rig(request, tmp_path_factory):
    name, full_layers = request.param
    return Rig(write_checkpoint(tmp_path_factory.mktemp("checkpoint"), name, shard_size="200KB"), full_layers)


def packed(slots=()):
    builder, slots = TreeBuilder(), np.array(slots, np.int64)
    pasts = [slots[:shared] for shared in (40, 40, 20, 5)]
    rows = [builder.add(tokens[len(past) :], past)[-1] for tokens, past in zip(SEQUENCES, pasts, strict=True)]
    return builder.build(), rows


def test_a_tree_gives_each_sequence_its_own_logits(rig):
    assert rig.error(*packed()) < TOLERANCE


def test_each_sequence_alone_gives_them_too(rig):
    for tokens, expected in zip(SEQUENCES, rig.expected, strict=True):
        (hidden,) = rig.network.run(Tree.chain(tokens), [len(tokens) - 1])
        assert np.abs(rig.network.logits(hidden, range(VOCABULARY)) - expected).max() < TOLERANCE


def open_fast(rig, threads=2):
    return Network(Compiled(rig.folder, Pool(rig.folder.architecture, 3000, FAST), threads))


@pytest.mark.parametrize("convolve", [False, True])
def test_fast_is_near_and_runs_int8_kernels(rig, monkeypatch, convolve):
    cpu = compiled._probe_cpu()._replace(multiplies_int8=not convolve)
    monkeypatch.setattr(compiled, "_probe_cpu", lambda: cpu)
    fast = open_fast(rig)
    assert TOLERANCE < rig.error(*packed(), fast) < 0.15 * np.abs(rig.expected).max()
    if platform.machine() in ("x86_64", "AMD64"):
        assert sum("I8" in kernel.upper() for kernel in fast.compiled.kernels()) == 6 * 7


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="promised only where it is the default")
def test_fast_gives_the_same_bits_whatever_the_neighbours_cache_and_threads(rig):
    rng, fast, single = np.random.default_rng(0), open_fast(rig), open_fast(rig, threads=1)
    stem, slots = rng.integers(VOCABULARY, size=1300), rng.permutation(fast.pool.take(1300))
    for start in range(0, 1300, 325):
        builder = TreeBuilder()
        builder.add(stem[start : start + 325], slots[:start])
        fast.run(builder.build(), [], slots[start : start + 325])
    builder, shared = TreeBuilder(), [0, 7, 7, 500, 1021, 1300, 1300]
    sequences = [np.append(stem[:own], rng.integers(VOCABULARY, size=rng.integers(1, 40))) for own in shared]
    cached = [max(0, own - rng.integers(9)) for own in shared]
    rows = [builder.add(tokens[own:], slots[:own])[-1] for tokens, own in zip(sequences, cached, strict=True)]
    for tokens, found in zip(sequences, fast.run(builder.build(), rows), strict=True):
        assert np.array_equal(found, single.run(Tree.chain(tokens), [len(tokens) - 1])[0])


def test_cached_keys_and_values_give_the_same_logits(rig):
    slots = np.random.default_rng(1).permutation(rig.pool.take(30))
    rig.network.run(Tree.chain(STEM[:30]), [], slots)
    assert rig.error(*packed(slots)) < TOLERANCE


def test_the_comparison_catches_a_broken_mask(rig, monkeypatch):
    monkeypatch.setattr(Tree, "mask", lambda tree: np.tri(len(tree), dtype=bool))
    assert rig.error(*packed()) > 100 * TOLERANCE


def test_the_comparison_catches_broken_positions(rig):
    tree, rows = packed()
    assert rig.error(replace(tree, positions=np.arange(len(tree))), rows) > 100 * TOLERANCE


def test_a_shallow_call_gives_that_layers_state_and_computes_no_more(rig):
    slots = rig.pool.take(len(STEM))
    hidden = rig.network.run(Tree.chain(STEM), [3, 39], slots, depth=4)
    expected = reference_output(rig.reference, STEM).hidden_states[4][0].numpy()
    expected = expected / np.sqrt((expected**2).mean(axis=1, keepdims=True))
    assert np.abs(hidden - expected[[3, 39]]).max() < 1e-3
    assert np.abs(rig.pool.tapped(slots, range(5, 9), [4]) - [expected[5:9].mean(axis=0), expected[-1]]).max() < 1e-3
    assert rig.network._output("new.8").size == 0
    assert rig.pool.data[:8, :, slots].all()
    assert not rig.pool.data[8:, :, slots].any()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="kernels for 16-bit weights are x86's")
def test_the_compiled_graph_multiplies_f32_by_16_bit_weights(rig):
    nodes = rig.network.compiled.models[0].get_runtime_model().get_ordered_ops()
    linear = [node for node in nodes if node.get_rt_info()["layerType"].astype(str) == "FullyConnected"]
    types = [tuple(node.input(port).get_element_type().get_type_name() for port in (0, 1)) for node in linear]
    assert types == [("f32", "f16")] * 6 * 7


@pytest.mark.parametrize("token", [-1, VOCABULARY, 2**32 + 1])
def test_a_token_outside_the_vocabulary_never_reaches_the_graph(rig, token):
    with pytest.raises(InferenceError, match="token id"):
        rig.network.run(Tree.chain(np.array([1, token])), [1])
    with pytest.raises(InferenceError, match="token id"):
        rig.network.logits(np.zeros(64, np.float32), [token])


def test_after_a_failed_call_the_next_one_is_right(rig):
    with broken_call(), pytest.raises(InferenceError, match="OpenVINO failed"):
        rig.network.run(*packed())
    assert rig.error(*packed()) < TOLERANCE
