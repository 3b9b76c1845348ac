"""A converted model → an OpenVINO graph that reads one prefix tree.

A call's tokens come in B blocks of T, and each block attends to K keys of its own. R rows are read. Inputs:
    embedded [B, T, hidden]    cos, sin [B, 1, T, head_dim]    rows [1, R]    depth [1], the number of layers to run
    pool.N [kv_heads, slots, width]: the layers' keys and values for every slot, in the form of `cached_form`
    all.*, and read.* for the layers from `reading_from` on, whose one block is the rows: the fields of `Keys`
Outputs:
    hidden.D [B, T, hidden] for each depth D at which the graph can stop, or [1, R, hidden] at full depth
    new.N [B, kv_heads, T, width]: what the call adds to pool.N
    queries.D [B, heads, T or R, head_dim]: those of the last layer before each of `gaze_depths`

The CPU plugin has a buffer for each tensor that is alive at one time, and each grows to the largest that it ever holds:
a layer's keys. So no layer's result waits in the graph to be joined to those of later ones.

Groups of layers past `depth` are given no blocks, and the CPU plugin skips operations on empty tensors. The GPU plugin
refuses them, so there each group is a graph of its own, whose `embedded` is the `hidden` of the one before.
"""

import itertools
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import openvino as ov
import openvino.opset14 as op
from openvino.op.util import Variable, VariableInfo

from asktree.models.architecture import Architecture, Floats
from asktree.models.folder import ModelFolder
from asktree.models.graph.nodes import Node, first, ints, reshape, rms_norm, scalar, take

_GROUP = 4  # layers
_END = 2**31 - 1  # a slice's open end
_ALL = 2**24  # more than any input's length, yet exact in f32, through which the CPU plugin passes a Select

T = TypeVar("T")


class Keys(NamedTuple, Generic[T]):
    """What each block attends to. Query heads that share a key head form one batch item."""

    slots: T  # [B × kv_heads, 1, K]: rows of the pool; blank for a new token
    places: T  # [N, 3]: where new tokens go among those
    sources: T  # [N]: their rows of the layer's own keys, [B × kv_heads × T, width]
    mask: T  # [B × kv_heads or 1, 1, T, K], added to the scores


class _Stream(NamedTuple):
    hidden: Node
    angles: tuple[Node, Node]  # of its tokens' positions


class Layers(Protocol):
    """One precision's linear layers and attention. They keep the stream in a basis and a layout of their own."""

    block_axis: int  # of the stream

    def encode(self, hidden: Floats) -> Floats:
        """Hidden states → the stream's basis."""

    def decode(self, hidden: Floats) -> Floats: ...

    def enter(self, x: Node) -> Node:
        """[B, T, hidden] → the stream's layout."""

    def leave(self, x: Node) -> Node: ...

    def pick(self, x: Node, rows: Node) -> Node:
        """Some of the stream's tokens, as one block."""

    def project(self, layer: str, x: Node, asking: Node) -> tuple[Node, Node, Node]:
        """Queries, keys and values, each [B, T, heads × head_dim]. The queries are those of the stream `asking`."""

    def pack(self, layer: str, keys: Node, values: Node) -> list[Node]:
        """[B, kv_heads, T, head_dim] → what the pool holds of them."""

    def attend(self, layer: str, queries: Node, cached: Sequence[Node], mask: Node) -> Node:
        """Queries and the result are [B × kv_heads, a key head's queries, T, head_dim]."""

    def unpack_keys(self, layer: str, cached: Floats) -> Floats:
        """From rows of a layer's first pool tensor. Their product with a query is its score."""

    def finish(self, layer: str, x: Node, attended: Node) -> Node:
        """Adds attention's output and the MLP to the stream."""


def groups(arch: Architecture) -> list[range]:
    """The graph can stop after each of these runs of layers."""
    layers = arch.num_hidden_layers
    starts = [*range(0, arch.full_layers, _GROUP), arch.full_layers] if arch.full_layers else range(0, layers, _GROUP)
    return [range(*ends) for ends in itertools.pairwise([*starts, layers])]


def tap_depths(arch: Architecture) -> tuple[int, ...]:
    """The depths at which every token's hidden state can be read. The last group runs only on some."""
    return tuple(group.stop for group in groups(arch)[:-1])


def gaze_depths(arch: Architecture) -> tuple[int, ...]:
    """Those where attention is read. In the lower layers it follows places and spelling more than meaning."""
    depths = tap_depths(arch)
    return depths[len(depths) // 2 :] or (arch.num_hidden_layers,)


def build_graph(folder: ModelFolder, layers: Layers, span: Sequence[range]) -> Node:
    """Of the groups in `span`. It has only the inputs that those read."""
    return _Decoder(folder, layers).build(span)


class _Decoder:
    def __init__(self, folder: ModelFolder, layers: Layers) -> None:
        self._folder, self._arch, self._layers = folder, folder.architecture, layers
        self._parameters: list[Node] = []

    def build(self, span: Sequence[range]) -> Node:
        arch, layers = self._arch, self._layers
        x = layers.enter(self._input("embedded", [-1, -1, arch.hidden_size]))
        depth = self._input("depth", [1], np.int32)
        shared = [
            self._input("cos", [-1, 1, -1, arch.head_dim]),
            self._input("sin", [-1, 1, -1, arch.head_dim]),
            self._input("rows", [-1, -1], np.int32),
            *self._keys("all"),
            *self._keys("read"),
        ]
        results = []
        for group in span:
            inputs = shared
            if group != span[0]:
                count = op.select(op.greater(depth, ints(group.start)), ints(_ALL), ints(0))
                x, inputs = first(x, count, layers.block_axis), [first(node, count, 0) for node in shared]
            angles, rows, seen = (inputs[0], inputs[1]), inputs[2], Keys(*inputs[3:7])
            for index in group:
                if index <= arch.reading_from:
                    memory = _Stream(x, angles)
                if index == arch.reading_from:
                    cos, sin = (op.unsqueeze(take(reshape(own, -1, arch.head_dim), rows, 0), ints(1)) for own in angles)
                    x, angles, seen = layers.pick(x, rows), (cos, sin), Keys(*inputs[7:])
                x, queries, packed = self._layer(index, memory, _Stream(x, angles), seen)
                results += [_output(f"new.{len(packed) * index + number}", new) for number, new in enumerate(packed)]
            results.append(_output(f"hidden.{group.stop}", layers.leave(x)))
            if group.stop in gaze_depths(arch):
                results.append(_output(f"queries.{group.stop}", queries))
        used = [parameter for parameter in self._parameters if parameter.output(0).get_target_inputs()]
        return ov.Model(results, [_language_model_mark()], used, "asktree")

    def _layer(self, index: int, memory: _Stream, asking: _Stream, seen: Keys[Node]) -> tuple[Node, Node, list[Node]]:
        """Later calls need the keys and values of every token in `memory`. The rest is computed for `asking`."""
        arch, name, x = self._arch, f"layers.{index}", asking.hidden
        queries, keys, values = self._layers.project(name, memory.hidden, x)
        rotate = self._rotate if not arch.no_rope_layers or arch.no_rope_layers[index] else lambda x, *_: x
        keys = rotate(self._heads(keys, arch.num_key_value_heads, f"{name}.self_attn.k_norm"), *memory.angles)
        values = self._heads(values, arch.num_key_value_heads)
        queries = rotate(self._heads(queries, arch.num_attention_heads, f"{name}.self_attn.q_norm"), *asking.angles)
        packed = self._layers.pack(name, keys, values)
        cached = [self._seen(len(packed) * index + number, seen, new) for number, new in enumerate(packed)]
        grouped = reshape(queries, -1, arch.num_attention_heads // arch.num_key_value_heads, 0, arch.head_dim)
        attended = self._layers.attend(name, grouped, cached, seen.mask)
        attended = op.transpose(reshape(attended, -1, arch.num_attention_heads, 0, arch.head_dim), ints(0, 2, 1, 3))
        attended = reshape(attended, 0, 0, arch.num_attention_heads * arch.head_dim)
        return self._layers.finish(name, x, attended), queries, packed

    def _seen(self, index: int, seen: Keys[Node], new: Node) -> Node:
        """Each block's keys or values: read from the pool, with the new ones written in between."""
        width = new.get_output_partial_shape(0)[3].get_length()
        pool = self._input(f"pool.{index}", [self._arch.num_key_value_heads, -1, width])
        cached = take(reshape(pool, -1, width), seen.slots, 0)
        return op.scatter_nd_update(cached, seen.places, take(reshape(new, -1, width), seen.sources, 0))

    def _heads(self, x: Node, heads: int, norm: str | None = None) -> Node:
        split = reshape(x, 0, 0, heads, self._arch.head_dim)
        if norm and self._arch.qk_norm:
            split = rms_norm(split, self._folder.weight(norm), self._arch.rms_norm_eps, 4)
        return op.transpose(split, ints(0, 2, 1, 3))  # [B, heads, T, head_dim]

    def _rotate(self, x: Node, cos: Node, sin: Node) -> Node:
        half = ints(self._arch.head_dim // 2)
        upper = op.slice(x, half, ints(_END), ints(1), ints(3))
        turned = op.concat([op.multiply(upper, scalar(-1, 4)), first(x, half, 3)], -1)
        return op.add(op.multiply(x, cos), op.multiply(turned, sin))

    def _keys(self, name: str) -> Keys[Node]:
        return Keys(
            self._input(f"{name}.slots", [-1, 1, -1], np.int32),
            self._input(f"{name}.places", [-1, 3], np.int32),
            self._input(f"{name}.sources", [-1], np.int32),
            self._input(f"{name}.mask", [-1, 1, -1, -1]),
        )

    def _input(self, name: str, shape: list[int], dtype: type = np.float32) -> Node:
        parameter = op.parameter(shape, dtype, name=name)
        self._parameters.append(parameter)
        return parameter


def _language_model_mark() -> Node:
    """A counter that nothing reads.

    The CPU plugin keeps weights in 16 bits only in what it takes for a language model: a graph with attention
    and some state. Otherwise it widens them, which doubles the memory.
    """
    info = VariableInfo()
    info.variable_id, info.data_type, info.data_shape = "mark", ov.Type.f32, ov.PartialShape([1])
    variable = Variable(info)
    return op.assign(op.add(op.read_value(scalar(0, 1), variable), scalar(1, 1)), variable)


def _output(name: str, node: Node) -> Node:
    result = op.result(node)
    result.output(0).get_tensor().set_names({name})
    return result
