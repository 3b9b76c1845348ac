"""Running one call: a prefix tree in, hidden states out, and its keys and values into the pool."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from asktree.models.architecture import Floats
from asktree.models.errors import InferenceError
from asktree.models.graph.decoder import gaze_depths, groups
from asktree.models.graph.rope import Rope
from asktree.models.machine import return_freed_memory
from asktree.models.runtime.compiled import Compiled, brief
from asktree.models.runtime.inputs import attention_inputs, call_width, padded
from asktree.tree import Ints, Tree

_NOT_FINITE = "the model returned NaN or infinity for this input."


class Network:
    """Runs one call at a time on a compiled model."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.pool, self.device = compiled, compiled.pool, compiled.device
        self._folder, self._layers, self._arch = compiled.folder, compiled.layers, compiled.folder.architecture
        self.stops = [group.stop for group in groups(self._arch)]  # the depths that a call can have
        self.seconds = 0.0  # in OpenVINO, over all calls
        self._embeddings = self._folder.weight("embed_tokens")
        self._head = self._embeddings if self._arch.tie_word_embeddings else self._folder.weight("lm_head")
        self._rope = Rope(self._arch)
        self._most_keys = 0  # of one call. The plugin's buffers grow with that
        self._open_requests()

    def run(self, tree: Tree, rows: Sequence[int], slots: Ints | None = None, depth: int | None = None) -> Floats:
        """Returns the hidden state of each node in `rows` after `depth` layers, at unit size: [rows, hidden].

        At full depth, the default, they are ready for `logits`. Each node's keys, values and tapped states go into
        its place in `slots`, if given. Raises InferenceError, with the pool unchanged, when the call fails or is
        not finite.
        """
        depth = self.stops[-1] if depth is None else depth
        if depth not in self.stops:
            raise ValueError(f"the graph stops after {self.stops} layers, not {depth}")
        _check_range("token id", tree.tokens, self._arch.vocab_size)
        _check_range("position", tree.positions, self._arch.max_position_embeddings)
        _check_range("slot", tree.past, self.pool.capacity + 1)
        _check_range("row", np.array(rows, np.int64), len(tree))
        self._infer(tree, rows, depth)
        hidden = self._hidden(depth, slice(len(rows)) if depth == self.stops[-1] else list(rows))
        taps = {stop: self._hidden(stop, slice(len(tree))) for stop in self.pool.taps if stop <= depth}
        new = np.stack([self._output(f"new.{index}") for index in range(self.pool.per_layer * depth)])
        # One NaN in the pool would spread to every later call that has it among its keys, masked or not.
        if not all(np.isfinite(array).all() for array in (hidden, *taps.values(), new)):
            raise InferenceError(_NOT_FINITE)
        if slots is not None:
            self._store(new, slots)
            for stop, states in taps.items():
                self.pool.taps[stop][slots] = states
        return hidden

    def warm_up(self, longest: int) -> None:
        """Has the plugin repack the weights now, and compile its kernels for calls of up to `longest` tokens.

        At `exact` it keeps one packing for short calls and one for long ones. The second goes half the depth first,
        so that the mapped originals are never all resident beside both. A model that stops most tokens early is large,
        and goes in two steps for the same reason.
        """
        stops = self.stops
        packings = [(16, stops[-1]), (96, stops[len(stops) // 2]), (96, stops[-1])]
        packings = packings if self.pool.precision.packed_copies > 1 else packings[:1]
        packings = [(16, self._arch.full_layers), *packings] if self._arch.full_layers else packings
        widths = sorted({call_width(length) for length in range(1, longest + 1)})
        for length, depth in packings + [(width, stops[0]) for width in widths]:  # layers share their kernels
            length = min(length, self._arch.max_position_embeddings)
            self._infer(Tree.chain(np.zeros(length, np.int64)), range(length), depth)
            self.compiled.release_pages()

    def node_seconds(self) -> dict[str, float]:
        """By each node's name: its mean over the calls so far. The model must have been compiled as `timed`."""
        nodes = (node for request, _, _ in self._stages for node in request.profiling_info)
        return {node.node_name: node.real_time.total_seconds() for node in nodes}

    def stream(self, depth: int, tokens: int) -> Floats:
        """The latest call's hidden states at a depth that it passed, at their own size. Training goes on from these."""
        return self._layers.decode(self._rows(depth)[:tokens])

    def attention(self, tree: Tree, rows: Sequence[int], slots: Ints, wanted: Sequence[int]) -> NDArray[np.float64]:
        """[wanted, past + nodes]: where some of the latest call's `rows` looked, as a mean over layers and heads.

        The graph's own weights never leave its fused kernel. These are in f64, so that the call's shape moves no digit
        that matters.
        """
        arch, depths = self._arch, gaze_depths(self._arch)
        nodes = np.array(rows)[list(wanted)]
        hidden = ~tree.mask()[nodes]
        total = np.zeros(hidden.shape)
        weights = np.empty_like(total)  # worked on in place, as it takes 40 MB on a long state
        for depth in depths:
            queries = (
                self._output(f"queries.{depth}").swapaxes(0, 1).reshape(arch.num_attention_heads, -1, arch.head_dim)
            )
            queries = queries[:, wanted if depth == self.stops[-1] else nodes].astype(np.float64)
            cached = self.compiled.resident.read(self.pool.per_layer * (depth - 1), np.append(tree.past, slots))
            for sharing, own in zip(np.split(queries, len(cached)), cached, strict=True):
                keys = self._layers.unpack_keys(f"layers.{depth - 1}", own).astype(np.float64)
                for head in sharing:
                    np.matmul(head, keys.T, out=weights)
                    weights[hidden] = -np.inf
                    weights -= weights.max(axis=1, keepdims=True)
                    np.exp(weights, out=weights)
                    weights /= weights.sum(axis=1, keepdims=True)
                    total += weights
        return total / (len(depths) * arch.num_attention_heads)

    def logits(self, hidden: Floats, tokens: Sequence[int]) -> NDArray[np.float64]:
        """The output head, for one row and only the tokens that are read."""
        ids = np.array(tokens, np.int64)
        _check_range("token id", ids, self._arch.vocab_size)
        normed = hidden * self._folder.weight("norm")
        # einsum, as a matrix product would wake the BLAS library's threads.
        logits: NDArray[np.float64] = np.einsum("th,h->t", self._head[ids], normed, dtype=np.float64)
        return logits / self._arch.logits_scaling

    def _infer(self, tree: Tree, rows: Sequence[int], depth: int) -> None:
        arch = self._arch
        inputs, blocks = attention_inputs(tree, rows, self.pool)
        width = call_width(len(tree))
        embedded = self._embeddings[tree.tokens].astype(np.float32) * np.float32(arch.embedding_multiplier)
        if not np.isfinite(embedded).all():  # rounding to int8 would hide it
            raise InferenceError(_NOT_FINITE)
        inputs["embedded"] = padded(self._layers.encode(embedded), width).reshape(blocks, -1, arch.hidden_size)
        for name, table in zip(("cos", "sin"), self._rope.tables(padded(tree.positions, width)), strict=True):
            inputs[name] = table.reshape(blocks, 1, -1, arch.head_dim)
        inputs["depth"] = np.array([depth], np.int32)
        began = time.perf_counter()
        try:
            for request, names, stop in self._stages:
                for name in names & inputs.keys():
                    request.set_tensor(name, ov.Tensor(inputs[name], shared_memory=bool(inputs[name].size)))
                if self.compiled.streams == 1:
                    request.infer(share_outputs=True)
                else:  # only the plugin's own threads each have a stream to themselves
                    request.start_async()
                    request.wait()
                if stop >= depth:
                    break
                inputs["embedded"] = self._output(f"hidden.{stop}")
        except RuntimeError as error:
            self._open_requests()  # one that has failed can go on to give wrong numbers, with no error
            raise InferenceError(f"OpenVINO failed: {brief(error)}") from error
        self.seconds += time.perf_counter() - began
        if (keys := inputs["all.slots"].size) > self._most_keys:
            self._most_keys = keys
            return_freed_memory()

    def _open_requests(self) -> None:
        self._stages: list[tuple[Any, set[str], int]] = []  # a request, its inputs, and the depth where it ends
        self._makers: dict[str, Any] = {}  # each output's request
        for compiled, stop in zip(self.compiled.models, self.stops[-len(self.compiled.models) :], strict=True):
            request, names = compiled.create_infer_request(), {port.any_name for port in compiled.inputs}
            for index, tensor in enumerate(self.compiled.resident.tensors):
                if f"pool.{index}" in names:
                    request.set_tensor(f"pool.{index}", tensor)
            self._stages.append((request, names, stop))
            self._makers |= {name: request for port in compiled.outputs for name in port.names}

    def _output(self, name: str) -> Floats:
        data: Floats = self._makers[name].get_tensor(name).data
        return data

    def _rows(self, depth: int) -> Floats:
        return self._output(f"hidden.{depth}").reshape(-1, self._arch.hidden_size)

    def _hidden(self, depth: int, rows: slice | list[int]) -> Floats:
        stream = self._rows(depth)[rows]
        with np.errstate(all="ignore"):
            square = np.einsum("rh,rh->r", stream, stream)[:, None] / np.float32(stream.shape[1])
            return self._layers.decode(stream / np.sqrt(square + np.float32(self._arch.rms_norm_eps)))

    def _store(self, new: Floats, slots: Ints) -> None:
        """Copies runs of neighbouring slots, which is several times faster than indexing by each."""
        size = new.shape[3]  # of a block
        breaks = (np.diff(slots) != 1) | (np.arange(1, len(slots)) % size == 0)
        for start, end in itertools.pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(slots)]):
            block, row = divmod(start, size)
            self.compiled.resident.write(int(slots[start]), new[:, block, :, row : row + end - start])


def _check_range(what: str, values: Ints, limit: int) -> None:
    if len(values) and not 0 <= values.min() <= values.max() < limit:
        raise InferenceError(f"a {what} is outside 0 to {limit - 1:,}.")
