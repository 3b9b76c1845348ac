"""A run's progress on disk: a line that says what the run is, then a line of new cells for each row that is done."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from asktree.errors import FileError

FORMAT = 1
_SYNC_EVERY = 5  # seconds; a power cut costs no more


class Progress:
    """Lines are only added. One that was cut off is dropped at the next start, with all after it."""

    def __init__(self, path: Path, file: BinaryIO, run: Mapping[str, str]) -> None:
        self.path, self._file, self._synced = path, file, time.monotonic()
        self.done = 0  # rows
        header = _line({"asktree_batch": FORMAT, **run})
        with path.open("rb") as lines:
            first = lines.readline()
            if header.startswith(first) and first != header:  # new, or cut off at once
                file.truncate(0)
                self._write(header)
                return
            self._check(_parse(first), run)
            end = len(first)
            for line in lines:
                if not isinstance(_parse(line), list):
                    break
                self.done, end = self.done + 1, end + len(line)
        file.truncate(end)

    def add(self, cells: list[Any]) -> None:
        self._write(_line(cells))
        self.done += 1
        if time.monotonic() - self._synced > _SYNC_EVERY:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def rows(self) -> Iterator[list[Any]]:
        with self.path.open("rb") as lines:
            next(lines)
            yield from map(json.loads, lines)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def _check(self, stored: Any, run: Mapping[str, str]) -> None:
        if not isinstance(stored, dict) or "asktree_batch" not in stored:
            raise FileError(f"{self.path} is not the progress of a batch. Move it away.")
        if stored["asktree_batch"] != FORMAT:
            raise FileError(f"{self.path} is from a later release. Upgrade asktree, or delete it to start again.")
        if changed := [what for what in run if stored.get(what) != run[what]]:
            raise FileError(
                f"cannot resume: the {' and the '.join(changed)} changed since this run began. "
                f"Undo that, or delete {self.path} to start again."
            )


@contextmanager
def open_progress(output: Path, run: Mapping[str, str]) -> Iterator[Progress]:
    """`run` has a digest of each thing that must not change. The file stays unless the block ends well."""
    path = output.with_name(f"{output.name}.progress")
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FileError(f"another batch is writing {output} now.") from None
    progress = None
    try:
        with path.open("ab", buffering=0) as file:
            yield (progress := Progress(path, file, run))
        path.unlink()
    finally:
        if progress and not progress.done:
            path.unlink(missing_ok=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
