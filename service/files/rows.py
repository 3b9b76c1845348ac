"""Labelled rows, from JSON Lines of requests or from a table and a file of questions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asktree.errors import FileError, preview
from asktree.files.labels import read_label
from asktree.files.tables import JSON_SUFFIXES, Table, loose, read_table
from asktree.files.text import located, read_json, read_objects
from asktree.planner.answers import Verdict, read_answer
from asktree.schema import Request, validate_request


@dataclass(frozen=True)
class Row:
    place: str
    request: Request  # with its labelled questions only
    questions: dict[str, Any]  # the same, as the wire has them
    labels: dict[str, str]  # question id → outcome
    recorded: dict[str, Verdict]  # where the labels are another server's answers


def read_questions(path: Path) -> dict[str, Any]:
    """Questions by id, or a whole request that has them."""
    value = read_json(path)
    if isinstance(value, dict) and isinstance(value.get("questions"), dict):
        inner = value["questions"]
        value = value if isinstance(inner.get("type"), str) else inner
    with located(path):
        _validate("", value)
    return dict(value)


def read_request_rows(path: Path) -> Iterator[Row]:
    """Rows of `state`, `questions` and `expected`, or of a recorded `request` and `response`."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise FileError(f"{path} is a table. Give its questions with --questions.")
    for place, row in read_objects(path):
        with located(place):
            if "expected" in row:
                yield _labelled(place, row)
            elif isinstance(row.get("request"), dict) and isinstance(row.get("response"), dict):
                yield _recorded(place, row["request"], row["response"])
            else:
                raise FileError("a row needs `expected`, or `request` and `response`. A table needs --questions.")


def read_table_rows(
    path: Path, questions: dict[str, Any], text_columns: Sequence[str], label_columns: Mapping[str, str]
) -> Iterator[Row]:
    """`label_columns` maps question ids to columns. Several text columns make an object state."""
    table = read_table(path, [*(text_columns or ["text", "state"]), *label_columns.values()])
    with located(path):
        labels_at = {name: table.column(column) for name, column in label_columns.items()}
        texts_at = [table.column(column) for column in text_columns] or [_text_column(table, set(labels_at.values()))]
    parsed = _validate("", questions).questions
    for place, cells in table.rows:
        with located(place):
            values = [cells[index] for index in texts_at]
            if path.suffix.lower() not in JSON_SUFFIXES:
                values = [value.strip() for value in values]
            state = dict(zip(text_columns, values, strict=True)) if len(values) > 1 else values[0]
            labels = {name: read_label(cells[index], name, parsed[name]) for name, index in labels_at.items()}
            yield _row(place, Request("jev-latest", _validate(state, questions).state, parsed), questions, labels)


def _text_column(table: Table, taken: set[int]) -> int:
    others = [index for index, name in enumerate(table.header) if index not in taken and name.strip()]
    found = [index for index in others if loose(table.header[index]) in ("text", "state")] or others
    if len(found) != 1:
        raise FileError(f"which column is the text? Give --text one of {', '.join(map(preview, table.header[:20]))}.")
    return found[0]


def _labelled(place: str, row: dict[str, Any]) -> Row:
    request, expected = validate_request(row, model_optional=True), row["expected"]
    if not isinstance(expected, dict):
        raise FileError("`expected` must be an object of labels by question id.")
    labels: dict[str, str | None] = {}
    for name, label in expected.items():
        if (question := request.questions.get(name)) is None:
            raise FileError(f"`expected` names {preview(name)}, which is not among the row's questions.")
        # In this format an integer is always a level's index, and "" can be an option.
        exact = (question.type, type(label)) in (("score", int), ("choice", str)) and str(label) in question.criteria
        labels[name] = str(label) if exact else read_label(label, name, question)
    return _row(place, request, row["questions"], labels)


def _recorded(place: str, sent: dict[str, Any], response: dict[str, Any]) -> Row:
    request = validate_request(sent, model_optional=True)
    try:
        verdicts = {name: read_answer(response.get("answers"), name, own) for name, own in request.questions.items()}
    except ValueError as error:
        raise FileError(f"the response {error}") from None
    return _row(place, request, sent["questions"], {name: own.outcome for name, own in verdicts.items()}, verdicts)


def _row(
    place: str,
    request: Request,
    questions: dict[str, Any],
    labels: Mapping[str, str | None],
    recorded: dict[str, Verdict] | None = None,
) -> Row:
    given = {name: label for name, label in labels.items() if label is not None}
    asked = Request("jev-latest", request.state, {name: request.questions[name] for name in given})
    return Row(place, asked, {name: questions[name] for name in given}, given, recorded or {})


def _validate(state: Any, questions: Any) -> Request:
    return validate_request({"state": state, "questions": questions}, model_optional=True)
