"""Having another model, or a server, label the rows that have no label."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from asktree.batch.progress import Progress, open_progress, recall_second_adapter, second_adapters
from asktree.engine import Engine
from asktree.errors import FileError
from asktree.evaluation.collect import Ask, ask_engine, ask_server, read_verdict
from asktree.files.rows import Row
from asktree.settings import Settings, is_url
from asktree.wire.client import named_server

log = logging.getLogger(__name__)


@contextmanager
def taught_rows(
    rows: Sequence[Row], teacher: str, settings: Settings, output: Path, skip: frozenset[str]
) -> Iterator[tuple[list[Row], list[str]]]:
    """The rows with the teacher's labels, and a message for each that it refused. The ids in `skip` need none.

    Its answers stay beside `output` until the block ends well, so that they are never asked for twice.
    """
    gaps = {number: row.only(set(row.questions) - set(row.labels) - skip) for number, row in enumerate(rows)}
    gaps = {number: row for number, row in gaps.items() if row.questions}
    digest = hashlib.sha256(json.dumps([[row.request.state, row.questions] for row in gaps.values()]).encode())
    made_with = {"limits": [settings.ctx, settings.max_request_tokens], "second": second_adapters(teacher)}
    with open_progress(output, {"rows or questions": digest.hexdigest(), "teacher": teacher}, made_with) as progress:
        if progress.done < len(gaps):
            _ask_the_rest(list(gaps.values()), _connect(teacher, settings, output), progress)
        taught, failures = list(rows), []
        for number, (labels, error) in zip(gaps, progress.rows(), strict=True):
            taught[number] = replace(rows[number], labels=rows[number].labels | labels, taught=frozenset(labels))
            failures += [f"{rows[number].place}, at the teacher: {error}"] * bool(error)
        if not failures or len(failures) < len(gaps):
            yield taught, failures
            return
    raise FileError(f"the teacher answered no row, so nothing was written. {failures[0]}")


def _connect(teacher: str, settings: Settings, output: Path) -> Ask:
    if is_url(teacher):
        return partial(ask_server, *named_server(teacher))
    adapter = recall_second_adapter(output, teacher)
    return partial(ask_engine, Engine(replace(settings.for_model(teacher), adapter=adapter)))


def _ask_the_rest(rows: list[Row], ask: Ask, progress: Progress) -> None:
    left, total = rows[progress.done :], len(rows)
    log.info("The teacher has %s of %s rows left to answer", f"{len(left):,}", f"{total:,}")
    responses = tqdm(ask(left), "Teacher", total, initial=progress.done, unit="row", disable=None, leave=False)
    for row, answers in zip(left, responses, strict=True):
        if isinstance(answers, Exception):
            progress.add([{}, str(answers)])
        else:
            progress.add([{name: read_verdict(row, answers, name).outcome for name in row.questions}, None])
