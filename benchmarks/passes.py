"""What the benchmarks of fitting share: their sets, and a model's pass over each, which may be kept on disk."""

import argparse
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from asktree.engine import Engine
from asktree.files.rows import Row, read_request_rows
from asktree.fitting.evidence import Evidence, gather
from asktree.fitting.subjects import find_subjects
from asktree.planner.chain import Floats
from asktree.planner.questions import as_text
from asktree.tree import Ints

T = TypeVar("T")


class Pass(NamedTuple):
    rows: list[Row]
    evidence: Evidence

    @property
    def texts(self) -> list[str]:
        return [as_text(row.request.state) for row in self.rows]

    def take(self, rows: Ints) -> "Pass":
        return Pass([self.rows[row] for row in rows], self.evidence.take(rows))

    def accuracy(self, scores: Floats) -> float:
        return float((scores.argmax(axis=1) == self.evidence.labels).mean())


def add_set_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("sets", nargs="+", help="each is NAME.jsonl in both folders, with one question")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keeps models' passes, to try other ways of fitting")


def read_set(engine: Engine, args: argparse.Namespace, name: str) -> tuple[Pass, Pass]:
    """A repeated training row counts once, as in `asktree fit`. Every test row is scored."""

    def read(part: str) -> Pass:
        rows = list(read_request_rows(getattr(args, part) / f"{name}.jsonl"))
        (subject,) = find_subjects(rows)
        if part == "test":
            cases = [subject.cases[0]._replace(row=at, label=row.labels[subject.name]) for at, row in enumerate(rows)]
            subject = replace(subject, cases=cases)
        evidence = kept(args.keep, f"{part}-{name}", engine, lambda: gather(engine, rows, [subject])[0][subject])
        return Pass([rows[case.row] for case in subject.cases], evidence)

    return read("train"), read("test")


def kept(folder: Path | None, name: str, engine: Engine, make: Callable[[], T]) -> T:
    if folder is None:
        return make()
    if not (path := folder / f"{name}-{engine.fingerprint[:12]}.pickle").exists():
        path.write_bytes(pickle.dumps(make()))
    found: T = pickle.loads(path.read_bytes())
    return found
