"""Asks four questions in one request, then each prompt alone, and compares the probabilities."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from asktree.checks.oracle import answer_alone, make_request, max_difference
from asktree.checks.samples import MIXED, STATE
from asktree.cli.flags import add_model_flags, engine_settings
from asktree.cli.running import run_command
from asktree.engine import Engine
from asktree.settings import READOUTS, Settings
from asktree.table import format_table


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser, readout=False)
    parser.add_argument("--tol", type=float, default=1e-5, help="the largest |dP| that passes (default: %(default)g)")
    args = parser.parse_args(arguments)

    def run() -> int:
        rows = [_compare(replace(engine_settings(args), readout=readout), args.tol) for readout in READOUTS]
        print(format_table(["readout", "calls", "tokens", "calls alone", "tokens alone", "max |dP|", "result"], rows))
        return int(any(row[-1] != "ok" for row in rows))

    return run_command(run)


def _compare(settings: Settings, tolerance: float) -> list[object]:
    engine, request = Engine(settings), make_request(STATE, MIXED)
    packed = engine.answer(request)["answers"]
    alone = answer_alone(engine, request)
    difference = max_difference(packed, alone.answers)
    counts = [engine.stats.calls, engine.stats.tokens_computed, alone.calls, alone.tokens]
    return [settings.readout, *counts, f"{difference:.1e}", "ok" if difference <= tolerance else "FAILED"]
