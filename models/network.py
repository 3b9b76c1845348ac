"""Running one call: a prefix tree in, hidden states out, and its keys and values into the pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from asktree.models.errors import InferenceError
from asktree.models.folder import ModelFolder
from asktree.models.graph import build_graph, groups
from asktree.models.pool import BLANK, Pool
from asktree.tree import Ints, Tree

Floats = NDArray[np.float32]

_MASKED = np.float32(-1e30)
_WIDTHS = 16  # a call's tokens are padded to one of this many widths in each doubling
_KEY_STEP = 64  # the number of keys is padded to a multiple of this


def _bucket(count: int, steps: int) -> int:
    """Rounds up to one of `steps` sizes in each doubling. Every new shape costs time and memory once."""
    step = max(1, (1 << (count - 1).bit_length()) // (2 * steps))
    return max(1, -(-count // step) * step)


class Network:
    """A compiled model. It serves one call at a time."""

    def __init__(self, folder: ModelFolder, pool: Pool, threads: int) -> None:
        self._folder, self._pool = folder, pool  # the graph reads their memory in place
        self._arch = arch = folder.architecture
        # Precision is stated in full: the plugin's defaults follow the hardware, and move answers.
        settings = {
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        self.compiled = ov.Core().compile_model(build_graph(folder), "CPU", settings)
        self._request = self.compiled.create_infer_request()
        for index, data in enumerate(pool.data):
            self._request.set_tensor(f"pool.{index}", ov.Tensor(data, shared_memory=True))
        self._embeddings = folder.weight("embed_tokens")
        self._head = self._embeddings if arch.tie_word_embeddings else folder.weight("lm_head")
        exponents = np.arange(0, arch.head_dim, 2, dtype=np.float32) / np.float32(arch.head_dim)
        frequencies = 1 / (arch.rope_theta ** exponents.astype(np.float64)).astype(np.float32)
        self._frequencies = np.tile(frequencies, 2)

    def run(self, tree: Tree, rows: Sequence[int], slots: Ints | None = None, depth: int | None = None) -> Floats:
        """Returns the hidden state of each node in `rows` after `depth` layers: [rows, hidden].

        At full depth, the default, they are ready for `logits`. Each node's keys and values go into its place in
        `slots`, if given. Raises InferenceError, with the pool unchanged, when the call fails or is not finite.
        """
        stops = [group.stop for group in groups(self._arch)]
        depth = stops[-1] if depth is None else depth
        if depth not in stops:
            raise ValueError(f"the graph stops after {stops} layers, not {depth}")
        _check_range("token id", tree.tokens, self._arch.vocab_size)
        _check_range("position", tree.positions, self._arch.max_position_embeddings)
        _check_range("slot", tree.past, self._pool.capacity + 1)
        _check_range("row", np.array(rows, np.int64), len(tree))
        self._infer(tree, rows, depth)
        hidden: Floats = self._request.get_tensor(f"hidden.{depth}").data[0, : len(rows)].copy()
        new = [self._request.get_tensor(f"new.{stop}").data[:, :, : len(tree)] for stop in stops if stop <= depth]
        # One NaN in the pool would spread to every later call that has it among its keys, masked or not.
        if not all(np.isfinite(array).all() for array in (hidden, *new)):
            raise InferenceError("the model returned NaN or infinity for this input.")
        if slots is not None:
            for group, array in zip(groups(self._arch), new, strict=False):
                self._pool.data[2 * group.start : 2 * group.stop, :, slots] = array
        return hidden

    def warm_up(self, longest: int) -> None:
        """Has the plugin repack the weights now, and compile its kernels for calls of up to `longest` tokens.

        It keeps one packing for short calls and one for long ones. The second goes half the depth first, so
        that the mapped originals are never all resident beside both.
        """
        stops = [group.stop for group in groups(self._arch)]
        packings = [(16, stops[-1]), (96, stops[len(stops) // 2]), (96, stops[-1])]
        widths = sorted({_bucket(length, _WIDTHS) for length in range(1, longest + 1)})
        for length, depth in packings + [(width, stops[0]) for width in widths]:  # layers share their kernels
            length = min(length, self._arch.max_position_embeddings)
            self._infer(Tree.chain(np.zeros(length, np.int64)), range(length), depth)
            self._folder.release_pages()

    def logits(self, hidden: Floats, tokens: Sequence[int]) -> NDArray[np.float64]:
        """The output head, for one row and only the tokens that are read."""
        ids = np.array(tokens, np.int64)
        _check_range("token id", ids, self._arch.vocab_size)
        # einsum, as a matrix product would wake the BLAS library's threads.
        logits: NDArray[np.float64] = np.einsum("th,h->t", self._head[ids], hidden, dtype=np.float64)
        return logits / self._arch.logits_scaling

    def _infer(self, tree: Tree, rows: Sequence[int], depth: int) -> None:
        try:
            self._request.infer(self._inputs(tree, rows, depth), share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise InferenceError(f"OpenVINO failed: {' '.join(str(error).split())[-200:]}") from error

    def _inputs(self, tree: Tree, rows: Sequence[int], depth: int) -> dict[str, NDArray[Any]]:
        nodes, cached = len(tree), len(tree.past)
        width = _bucket(nodes, _WIDTHS)
        past = cached + 1 + -(cached + 1 + width) % _KEY_STEP
        visible = tree.mask()
        mask = np.full((width, past + width), _MASKED, np.float32)
        mask[:nodes, :cached][visible[:, :cached]] = 0
        mask[:nodes, past : past + nodes][visible[:, cached:]] = 0
        mask[nodes:, cached] = 0  # a padding token sees one blank key, and no token sees it
        embedded = np.zeros((width, self._arch.hidden_size), np.float32)
        embedded[:nodes] = self._embeddings[tree.tokens]
        embedded *= np.float32(self._arch.embedding_multiplier)
        # Angles are rounded to f32 as in the model's own code; from there f64 gives the same bits on every CPU.
        angles = (_padded(tree.positions, width, 0)[:, None].astype(np.float32) * self._frequencies).astype(np.float64)
        return {
            "embedded": embedded[None],
            "cos": np.cos(angles).astype(np.float32)[None, None],
            "sin": np.sin(angles).astype(np.float32)[None, None],
            "mask": mask[None, None],
            "past": _padded(tree.past, past, BLANK),
            "rows": _padded(np.array(rows, np.int64), _bucket(len(rows), 1), 0),
            "depth": np.array([depth], np.int32),
        }


def _padded(values: Ints, length: int, fill: int) -> NDArray[np.int32]:
    """Narrows indices that were checked against their range."""
    padded = np.full(length, fill, np.int32)
    padded[: len(values)] = values
    return padded


def _check_range(what: str, values: Ints, limit: int) -> None:
    if len(values) and not 0 <= values.min() <= values.max() < limit:
        raise InferenceError(f"a {what} is outside 0 to {limit - 1:,}.")
