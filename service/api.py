"""The Python API."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asktree.engine import Engine
from asktree.errors import RequestError
from asktree.parsing import parse_json
from asktree.planner.chain import Step
from asktree.planner.questions import Content
from asktree.schema import validate_request
from asktree.settings import DEFAULT_MODEL, Precision, Readout, Settings
from asktree.stats import Stats


class Decider:
    """A loaded model, from `asktree.load`. Threads may share it; their requests run one after another."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._engine.name

    @property
    def fingerprint(self) -> str:
        """Changes whenever weights, adapter, recipe, readout or precision do. It does not cover your own `steps`."""
        return self._engine.fingerprint

    @property
    def stats(self) -> Stats:
        """A copy of the counters as they are now."""
        return replace(self._engine.stats)

    def decide(self, state: Content, questions: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Returns what `POST /v1/systemone` would: `model`, `answers` by question id, and `usage`.

        Raises RequestError for a malformed request or one over a limit, and InferenceError if a call fails.
        """
        try:
            body = json.dumps({"state": state, "questions": questions}, allow_nan=False, default=_as_dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"the request cannot be written as JSON: {error}.") from None
        request = validate_request(parse_json(body.encode()), model_optional=True)
        with self._lock:
            return self._engine.answer(request)


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    adapter: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    readout: Readout = "names",
    precision: Precision = "exact",
    ctx: int | None = None,
    max_request_tokens: int = Settings.max_request_tokens,
    cache_bytes: int | None = None,
    steps: Sequence[Step] = (),
) -> Decider:
    """Loads a hub id (`owner/name[@revision]`) or a folder, downloading and converting it the first time.

    The arguments match the flags of `asktree serve`. `steps` end the readout chain. Raises ModelError.
    """
    settings = Settings(
        os.fspath(model),
        adapter=None if adapter is None else os.fspath(adapter),
        threads=threads,
        readout=readout,
        precision=precision,
        ctx=ctx,
        max_request_tokens=max_request_tokens,
        cache_bytes=cache_bytes,
    )
    return Decider(Engine(settings, steps))


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
