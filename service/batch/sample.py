"""A varied sample of a table's texts, as a sheet to label."""

import hashlib
import heapq
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from asktree.files.states import States
from asktree.files.table import Record, Table, cell_text, loose

_CANDIDATES = 10  # for each row of the sample
_MOST_CLUSTERS = 2000  # a larger sample is varied by chance alone
_CHARACTERS = 1000  # of a text, that it is clustered by
_DIMENSIONS = 64


class _Candidate(NamedTuple):
    key: int  # a hash of the text, so that the draw is repeatable, and takes a repeated text once
    number: int
    text: str
    record: Record


def sample_table(table: Table, states: States, size: int) -> Table:
    """The text columns of up to `size` different rows, in their order: one from each cluster of like texts."""
    candidates = _draw(table, states, size if size > _MOST_CLUSTERS else max(1000, size * _CANDIDATES))
    if len(candidates) > size:
        candidates = [candidates[index] for index in _spread([own.text for own in candidates], size)]
    records = [own.record for own in sorted(candidates, key=lambda own: own.number)]

    def narrowed() -> Iterator[Record]:
        return (record._replace(cells=[record.cells[index] for index in states.columns]) for record in records)

    header = [table.header[index] for index in states.columns]
    return replace(
        table, format="jsonl" if table.format == "parquet" else table.format, header=header, records=narrowed
    )


def _draw(table: Table, states: States, count: int) -> list[_Candidate]:
    heap: list[_Candidate] = []
    keys = set()
    for number, record in enumerate(table.records()):
        text = loose(" ".join(cell_text(record.cells[index]) for index in states.columns))
        key = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
        if text and not record.fault and key not in keys:
            keys.add(key)
            heapq.heappush(heap, _Candidate(key, number, text[:_CHARACTERS], record))
            if len(heap) > count:
                keys.remove(heapq.heappop(heap).key)
    return sorted(heap, key=lambda own: own.key)


def _spread(texts: list[str], size: int) -> list[int]:
    """Runs of characters stand for words, as not every language has spaces."""
    vectors = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), max_features=20_000, sublinear_tf=True
    ).fit_transform(texts)
    with warnings.catch_warnings(action="ignore"):  # about texts that come out alike
        points = normalize(TruncatedSVD(min(_DIMENSIONS, *vectors.shape), random_state=0).fit_transform(vectors))
        clusters = KMeans(size, n_init=1, max_iter=10, random_state=0).fit_predict(points)
    _, firsts = np.unique(clusters, return_index=True)  # the texts are in random order
    return list(dict.fromkeys([*firsts.tolist(), *range(len(texts))]))[:size]
