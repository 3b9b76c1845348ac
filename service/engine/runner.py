"""Running one call on a network, and reading what its probes ask for."""

from collections.abc import Sequence

import numpy as np

from asktree.engine.packing import Call, Piece
from asktree.models.runtime.network import Network
from asktree.planner.chain import Floats
from asktree.planner.prompts import Prompt
from asktree.tree import Ints


def run_call(network: Network, call: Call, slots: Ints) -> list[Floats]:
    """For each complete piece: its candidates' logits, its tap or its gaze. Raises InferenceError."""
    read = [piece for piece in call.pieces if piece.complete]
    hidden = network.run(call.tree, _rows(read), slots, call.depth)
    gazes = _gazes(network, call, read, slots)
    results = []
    for piece, row in zip(read, hidden, strict=True):
        prompt = piece.probe.prompt
        if prompt.tap:
            results.append(network.pool.tapped(piece.slots(slots), prompt.tap.state, prompt.tap.depths))
        elif prompt.gaze:  # only their sum is wanted, so one piece carries it
            results.append(gazes.pop(prompt, np.zeros(1)))
        else:
            results.append(network.logits(row, piece.probe.fork.candidates))
    return results


def _gazes(network: Network, call: Call, read: Sequence[Piece], slots: Ints) -> dict[Prompt, Floats]:
    """By passage, summed over each prompt's pieces."""
    wanted = {place: gaze for place, piece in enumerate(read) if (gaze := piece.probe.prompt.gaze)}
    if not wanted:
        return {}
    positions = call.tree.key_positions()
    sums: dict[Prompt, Floats] = {}
    attention = network.attention(call.tree, _rows(read), slots, list(wanted))
    for (place, gaze), weights in zip(wanted.items(), attention, strict=True):
        before = np.append(0, np.bincount(positions, weights).cumsum())
        prompt = read[place].probe.prompt
        sums[prompt] = sums.get(prompt, 0) + np.diff(before[gaze.bounds])
    return sums


def _rows(pieces: Sequence[Piece]) -> list[int]:
    return [int(piece.path[-1]) for piece in pieces]
