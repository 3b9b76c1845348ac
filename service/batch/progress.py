"""A run's progress on disk: a line that says what the run is, then a line of new cells for each row that is done."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from asktree.errors import FileError
from asktree.models.store.conversions import is_converted, is_local
from asktree.models.store.source import find_source
from asktree.profiles.selection import Selection
from asktree.settings import DEFAULT_CTX, DEFAULT_MODEL, Settings, is_url

FORMAT = 2
_MODEL_1 = "ibm-granite/granite-4.0-350m"  # the default under format 1
_LIMITS_1 = [8192, 131_072]  # it does not record its own
# Release 0.2.0 does not record a second model's adapter. These were its defaults.
_SECOND_ADAPTERS = {"ibm-granite/granite-4.0-350m": "decide-2", "huggingfacetb/smollm3-3b": "large-1"}
_SYNC_EVERY = 5  # seconds; a power cut costs no more


class Progress:
    """Lines are only added. One that was cut off is dropped at the next start, with all after it."""

    def __init__(self, path: Path, file: BinaryIO, run: Mapping[str, str], made_with: Mapping[str, Any]) -> None:
        self.path, self._file, self._synced = path, file, time.monotonic()
        self.done = 0  # rows
        header = _line({"asktree_batch": FORMAT, **run, "made_with": made_with})
        with path.open("rb") as lines:
            first = lines.readline()
            if header.startswith(first) and first != header:  # new, or cut off at once
                file.truncate(0)
                self._write(header)
                return
            self._check(_parse(first), run)
            end, limits = len(first), _parse(first).get("made_with", {}).get("limits", _LIMITS_1)
            other_limits = limits != made_with.get("limits", limits)
            for line in lines:
                if not isinstance(cells := _parse(line), list):
                    break
                if other_limits and "over the limit of" in str(cells[-1]):
                    raise FileError(
                        f"cannot resume: row {self.done + 1:,} was over a limit, and --ctx or --max-request-tokens "
                        f"changed since this run began. Undo that, or delete {path} to start again."
                    )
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
        if stored["asktree_batch"] not in (1, FORMAT):
            raise FileError(f"{self.path} is from a later release. Upgrade asktree, or delete it to start again.")
        if changed := [what for what in run if stored.get(what) != run[what]]:
            raise FileError(
                f"cannot resume: the {' and the '.join(changed)} changed since this run began. "
                f"Undo that, or delete {self.path} to start again."
            )


@contextmanager
def open_progress(output: Path, run: Mapping[str, str], made_with: Mapping[str, Any]) -> Iterator[Progress]:
    """`run` has a digest of each thing that must not change. The file stays unless the block ends well."""
    path = _path_of(output)
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FileError(f"another run is writing {output} now.") from None
    progress = None
    try:
        with path.open("ab", buffering=0) as file:
            yield (progress := Progress(path, file, run, made_with))
        path.unlink()
    finally:
        if progress and not progress.done:
            path.unlink(missing_ok=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def made_with(settings: Settings, selection: Selection) -> dict[str, Any]:
    """The settings that decide its cells, with the defaults filled in."""
    model = settings.model or DEFAULT_MODEL
    adapter = settings.adapter or (None if is_converted(model) else selection.folder.adapter_name)
    chosen = {"readout": selection.readout, "precision": selection.precision, "whole_state": settings.whole_state}
    limits, second = [settings.ctx or DEFAULT_CTX, settings.max_request_tokens], second_adapters(settings.escalate_to)
    first = {"model": model, "adapter": adapter, **chosen, "recipe": selection.recipe.chosen_as}
    return {**first, "limits": limits, "second": second}


def second_adapters(model: str | None) -> dict[str, str]:
    """The adapter that this release gives a teacher or a model to escalate to, if any, under the model's hub id."""
    if not model or is_url(model) or is_local(model):
        return {}
    source = find_source(model)
    return {source.name.lower(): source.default_adapter} if source.default_adapter else {}


def recall_second_adapter(output: Path, model: str | None) -> str | None:
    """The one that a half-done run began with. None leaves it to the default."""
    stored = header.get("made_with", {}).get("second", _SECOND_ADAPTERS) if (header := _header(output)) else {}
    return next(map(stored.get, second_adapters(model)), None)


def recall(output: Path, settings: Settings) -> Settings:
    """Fills in what is unset from a run that is half done, so that it ends as it began."""
    settings = replace(settings, escalate_adapter=recall_second_adapter(output, settings.escalate_to))
    if settings.profiles or not (header := _header(output)):
        return settings
    stored = {name: value for name, value in header.get("made_with", {}).items() if name not in ("limits", "second")}
    if header.get("asktree_batch") == 1:  # it was made with that release's defaults
        model = settings.model or _MODEL_1
        adapter = "decide-1" if model.lower().partition("@")[0] == _MODEL_1 else None
        stored = {"model": model, "adapter": adapter, "readout": "names", "precision": "exact"}
        if (settings.adapter or adapter) in (None, "none") and not is_converted(model):
            stored["recipe"] = "plain-1"
    if settings.model not in (None, stored.get("model")):
        return settings
    return replace(settings, **{name: getattr(settings, name) or value for name, value in stored.items()})


def _header(output: Path) -> dict[str, Any]:
    if not _path_of(output).is_file():
        return {}
    with _path_of(output).open("rb") as lines:
        header = _parse(lines.readline())
    return header if isinstance(header, dict) else {}


def _path_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.progress")


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
