"""Labelled groups: some questions, and rows that answer them.

A file has a header line `{"questions": [...]}` for each group, then a line `[state, answer, ...]` for each of
its rows. An answer is a boolean, an option's name, a level's index, or null to skip.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Group:
    questions: list[dict[str, Any]]
    rows: list[list[Any]]


def read_groups(path: Path) -> list[Group]:
    groups: list[Group] = []
    for line in filter(str.strip, path.read_text("utf-8").split("\n")):
        value = json.loads(line)
        if isinstance(value, dict):
            groups.append(Group(value["questions"], []))
        else:
            groups[-1].rows.append(value)
    return groups


def written_groups(names: Sequence[str] = ()) -> list[Group]:
    """The model-labelled part of the data: the files so named, or all."""
    paths = [FOLDER / f"{name}.jsonl" for name in names] or FOLDER.glob("*.jsonl")
    return [group for path in sorted(paths) for group in read_groups(path)]
