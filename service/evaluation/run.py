"""Evaluating several files' rows."""

import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from tqdm import tqdm

from asktree.errors import FileError
from asktree.evaluation.collect import Ask, collect
from asktree.evaluation.metrics import measure
from asktree.files.rows import Row

FORMAT = 1  # of the result, which `eval --json` prints


def evaluate(files: Mapping[str, list[Row]], ask: Ask, model: str, fingerprint: str | None) -> dict[str, Any]:
    questions: list[dict[str, Any]] = []
    failures, asked, seconds = [], 0, 0.0
    for file, rows in files.items():
        labelled, began = [row for row in rows if row.labels], time.perf_counter()
        collected = collect(tqdm(labelled, desc=file, unit="row", disable=None, leave=False), ask(labelled))
        seconds += time.perf_counter() - began
        asked += len(labelled)
        failures += collected.failures
        questions += [{"file": file, "id": name, **measure(observations)} for name, observations in collected.questions]
    if not questions:
        raise FileError(f"no row got an answer. {''.join(failures[:1])}")
    return {
        "format": FORMAT,
        "model": model,
        "fingerprint": fingerprint,
        "seconds_per_row": seconds / asked,
        "unlabelled_rows": sum(map(len, files.values())) - asked,
        "failed_rows": failures,
        "mean_accuracy": fmean(question["accuracy"] for question in questions),
        "mean_calibration_error": fmean(question["calibration_error"] for question in questions),
        "questions": questions,
    }
