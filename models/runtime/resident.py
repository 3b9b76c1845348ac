"""The pool's keys and values, in the memory of the device that reads them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import openvino as ov

from asktree.models.architecture import Floats
from asktree.models.runtime.pool import BLANK, Pool
from asktree.tree import Ints


class Resident(Protocol):
    tensors: Sequence[Any]  # the graph's pool inputs

    def write(self, slot: int, values: Floats) -> None:
        """`values` is [tensors, heads, slots, dim], for the first tensors and the slots from `slot` on."""

    def read(self, tensor: int, slots: Ints) -> Floats:
        """[heads, slots, dim]."""


class InPlace:
    """The CPU reads the pool itself."""

    def __init__(self, pool: Pool) -> None:
        self._data = pool.data
        self.tensors: Sequence[Any] = [ov.Tensor(part, shared_memory=True) for part in pool.data]

    def write(self, slot: int, values: Floats) -> None:
        self._data[: len(values), :, slot : slot + values.shape[2]] = values

    def read(self, tensor: int, slots: Ints) -> Floats:
        return np.take(self._data[tensor], slots, axis=1)


class OnDevice:
    """A GPU is sent each token once. The pool's own array stays untouched, and so takes no memory."""

    def __init__(self, pool: Pool, context: Any) -> None:
        shape = ov.Shape(pool.data.shape[1:])
        self.tensors: Sequence[Any] = [context.create_tensor(ov.Type(pool.data.dtype), shape, {}) for _ in pool.data]
        self.write(BLANK, np.zeros_like(pool.data[:, :, [BLANK]]))

    def write(self, slot: int, values: Floats) -> None:
        _, heads, count, dim = values.shape
        corners = ov.Coordinate([0, slot, 0]), ov.Coordinate([heads, slot + count, dim])
        for tensor, part in zip(self.tensors, values, strict=False):
            ov.RemoteTensor(tensor, *corners).copy_from(ov.Tensor(np.ascontiguousarray(part)))

    def read(self, tensor: int, slots: Ints) -> Floats:
        remote = self.tensors[tensor]
        copy = ov.Tensor(ov.Type.f32, remote.get_shape())
        remote.copy_to(copy)
        return np.take(copy.data, slots, axis=1)
