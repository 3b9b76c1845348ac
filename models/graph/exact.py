"""The layers at `exact` precision: 16-bit weights, and f32 everywhere else."""

from collections.abc import Sequence

import numpy as np
import openvino.opset14 as op

from asktree.models.architecture import Floats
from asktree.models.folder import ModelFolder
from asktree.models.graph.nodes import Node, reshape, rms_norm, scalar, take


class ExactLayers:
    """The stream is [blocks, tokens, hidden]. The weights are the folder's mapped ones, which must outlive them."""

    block_axis = 0

    def __init__(self, folder: ModelFolder) -> None:
        self._folder, self._arch = folder, folder.architecture

    def encode(self, hidden: Floats) -> Floats:
        return hidden

    def decode(self, hidden: Floats) -> Floats:
        return hidden

    def enter(self, x: Node) -> Node:
        return x

    def leave(self, x: Node) -> Node:
        return x

    def pick(self, x: Node, rows: Node) -> Node:
        return take(reshape(x, -1, self._arch.hidden_size), rows, 0)

    def project(self, layer: str, x: Node, asking: Node) -> tuple[Node, Node, Node]:
        normed = self._norm(f"{layer}.input_layernorm", x)
        own = normed if asking is x else self._norm(f"{layer}.input_layernorm", asking)
        return (
            self._linear(f"{layer}.self_attn.q_proj", own),
            self._linear(f"{layer}.self_attn.k_proj", normed),
            self._linear(f"{layer}.self_attn.v_proj", normed),
        )

    def pack(self, layer: str, keys: Node, values: Node) -> list[Node]:
        return [keys, values]

    def attend(self, layer: str, queries: Node, cached: Sequence[Node], mask: Node) -> Node:
        scale = op.constant(np.float32(self._arch.attention_multiplier))
        return op.scaled_dot_product_attention(queries, cached[0], cached[1], mask, scale)

    def unpack_keys(self, layer: str, cached: Floats) -> Floats:
        return cached * np.float32(self._arch.attention_multiplier)

    def finish(self, layer: str, x: Node, attended: Node) -> Node:
        x = self._residual(x, self._linear(f"{layer}.self_attn.o_proj", attended))
        normed = self._norm(f"{layer}.post_attention_layernorm", x)
        gate = op.swish(self._linear(f"{layer}.mlp.gate_proj", normed))
        gated = op.multiply(gate, self._linear(f"{layer}.mlp.up_proj", normed))
        return self._residual(x, self._linear(f"{layer}.mlp.down_proj", gated))

    def _norm(self, name: str, x: Node) -> Node:
        return rms_norm(x, self._folder.weight(name), self._arch.rms_norm_eps, 3)

    def _linear(self, name: str, x: Node) -> Node:
        weight = op.convert(op.constant(self._folder.weight(name), shared_memory=True), np.float32)
        weight.get_rt_info()["decompression_0"] = ""  # or the conversion is folded into an f32 copy
        product = op.matmul(x, weight, transpose_a=False, transpose_b=True)
        bias = self._folder.bias(name)
        return product if bias is None else op.add(product, op.constant(bias.reshape(1, 1, -1)))

    def _residual(self, x: Node, update: Node) -> Node:
        scale = self._arch.residual_multiplier
        return op.add(x, update if scale == 1 else op.multiply(update, scalar(scale, 3)))
