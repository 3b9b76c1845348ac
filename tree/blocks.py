"""Cutting a mask into blocks of rows, each with only the keys that it sees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asktree.tree.tree import Ints

PADDING = -1

_KEY_STEP = 32  # a block's keys are padded to a multiple of this
_SMALLEST = 16  # rows in a block
_FETCH = 24  # fetching a block's keys costs as much as this many more rows


class Blocks(NamedTuple):
    keys: Ints  # [blocks, keys]; columns of the mask, or PADDING
    visible: NDArray[np.bool_]  # [blocks, rows, keys]


def cut_blocks(mask: NDArray[np.bool_], width: int, most: int = 32) -> Blocks:
    """Pads the mask to `width` rows, and cuts it into the number of equal blocks that makes attention cheapest.

    Attention pays for every key of a block, masked or not. A padding row sees its block's first key, as a
    softmax over nothing is not defined.
    """
    padded = np.zeros((width, mask.shape[1]), np.bool_)
    padded[: len(mask)] = mask
    counts = [count for count in range(1, min(most, max(1, width // _SMALLEST)) + 1) if width % count == 0]
    seen = min(
        (np.asarray(padded.reshape(count, -1, mask.shape[1]).any(axis=1)) for count in counts),
        key=lambda seen: (width + _FETCH * len(seen)) * _padded_keys(seen),
    )
    keys = np.full((len(seen), _padded_keys(seen)), PADDING, np.int64)
    visible = np.zeros((len(seen), width // len(seen), keys.shape[1]), np.bool_)
    for block, rows in enumerate(np.split(padded, len(seen))):
        columns = np.flatnonzero(seen[block])
        keys[block, : len(columns)] = columns
        visible[block, :, : len(columns)] = rows if len(columns) == mask.shape[1] else rows[:, columns]
    visible.reshape(width, -1)[len(mask) :, 0] = True
    return Blocks(keys, visible)


def _padded_keys(seen: NDArray[np.bool_]) -> int:
    return max(1, -(-int(seen.sum(axis=1).max()) // _KEY_STEP)) * _KEY_STEP
