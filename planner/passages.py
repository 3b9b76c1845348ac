"""Cutting a state into passages, and finding those that are most like a question. No rule here knows a language."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from asktree.planner.chain import Floats
from asktree.planner.paths import Steps
from asktree.planner.questions import Content, as_text

LISTED = 3  # for one answer
LONGEST = 500  # characters
_SHORTEST = 150  # unless the text or its page ends sooner
PAGE_END = "\f"
GAP = "\n\n[…]\n\n"  # for the model, between passages that did not stand together
# Where a passage may end, from best to worst. A text with none of these is cut at the limit.
_ENDS = [
    re.compile(end)
    for end in (r"\n\s*\n", r"[.!?;:。！？؟।]\s*\n", r"[.!?؟।]\s|[。！？]", r"\n", r"[;,:،]\s|[；，、]", r"\s")
]
_RUN = 4  # characters that stand for a word
_WIDE_RUN = 2  # likewise, in scripts whose characters hold more


class Passage(NamedTuple):
    text: str
    start: int  # in characters of the state, or of the value at `steps`
    steps: Steps
    page: int | None

    @property
    def path(self) -> str:
        return "".join(map(_written, self.steps)).removeprefix(".")

    def described(self) -> dict[str, Any]:
        found: dict[str, Any] = {"text": self.text, "start": self.start, "end": self.start + len(self.text)}
        if self.steps:
            found["path"] = self.path
        return found if self.page is None else found | {"page": self.page}


def quote_passage(described: Mapping[str, Any]) -> str:
    """For a reader: where it is, and its text."""
    place = [described.get("option"), described.get("path"), f"page {described['page']}" if "page" in described else ""]
    return f"[{', '.join(filter(None, place))}] {described['text']}".removeprefix("[] ")


def cut_into_passages(value: Any, steps: Steps = (), whole_items: bool = False) -> Iterator[Passage]:
    """A value that is no text counts as its JSON. With `whole_items`, so does a short object or list in the state."""
    if isinstance(value, dict | list) and not (whole_items and steps and _is_short(value)):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from cut_into_passages(item, (*steps, step), whole_items)
        return
    pages = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split(PAGE_END)
    offset = 0
    for number, page in enumerate(pages, 1):
        for start, end in _spans(page):
            if text := page[start:end].strip():
                yield Passage(text, offset + page.index(text, start), steps, number if len(pages) > 1 else None)
        offset += len(page) + 1


def alone(passage: Passage, keeps_places: bool) -> Content:
    """A state with only this passage, at its path. With `keeps_places`, a list's other items are null."""
    value: Content = passage.text
    for step in reversed(passage.steps):
        value = {step: value} if isinstance(step, str) else [*[None] * (step if keeps_places else 0), value]
    return value


class Wording:
    """TF-IDF over runs of characters."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = list(map(_runs, texts))
        holders = Counter(run for found in counts for run in found)
        self._rarity = {run: math.log((1 + len(texts)) / held) for run, held in holders.items()}
        self._vectors = list(map(self._vector, counts))

    def likeness(self, text: str) -> Floats:
        asked = self._vector(_runs(text))
        return np.array([sum(weight * found.get(run, 0.0) for run, weight in asked.items()) for found in self._vectors])

    def _vector(self, counts: Counter[str]) -> dict[str, float]:
        weights = {run: (1 + math.log(count)) * self._rarity.get(run, 0.0) for run, count in counts.items()}
        length = math.hypot(*weights.values()) or 1.0
        return {run: weight / length for run, weight in weights.items()}


def _is_short(value: Content) -> bool:
    return len(value) <= LONGEST and len(as_text(value)) <= LONGEST


def _spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while len(text) - start > LONGEST:
        ends = ([found.end() for found in end.finditer(text, start + _SHORTEST, start + LONGEST)] for end in _ENDS)
        end = next(filter(None, ends), [start + LONGEST])[-1]
        yield start, end
        start = end
    yield start, len(text)


def _runs(text: str) -> Counter[str]:
    plain = " ".join(text.casefold().split())
    return Counter(plain[at : at + (_WIDE_RUN if letter >= "\u2e80" else _RUN)] for at, letter in enumerate(plain))


def _written(step: str | int) -> str:
    return f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]"
