"""Tables: CSV with any usual separator, and JSON Lines. A column is found by its name, whatever its case."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asktree.errors import FileError, preview
from asktree.files.text import read_objects, read_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # most rows above the header


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[str, list[Any]]]  # its place in the file; a cell for each column

    def column(self, name: str) -> int:
        found = [index for index, own in enumerate(self.header) if own == name] or [
            index for index, own in enumerate(self.header) if loose(own) == loose(name)
        ]
        if len(found) != 1:
            cause = "more than one column is" if found else "no column is"
            columns = ", ".join(map(preview, self.header[:20]))
            raise FileError(f"{cause} named {preview(name)}. The columns are {columns}; see --text and --label.")
        return found[0]


def loose(name: str) -> str:
    """Equal for names that a person would call the same."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    """The header is the first row that has the most of the `wanted` columns. Empty rows are left out."""
    if path.suffix.lower() in JSON_SUFFIXES:
        objects = list(read_objects(path))
        header = list(dict.fromkeys(key for _, row in objects for key in row))
        return Table(header, [(place, [row.get(key) for key in header]) for place, row in objects])
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    names = set(map(loose, wanted))
    candidates = [
        (len(names & set(map(loose, cells))), sum(map(bool, cells)) > 1, -line, len(cells), separator)
        for separator in _SEPARATORS
        for (line, cells), _ in zip(_records(path, text, separator, strict=False), range(_TITLE_ROWS), strict=False)
    ]
    if not candidates:
        raise FileError(f"{path} is empty.")
    *_, first, _, separator = max(candidates)
    (_, header), *records = [record for record in _records(path, text, separator, strict=True) if record[0] >= -first]
    rows = []
    for line, cells in records:
        if any(map(str.strip, cells[len(header) :])):
            raise FileError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotes around a cell that holds {separator!r}."
            )
        rows.append((f"{path}, line {line}", (cells + [""] * len(header))[: len(header)]))
    return Table(header, rows)


def _records(path: Path, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(f"{path}, line {line}: a quoted cell is not closed properly ({error}).") from None
