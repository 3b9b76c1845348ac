"""Text and JSON files, as editors and spreadsheets save them."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from asktree.errors import FileError, RequestError
from asktree.parsing import parse_json


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file's name, or a line of it, before the message of a fault found inside."""
    try:
        yield
    except (FileError, RequestError) as error:
        raise FileError(f"{place}: {error}") from None


def utf16_to_utf8(content: bytes) -> bytes:
    """Windows tools save UTF-16 with a byte order mark. Anything else is returned as it is."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeDecodeError):
            return content.decode("utf-16").encode()
    return content


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with a byte order mark, or else Windows-1252. Every line ends in a line feed."""
    content = utf16_to_utf8(path.read_bytes())
    if content.startswith((b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")) or b"\0" in content[:64]:
        raise FileError(f"{path} is not a text file. Save it as CSV or JSON Lines, in UTF-8.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        # Where some characters are UTF-8, the rest is damage, and Windows-1252 would garble the good ones.
        if not content.decode(errors="ignore").isascii() or set(content) & set(b"\x81\x8d\x8f\x90\x9d"):
            raise FileError(f"{path}, line {line}: not valid UTF-8. Save the file as UTF-8.") from None
        text = content.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    text = read_text(path)
    with located(path):
        return parse_json(text.encode(), "the file")


def read_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of JSON Lines, or of one JSON array, with its place."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        values = [(f"{path}, item {number}", value) for number, value in enumerate(read_json(path), 1)]
    else:
        values = []
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                with located(place := f"{path}, line {number}"):
                    values.append((place, parse_json(line.encode(), "the line")))
    for place, value in values:
        if not isinstance(value, dict):
            raise FileError(f"{place}: a row must be a JSON object.")
        yield place, value
