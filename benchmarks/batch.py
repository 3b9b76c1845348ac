"""`asktree batch`: its rate beside plain prefill, or its peak memory by the number of rows."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from asktree.cli.flags import engine_settings
from asktree.engine import Engine
from asktree.samples import MIXED, log_text
from asktree.schema import make_request
from asktree.terminal import format_table
from benchmarks.measuring import make_parser, peak_memory, prefill_seconds, server_flags

_ROWS = 60


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--memory", type=int, nargs="+", metavar="ROWS", help="measure memory; use a tiny --model")
    parser.add_argument("--format", default="csv", help="of the output")
    args = parser.parse_args()
    flags = [*server_flags(args), f"--precision={args.precision or 'exact'}", f"--format={args.format}"]
    if args.memory:
        question = {
            "q": {"type": "noul", "instructions": log_text(10)}
        }  # long, so that it is cached and rows are quick
        runs = [(rows, *_run(map(str, range(rows)), question, flags)) for rows in args.memory]
        print(format_table(["rows", "seconds", "peak MB"], [[rows, round(took), peak] for rows, took, peak in runs]))
        return
    engine, texts = Engine(engine_settings(args)), [f"{number}: {log_text(4, number)}" for number in range(_ROWS + 1)]
    questions = {**MIXED, "thanks": {"type": "noul", "instructions": "Does the tenant thank anyone?"}}
    engine.answer(make_request(texts[-1], questions))
    tokens = sum(engine.prepare(make_request(text, questions)).tokens for text in texts[:-1])
    prefill = [prefill_seconds(engine, 256) for _ in range(3)]
    seconds = _run(texts, questions, flags)[0] - _run(texts[-1:], questions, flags)[0]  # without the start
    rate = 256 / median(prefill + [prefill_seconds(engine, 256) for _ in range(3)])
    print(
        f"{_ROWS / seconds:.2f} rows/s, of five questions and {tokens / _ROWS:.0f} tokens, on {engine.threads} threads"
    )
    print(f"{tokens / seconds:.0f} tokens/s, which is {tokens / seconds / rate:.0%} of plain prefill's {rate:.0f}")


def _run(texts: Iterable[str], questions: object, flags: list[str]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.csv").write_text("text\n" + "".join(f"{text}\n" for text in texts))
        Path(folder, "questions.json").write_text(json.dumps(questions))
        files = [f"{folder}/in.csv", f"--questions={folder}/questions.json", f"--output={folder}/out"]
        began, process = (
            time.perf_counter(),
            subprocess.Popen([sys.executable, "-m", "asktree", "batch", *files, *flags]),
        )
        with peak_memory(process.pid) as peak:
            if process.wait():
                raise SystemExit("the batch failed.")
        return time.perf_counter() - began, peak.mb


if __name__ == "__main__":
    main()
