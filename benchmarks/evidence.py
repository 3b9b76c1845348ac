"""How often an answer's passages overlap the evidence that people marked, and what they cost."""

import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from asktree.assembly import assemble
from asktree.cli.flags import engine_settings
from asktree.wire.schema import make_request
from benchmarks.measuring import make_parser


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "file", type=Path, help="rows of yes/no questions, with `expected` and `evidence` as spans by id"
    )
    parser.add_argument("--rows", type=int, help="this many of the shortest; by default all")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many of the shortest")
    args = parser.parse_args()
    rows = sorted(map(json.loads, args.file.read_text("utf-8").splitlines()), key=lambda row: len(row["state"]))
    answerer = assemble(engine_settings(args)).answerer
    right = []
    hits = []  # for each question whose label is yes: whether each of its passages overlaps
    silent = []  # for each that has no marked evidence: whether it got no passages
    plain = extra = 0.0
    for row in rows[args.skip : args.rows]:
        request = make_request(row["state"], row["questions"])
        began = time.perf_counter()
        answerer.answer(request)
        answered = time.perf_counter()
        answers = answerer.answer(request._replace(wants_evidence=True))["answers"]  # the answers are cached now
        plain += answered - began
        extra += time.perf_counter() - answered
        for name, label in row["expected"].items():
            right.append((answers[name]["noul"] > 0.5) == label)
            if not row["evidence"].get(name):
                silent.append(not answers[name]["x_evidence"])
            if label:
                hits.append([_overlaps(passage, row["evidence"][name]) for passage in answers[name]["x_evidence"]])
    print(f"accuracy {fmean(right):.3f} on {len(right)} answers; time with evidence {1 + extra / plain:.2f} times")
    print(f"with no marked evidence: {len(silent)}; the list is empty in {fmean(silent):.3f}")
    for title, found in (("labelled yes", hits), ("and given passages", list(filter(None, hits)))):
        first, some = fmean(any(row[:1]) for row in found), fmean(map(any, found))
        print(f"{title}: {len(found)}; the first passage overlaps in {first:.3f}, and one of three in {some:.3f}")


def _overlaps(passage: dict[str, Any], spans: list[list[int]]) -> bool:
    return any(start < passage["end"] and passage["start"] < end for start, end in spans)


if __name__ == "__main__":
    main()
