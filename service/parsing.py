"""Bytes ↔ JSON, with nothing changed in silence and nothing built before its size is known.

Requests are read by the standard library: orjson drops one of two equal keys and rounds large integers.
"""

import json
import math
from collections import Counter
from typing import Any, NoReturn

import numpy as np
import orjson

from asktree.errors import RequestError, preview

MAX_BODY_BYTES = 32 << 20
MAX_DEPTH = 64
MAX_VALUES = 300_000  # room for the most questions, each with the most options

_CHUNK = 1 << 20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


class EncodingError(RequestError):
    """The bytes are not UTF-8."""


class _Repeated(dict[str, Any]):
    key: str


def parse_json(body: bytes, what: str = "the request") -> Any:
    if len(body) > MAX_BODY_BYTES:
        raise RequestError(f"{what} is over the limit of {MAX_BODY_BYTES:,} bytes.", kind="too_long")
    _check_structure(body, what)
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EncodingError(f"{what} is not valid UTF-8 (byte {error.start}). Save or send it as UTF-8.") from None
    repeats: list[_Repeated] = []

    def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) == len(pairs):
            return result
        repeats.append(_Repeated(result))
        repeats[-1].key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        return repeats[-1]

    try:
        value = json.loads(
            text, object_pairs_hook=make_object, parse_float=_float, parse_int=_int, parse_constant=_out_of_range
        )
    except json.JSONDecodeError as error:
        raise RequestError(f"{what} is not valid JSON: {error}.", kind="json_invalid") from None
    if repeats or "\\ud" in text or "\\uD" in text:
        _find_fault(value, ())
    return value


def dump_json(value: Any, indent: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0)
    except orjson.JSONEncodeError:  # a score's legend may hold an integer past 64 bits
        return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2 if indent else None).encode()


def _check_structure(body: bytes, what: str) -> None:
    """Bounds nesting and the number of values. Parsed, `[[],[],…]` takes twenty times its size."""
    quoted = depth = values = 0
    escaped = False
    for start in range(0, len(body), _CHUNK):
        chunk = body[start + escaped : start + _CHUNK].replace(b"\\\\", b"")
        escaped = chunk.endswith(b"\\")
        marks = np.frombuffer(chunk.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
        quotes = marks == ord('"')
        inside = np.logical_xor.accumulate(quotes) ^ bool(quoted)
        quoted ^= int(np.count_nonzero(quotes)) & 1
        marks = marks[~inside & ~quotes]
        opens, closes = np.isin(marks, list(b"[{")), np.isin(marks, list(b"]}"))
        values += len(marks) - int(closes.sum())
        depths = depth + np.cumsum(opens.astype(np.int64) - closes)
        if depths.max(initial=0) > MAX_DEPTH:
            raise RequestError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels.", kind="too_deep")
        if values > MAX_VALUES:
            raise RequestError(f"{what} holds more than the limit of {MAX_VALUES:,} JSON values.", kind="too_long")
        depth = int(depths[-1]) if len(depths) else depth


def _find_fault(value: Any, loc: tuple[str | int, ...]) -> None:
    """Raises at the first repeated key or lone surrogate."""
    if isinstance(value, _Repeated):
        raise RequestError(f"the key {preview(value.key)} appears twice.", (*loc, value.key), "duplicate_key")
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            message = f"{value[error.start]!a} is half of a surrogate pair, which is no character."
            raise RequestError(message, loc, "string_unicode") from None
    elif isinstance(value, dict):
        for key, item in value.items():
            _find_fault(key, loc)
            _find_fault(item, (*loc, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _find_fault(item, (*loc, index))


def _int(text: str) -> int:
    return int(text) if len(text) <= 400 else _out_of_range(text)  # longer ones take quadratic time


def _float(text: str) -> float:
    value = float(text)
    underflow = value == 0 and text.lower().partition("e")[0].strip("-0.")
    return value if math.isfinite(value) and not underflow else _out_of_range(text)


def _out_of_range(text: str) -> NoReturn:
    raise RequestError(f"the number {preview(text)} is out of range. Send it as a string.", kind="json_invalid")
