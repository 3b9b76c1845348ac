"""Attention that gives a token the same bits wherever its keys stand, and whatever is masked between them.

A sum of floats changes in its last bit with its order, and the next rounding to int8 magnifies that. Attention has
two sums over keys:

- The softmax's is made lane by lane in a vector register. `tree.cut_blocks` puts each key in the lane of its position,
  behind that lane's earlier ones, so the order never changes. A masked key adds exactly 0.
- The sum of the values is of whole numbers, which f32 adds exactly up to 2²⁴. The weights are rounded to sum to about
  `_TOTAL`. A token's values are multiplied by a whole `gain` that brings them near ±127, and rounded.

The logarithm of 1 / gain is one more key, which a query meets with a 1; that takes the gain out again. The gain itself
is one more value, whose sum is the true denominator. In the cache, a value and its key are the whole part and the
fraction of one f32.
"""

import math

import numpy as np
import openvino.opset14 as op

from asktree.models.architecture import Architecture, Floats
from asktree.models.graph.nodes import Node, ints, scalar
from asktree.models.graph.quantize import LARGEST

_TOTAL = 100_000  # rounding adds up to half for each key, and 127 × the sum must stay under 2²⁴
_FRACTION = 0.49  # the largest key, once packed


def pack(keys: Node, values: Node, key_bounds: Floats) -> Node:
    """[B, heads, T, head_dim] twice → [B, heads, T, head_dim + 1]. The values must be within ±127."""
    largest = op.reduce_max(op.maximum(op.abs(values), scalar(1, 4)), ints(3), True)
    gain = op.floor(op.divide(scalar(LARGEST, 4), largest))
    fraction = op.multiply(keys, _channels(_FRACTION / key_bounds))
    last = op.add(op.multiply(op.log(gain), scalar(-_FRACTION / math.log(LARGEST), 4)), gain)
    return op.concat([op.add(_round(op.multiply(values, gain)), fraction), last], 3)


def attend(arch: Architecture, queries: Node, packed: Node, key_bounds: Floats, mask: Node) -> Node:
    """In the shapes of `Layers.attend`. The CPU plugin fuses all from the first product to the second."""
    values = _round(packed)
    scales = np.append(key_bounds * arch.attention_multiplier, math.log(LARGEST)) / _FRACTION
    keys = op.multiply(op.subtract(packed, values), _channels(scales))
    queries = op.pad(queries, ints(0, 0, 0, 0), ints(0, 0, 0, 1), "constant", op.constant(np.float32(1)))
    weights = op.softmax(op.add(op.matmul(queries, keys, False, True), mask), 3)
    sums = op.matmul(_round(op.multiply(weights, scalar(_TOTAL, 4))), values, False, False)
    return op.divide(*op.variadic_split(sums, ints(3), ints(arch.head_dim, 1)).outputs())


def unpack_keys(arch: Architecture, packed: Floats, key_bounds: Floats) -> Floats:
    """Outside the graph, and times the scores' scale."""
    fraction = (packed - np.round(packed))[..., :-1]
    return np.asarray(fraction * key_bounds * (arch.attention_multiplier / _FRACTION), np.float32)


def _round(x: Node) -> Node:
    return op.round(x, "half_to_even")


def _channels(values: Floats) -> Node:
    return op.constant(values.astype(np.float32).reshape(1, 1, 1, -1))
