"""Measure answers against labels, or against another server's recorded answers."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asktree.cli.flags import add_engine_flags, engine_settings
from asktree.cli.output import check_new, write_new
from asktree.cli.running import CommandError
from asktree.errors import preview
from asktree.table import printable

if TYPE_CHECKING:
    from asktree.files.rows import Row

_FAILURES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="JSON Lines of labelled or recorded requests, or a table")
    add("--questions", type=Path, metavar="FILE", help="the questions to ask of a table's rows, as JSON")
    add("--text", action="append", default=[], metavar="COLUMN", help="the state's column; several make an object")
    label = "a question's label column; by default the one named like its id. Only questions so given are asked"
    add("--label", action="append", default=[], metavar="[ID=]COLUMN", help=label)
    add("--url", help="evaluate this System One server instead of a local model (key: TYPESAFE_API_KEY)")
    add("--json", action="store_true", help="print every figure as JSON")
    add("--report", type=Path, metavar="FILE.html", help="also write a report with charts and the worst rows")
    add("--force", action="store_true", help="replace an existing report")
    add_engine_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.report and not (args.force and args.report.is_file()):
        check_new(args.report, "Pick another name, or add --force")
    evaluation = _evaluate(_read(args), args)

    from asktree.evaluation import report
    from asktree.parsing import dump_json

    text = dump_json(evaluation, indent=True) if args.json else report.as_text(evaluation).encode()
    sys.stdout.buffer.write(text + b"\n")
    sys.stdout.buffer.flush()
    if args.report:
        page = report.as_html(evaluation).encode()
        if args.force:
            args.report.unlink(missing_ok=True)
        write_new(args.report, page)
    if skipped := evaluation["unlabelled_rows"]:
        print(f"Rows without a label, left out: {skipped:,}.", file=sys.stderr)
    if failures := evaluation["failed_rows"]:
        print(f"Rows without an answer, left out: {len(failures):,}.", file=sys.stderr)
        print(*map(printable, failures[:_FAILURES_SHOWN]), sep="\n", file=sys.stderr)
    return int(bool(failures))


def _read(args: argparse.Namespace) -> dict[str, list["Row"]]:
    """Every row is checked before the model is loaded."""
    from asktree.files.rows import read_questions, read_request_rows, read_table_rows

    if args.questions:
        questions = read_questions(args.questions)
        labels = _label_columns(args.label, list(questions))
        files = {str(path): list(read_table_rows(path, questions, args.text, labels)) for path in args.files}
    elif args.text or args.label:
        raise CommandError("--text and --label are for a table, which needs --questions too.")
    else:
        files = {str(path): list(read_request_rows(path)) for path in args.files}
    for file, rows in files.items():
        if not any(row.labels for row in rows):
            raise CommandError(f"{file} has no labelled row.")
    return files


def _label_columns(flags: list[str], ids: list[str]) -> dict[str, str]:
    columns = {}
    for flag in flags:
        name, equals, column = flag.partition("=")
        if equals and name in ids:
            columns[name] = column
        elif len(ids) == 1 or flag in ids:
            columns[flag if flag in ids else ids[0]] = flag
        else:
            raise CommandError(
                f"--label {flag}: write ID=COLUMN, with one of the ids {', '.join(map(preview, ids[:20]))}."
            )
    return columns or {name: name for name in ids}


def _evaluate(files: dict[str, list["Row"]], args: argparse.Namespace) -> dict[str, Any]:
    from asktree.evaluation.run import evaluate

    if args.url:
        from asktree.client import Client

        client, model = Client(args.url, os.environ.get("TYPESAFE_API_KEY")), args.name or "jev-latest"
        return evaluate(files, lambda row: client.ask(row.request.state, row.questions, model), client.url, None)

    from asktree.engine import Engine

    engine = Engine(engine_settings(args))
    return evaluate(files, lambda row: engine.answer(row.request)["answers"], engine.name, engine.fingerprint)
