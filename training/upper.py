"""A model's upper layers in PyTorch, with LoRA.

Past `Architecture.full_layers` only the read tokens go on, which makes a layer about twenty times cheaper.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from asktree.models.folder import ModelFolder
from asktree.models.graph.rope import Rope
from asktree.tree import Ints
from training.frozen import Frozen

RANKS = dict.fromkeys(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"], 8)
RANKS |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"], 4)
ALPHA = 32


class _Block(NamedTuple):
    """Some of one tree's tokens, and what they attend to. Both are indices among all of a step's tokens."""

    rows: Ints
    keys: Ints
    mask: torch.Tensor


class UpperLayers:
    def __init__(self, folder: ModelFolder, depth: int, full_layers: int, bf16: bool = False) -> None:
        self._folder, self._arch, self._depth, self._full_layers = folder, folder.architecture, depth, full_layers
        if self._arch.qk_norm or any(name.endswith(".bias") for name in folder.tensors):
            raise SystemExit("layers with biases, or with norms of queries and keys, cannot be trained this way")
        self.layers, self._rope = range(depth, self._arch.num_hidden_layers), Rope(self._arch)
        self._type = torch.bfloat16 if bf16 else torch.float32  # of the products; their sum along the layers is f32
        own = tuple(f"layers.{index}." for index in self.layers)
        self._base = {name: self._tensor(name) for name in folder.tensors if name.startswith(own) or name == "norm"}
        self.learning: dict[str, torch.Tensor] = {}  # under PEFT's names
        for name, rank in ((layer + module, rank) for layer in own for module, rank in RANKS.items()):
            outputs, inputs = self._base[name].shape
            down = torch.empty(rank, inputs).uniform_(-1, 1) / inputs**0.5
            self.learning[_lora(name, "A")] = down.requires_grad_()
            self.learning[_lora(name, "B")] = torch.zeros(outputs, rank, requires_grad=True)

    def hidden(self, start: Frozen, trees: Sequence[Frozen]) -> torch.Tensor:
        """The last hidden state of each tree's rows in turn, ready for `logits`."""
        parts = [start, *trees]
        offsets = np.cumsum([0, *(len(part.tree) for part in parts)])
        every = [_block(own, first, np.arange(len(own.tree))) for own, first in zip(parts, offsets, strict=False)]
        read = [_block(own, first, np.array(own.rows)) for own, first in zip(trees, offsets[1:], strict=False)]
        positions = np.concatenate([own.tree.positions for own in parts])
        angles = torch.from_numpy(np.stack(self._rope.tables(positions))).to(self._type)
        x = torch.from_numpy(np.concatenate([np.multiply(*part.streams[self._depth]) for part in parts]))
        for index in range(self._depth, self._full_layers):
            x = self._layer(index, x, None, angles, every)
        x, memory = x[np.concatenate([own.rows for own in read])], self._unit(x).to(self._type)
        for index in range(self._full_layers, self.layers.stop):
            x = self._layer(index, x, memory, angles, read)
        return self._unit(x) * self._base["norm"] / self._arch.logits_scaling

    def logits(self, hidden: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
        head = self._folder.weight("embed_tokens" if self._arch.tie_word_embeddings else "lm_head")
        return torch.from_numpy(head[list(tokens)].astype(np.float32)) @ hidden

    def _layer(
        self, index: int, x: torch.Tensor, memory: torch.Tensor | None, angles: torch.Tensor, blocks: Sequence[_Block]
    ) -> torch.Tensor:
        """Keys and values come from `memory`, or else from `x` itself."""
        layer, scale = f"layers.{index}", self._arch.residual_multiplier
        gain = self._base[f"{layer}.input_layernorm"]
        normed = self._unit(x).to(self._type) * gain
        attended = self._attention(index, normed, normed if memory is None else memory * gain, angles, blocks)
        x = x.add(attended, alpha=scale)
        normed = self._unit(x).to(self._type) * self._base[f"{layer}.post_attention_layernorm"]
        gate, up = (self._linear(f"{layer}.mlp.{name}_proj", normed) for name in ("gate", "up"))
        return x.add(self._linear(f"{layer}.mlp.down_proj", functional.silu(gate) * up), alpha=scale)

    def _attention(
        self, index: int, x: torch.Tensor, memory: torch.Tensor, angles: torch.Tensor, blocks: Sequence[_Block]
    ) -> torch.Tensor:
        arch = self._arch

        def heads(name: str, normed: torch.Tensor) -> torch.Tensor:
            product = self._linear(f"layers.{index}.self_attn.{name}_proj", normed)
            return product.view(1, len(normed), -1, arch.head_dim).transpose(1, 2)

        queries, keys, values = heads("q", x), heads("k", memory), heads("v", memory)
        if not arch.no_rope_layers or arch.no_rope_layers[index]:
            rows = np.concatenate([own.rows for own in blocks])
            queries, keys = _rotate(queries, angles[:, rows]), _rotate(keys, angles)
        attend = partial(functional.scaled_dot_product_attention, scale=arch.attention_multiplier, enable_gqa=True)
        attended = [
            attend(asking, keys[:, :, own.keys], values[:, :, own.keys], own.mask)[0].transpose(0, 1)
            for own, asking in zip(blocks, torch.split(queries, [len(own.rows) for own in blocks], 2), strict=True)
        ]
        return self._linear(f"layers.{index}.self_attn.o_proj", torch.cat(attended).flatten(1))

    def _linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        down, up = (self.learning[_lora(name, part)] for part in "AB")
        low = x @ down.to(self._type).T * (ALPHA / len(down))
        return (low @ up.to(self._type).T).addmm_(x, self._base[name].T)

    def _unit(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[1:], eps=self._arch.rms_norm_eps)

    def _tensor(self, name: str) -> torch.Tensor:
        return torch.from_numpy(self._folder.weight(name)).to(self._type)


def _block(part: Frozen, first: int, nodes: Ints) -> _Block:
    keys = np.append(part.tree.past, first + np.arange(len(part.tree)))
    return _Block(first + nodes, keys, torch.from_numpy(part.tree.mask()[nodes]))


def _lora(module: str, part: str) -> str:
    return f"base_model.model.model.{module}.lora_{part}.weight"


def _rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    lower, upper = x.chunk(2, -1)
    return x * angles[0] + torch.cat([-upper, lower], -1) * angles[1]
