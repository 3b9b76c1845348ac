"""The layers at `fast` precision: int8 weights times int8 activations.

A token's result does not depend on what else is in its call: each sum is of whole numbers, or has a fixed order.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import openvino as ov
import openvino.opset14 as op
from numpy.typing import NDArray

from asktree.models.architecture import Architecture, Floats
from asktree.models.graph import whole_attention
from asktree.models.graph.nodes import Node, ints, reshape, rms_norm, scalar, take
from asktree.models.graph.quantize import LARGEST, Rotation
from asktree.models.graph.rope import Rope
from asktree.models.graph.rounding import inner_mix

_ZERO = 128  # activations are u8
_RANGE = 3.9  # of a normed channel, in standard deviations. Here clipping and rounding together lose the least
_POINTWISE = ([1, 1], [0, 0], [0, 0], [1, 1])  # strides, padding and dilation


class RoundedWeights(Protocol):
    def weight(self, name: str) -> NDArray[Any]: ...

    def constant(self, view: NDArray[np.int8]) -> Node:
        """Of one of those weights, which it reads in place."""


class FastLayers:
    """The stream is [blocks, tokens, hidden].

    Without VNNI, only a 1×1 convolution has a real int8 kernel. So with `convolve` the stream is
    [1, hidden, blocks, tokens], which the plugin stores with the channels last.
    """

    def __init__(self, arch: Architecture, rounded: RoundedWeights, convolve: bool) -> None:
        self._arch = arch
        self._weight = rounded.weight
        self._constant = rounded.constant
        self._convolve = convolve
        self._rotation, self._rope_gain = Rotation(arch.hidden_size), Rope(arch).gain
        self.block_axis, self._axis, self._rank = (2, 1, 4) if convolve else (0, 2, 3)

    def encode(self, hidden: Floats) -> Floats:
        return self._rotation.apply(hidden)

    def decode(self, hidden: Floats) -> Floats:
        return self._rotation.undo(hidden)

    def enter(self, x: Node) -> Node:
        return op.transpose(op.unsqueeze(x, ints(0)), ints(0, 3, 1, 2)) if self._convolve else x

    def leave(self, x: Node) -> Node:
        return op.squeeze(op.transpose(x, ints(0, 2, 3, 1)), ints(0)) if self._convolve else x

    def pick(self, x: Node, rows: Node) -> Node:
        return self.enter(take(reshape(self.leave(x), -1, self._arch.hidden_size), rows, 0))

    def project(self, layer: str, x: Node, asking: Node) -> tuple[Node, Node, Node]:
        normed = self._normed(x)
        own = normed if asking is x else self._normed(asking)
        queries, keys, values = (
            self.leave(self._read(f"{layer}.{name}", own if name == "q" else normed)) for name in "qkv"
        )
        return queries, keys, values

    def pack(self, layer: str, keys: Node, values: Node) -> list[Node]:
        return [whole_attention.pack(keys, values, self._key_bounds(layer))]

    def attend(self, layer: str, queries: Node, cached: Sequence[Node], mask: Node) -> Node:
        return whole_attention.attend(self._arch, queries, cached[0], self._key_bounds(layer), mask)

    def unpack_keys(self, layer: str, cached: Floats) -> Floats:
        return whole_attention.unpack_keys(self._arch, cached, self._key_bounds(layer))

    def finish(self, layer: str, x: Node, attended: Node) -> Node:
        x = self._add(f"{layer}.o", x, self.enter(attended))
        normed = self._normed(x)
        inner = op.multiply(op.swish(self._read(f"{layer}.gate", normed)), self._read(f"{layer}.up", normed))
        return self._add(f"{layer}.down", x, self._mix(inner))

    def _normed(self, x: Node) -> Node:
        """As u8. The rotation leaves the stream's channels close to normal, so all tokens can have one range."""
        size, epsilon = self._arch.hidden_size, self._arch.rms_norm_eps
        if self._convolve:
            return self._as_u8(op.normalize_l2(x, ints(1), size * epsilon, "add"), _RANGE / math.sqrt(size))
        return self._as_u8(rms_norm(x, np.full(size, 1 / _RANGE, np.float32), epsilon, 3), 1)

    def _read(self, name: str, normed: Node) -> Node:
        """A product of the normed stream. The norm's gain is in the weights."""
        return self._multiply(name, normed, _RANGE / LARGEST, self._weight(f"{name}.bias"))

    def _add(self, name: str, stream: Node, x: Node) -> Node:
        """Adds a product of x to the stream. x is rounded in a range of each token's own."""
        largest = op.reduce_max(op.maximum(op.abs(x), scalar(1e-20, self._rank)), ints(self._axis), True)
        update = op.multiply(self._multiply(name, self._as_u8(op.divide(x, largest), 1), 1 / LARGEST, 0), largest)
        bias = self._weight(f"{name}.bias")
        return op.add(op.add(update, self._channels(bias)) if bias.any() else update, stream)

    def _as_u8(self, x: Node, largest: float) -> Node:
        bounds = (-_ZERO / LARGEST * largest, largest, 0, 255)
        return op.fake_quantize(x, *(scalar(bound, self._rank) for bound in bounds), 256)

    def _multiply(self, name: str, whole: Node, step: float, bias: Floats | int) -> Node:
        rounded, steps = self._weight(name), self._weight(f"{name}.steps") * np.float32(step)
        shape = (-1, 1, 1, 1) if self._convolve else (-1, 1)
        kernel = self._constant(rounded.reshape(*rounded.shape, *shape[2:]))
        kernel = op.multiply(op.convert(kernel, np.float32), op.constant(steps.reshape(shape)))
        product = (
            op.convolution(whole, kernel, *_POINTWISE) if self._convolve else op.matmul(whole, kernel, False, True)
        )
        return op.add(product, self._channels(bias - _ZERO * self._weight(f"{name}.sums") * steps))

    def _mix(self, inner: Node) -> Node:
        mix, size = inner_mix(self._arch).astype(np.float32), self._arch.intermediate_size
        if self._convolve:
            kernel = np.tile(mix.T[None, :, :, None, None], (size // len(mix), 1, 1, 1, 1))
            return op.group_convolution(inner, op.constant(kernel), *_POINTWISE)
        blocks = reshape(inner, 0, 0, size // len(mix), len(mix))
        return reshape(op.matmul(blocks, op.constant(mix), False, False), 0, 0, size)

    def _key_bounds(self, layer: str) -> Floats:
        return np.asarray(self._weight(f"{layer}.key_bounds") * self._rope_gain, np.float32)

    def _channels(self, values: Floats) -> Node:
        return op.constant(values.reshape((1, -1, 1, 1) if self._convolve else (1, 1, -1)))


def probe_graph(size: int = 64) -> Node:
    """An int8 matrix product and an int8 convolution, to see which kernels they get."""
    x = op.parameter([-1, -1, size], np.float32)

    def whole(values: Node, rank: int) -> Node:
        return op.fake_quantize(values, *(scalar(bound, rank) for bound in (-1, 1, 0, 255)), 256)

    def kernel(*shape: int) -> Node:
        identity = op.constant(np.eye(size, dtype=np.int8).reshape(shape))
        return op.multiply(op.convert(identity, np.float32), scalar(0.5, len(shape)))

    product = op.matmul(whole(x, 3), kernel(size, size), False, True)
    image = op.transpose(op.unsqueeze(x, ints(0)), ints(0, 3, 1, 2))
    return ov.Model([product, op.convolution(whole(image, 4), kernel(size, size, 1, 1), *_POINTWISE)], [x])
