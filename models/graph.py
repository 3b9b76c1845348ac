"""A converted model → an OpenVINO graph that reads one prefix tree.

Inputs, for T new tokens behind P cached ones, of which R are read:
    embedded [1, T, hidden]    cos, sin [1, 1, T, head_dim]    mask [1, 1, T, P + T], added to the scores
    past [P], slots of the pool    rows [R]    depth [1], the number of layers to run
    pool.N [kv_heads, slots, head_dim]: layer N // 2's keys (N even) or values, for every slot
Outputs, for each depth D at which the graph can stop:
    hidden.D [1, R, hidden]    new.D [2 × the group's layers, kv_heads, T, head_dim]

Groups of layers past `depth` are given no tokens, and OpenVINO skips operations on empty tensors.
"""

from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset14 as op
from openvino.op.util import Variable, VariableInfo

from asktree.models.architecture import Architecture
from asktree.models.folder import ModelFolder

Node = Any  # OpenVINO's nodes are untyped

_GROUP = 4  # layers
_END = 2**31 - 1  # a slice's open end
_ALL = 2**24  # more than any call's keys, yet exact in f32, through which the CPU plugin passes a Select


def groups(arch: Architecture) -> list[range]:
    """The graph can stop after each of these runs of layers."""
    layers = arch.num_hidden_layers
    return [range(first, min(first + _GROUP, layers)) for first in range(0, layers, _GROUP)]


class _Inputs(NamedTuple):
    cos: Node
    sin: Node
    mask: Node
    past: Node
    rows: Node


def build_graph(folder: ModelFolder) -> Any:
    """The graph shares the folder's mapped weights, so the folder must outlive it."""
    return _Decoder(folder).build()


class _Decoder:
    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        self._arch = folder.architecture
        self._parameters: list[Node] = []

    def build(self) -> Any:
        arch = self._arch
        x = self._input("embedded", [1, -1, arch.hidden_size])
        depth = self._input("depth", [1], np.int32)
        whole = _Inputs(
            self._input("cos", [1, 1, -1, arch.head_dim]),
            self._input("sin", [1, 1, -1, arch.head_dim]),
            self._input("mask", [1, 1, -1, -1]),
            self._input("past", [-1], np.int32),
            self._input("rows", [-1], np.int32),
        )
        results = []
        for group in groups(arch):
            inputs = whole
            if group.start:
                count = op.select(op.greater(depth, _ints(group.start)), _ints(_ALL), _ints(0))
                x = _first(x, count, 1)
                inputs = _Inputs(
                    _first(whole.cos, count, 2),
                    _first(whole.sin, count, 2),
                    _first(_first(whole.mask, count, 2), count, 3),
                    _first(whole.past, count, 0),
                    _first(whole.rows, count, 0),
                )
            new = []
            for layer in group:
                x, keys, values = self._layer(layer, x, inputs)
                new += [keys, values]
            last = group.stop == arch.num_hidden_layers
            hidden = self._norm("norm", x) if last else _take(x, inputs.rows, 1)
            results += [_output(f"hidden.{group.stop}", hidden), _output(f"new.{group.stop}", op.concat(new, 0))]
        return ov.Model(results, [_language_model_mark()], self._parameters, "asktree")

    def _layer(self, index: int, x: Node, inputs: _Inputs) -> tuple[Node, Node, Node]:
        arch, name = self._arch, f"layers.{index}"
        cos, sin, mask, past, rows = inputs
        normed = self._norm(f"{name}.input_layernorm", x)
        keys = self._rotate(self._heads(f"{name}.self_attn.k_proj", normed, arch.num_key_value_heads), cos, sin)
        values = self._heads(f"{name}.self_attn.v_proj", normed, arch.num_key_value_heads)
        if index == arch.num_hidden_layers - 1:
            # Later calls need every token's keys and values, but the rest only for the rows that are read.
            x, normed = _take(x, rows, 1), _take(normed, rows, 1)
            cos, sin, mask = _take(cos, rows, 2), _take(sin, rows, 2), _take(mask, rows, 2)
        queries = self._rotate(self._heads(f"{name}.self_attn.q_proj", normed, arch.num_attention_heads), cos, sin)
        attended = self._attend(
            queries, self._behind(2 * index, past, keys), self._behind(2 * index + 1, past, values), mask
        )
        x = self._residual(x, self._linear(f"{name}.self_attn.o_proj", attended))
        normed = self._norm(f"{name}.post_attention_layernorm", x)
        gate = op.swish(self._linear(f"{name}.mlp.gate_proj", normed))
        gated = op.multiply(gate, self._linear(f"{name}.mlp.up_proj", normed))
        return self._residual(x, self._linear(f"{name}.mlp.down_proj", gated)), keys, values

    def _behind(self, index: int, past: Node, new: Node) -> Node:
        """The past's keys or values, read straight from the pool, then the new ones: [kv_heads, 1, P + T, dim]."""
        pool = self._input(f"pool.{index}", [self._arch.num_key_value_heads, -1, self._arch.head_dim])
        return op.unsqueeze(op.concat([_take(pool, past, 1), op.squeeze(new, _ints(0))], 1), _ints(1))

    def _attend(self, queries: Node, keys: Node, values: Node, mask: Node) -> Node:
        arch = self._arch
        heads, kv_heads = arch.num_attention_heads, arch.num_key_value_heads
        # Query heads that share a key head form one batch item, so keys are broadcast and never repeated.
        grouped = op.reshape(queries, _ints(kv_heads, heads // kv_heads, 0, arch.head_dim), special_zero=True)
        scale = op.constant(np.float32(arch.attention_multiplier))
        attended = op.scaled_dot_product_attention(grouped, keys, values, mask, scale)
        attended = op.reshape(attended, _ints(1, heads, 0, arch.head_dim), special_zero=True)
        return op.reshape(op.transpose(attended, _ints(0, 2, 1, 3)), _ints(0, 0, heads * arch.head_dim), True)

    def _heads(self, name: str, x: Node, heads: int) -> Node:
        split = op.reshape(self._linear(name, x), _ints(0, 0, heads, self._arch.head_dim), special_zero=True)
        return op.transpose(split, _ints(0, 2, 1, 3))  # [1, heads, T, head_dim]

    def _rotate(self, x: Node, cos: Node, sin: Node) -> Node:
        half = _ints(self._arch.head_dim // 2)
        upper = op.slice(x, half, _ints(_END), _ints(1), _ints(3))
        turned = op.concat([op.multiply(upper, _scalar(-1, 4)), _first(x, half, 3)], -1)
        return op.add(op.multiply(x, cos), op.multiply(turned, sin))

    def _norm(self, name: str, x: Node) -> Node:
        square = op.reduce_mean(op.power(x, _scalar(2, 3)), _ints(-1), keep_dims=True)
        inverse = op.power(op.sqrt(op.add(square, _scalar(self._arch.rms_norm_eps, 3))), _scalar(-1, 3))
        return op.multiply(op.constant(self._folder.weight(name).reshape(1, 1, -1)), op.multiply(x, inverse))

    def _linear(self, name: str, x: Node) -> Node:
        weight = op.convert(op.constant(self._folder.weight(name), shared_memory=True), np.float32)
        weight.get_rt_info()["decompression_0"] = ""  # or the conversion is folded into an f32 copy
        return op.matmul(x, weight, transpose_a=False, transpose_b=True)

    def _residual(self, x: Node, update: Node) -> Node:
        scale = self._arch.residual_multiplier
        return op.add(x, update if scale == 1 else op.multiply(update, _scalar(scale, 3)))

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
    return op.assign(op.add(op.read_value(_scalar(0, 1), variable), _scalar(1, 1)), variable)


def _output(name: str, node: Node) -> Node:
    result = op.result(node)
    result.output(0).get_tensor().set_names({name})
    return result


def _ints(*values: int) -> Node:
    return op.constant(np.array(values, np.int32))


def _scalar(value: float, rank: int) -> Node:
    return op.constant(np.full([1] * rank, value, np.float32))


def _first(x: Node, count: Node, axis: int) -> Node:
    return op.slice(x, _ints(0), count, _ints(1), _ints(axis))


def _take(x: Node, indices: Node, axis: int) -> Node:
    return op.gather(x, indices, op.constant(np.int32(axis)))
