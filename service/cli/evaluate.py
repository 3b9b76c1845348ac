"""Measure answers against labels, or against another server's recorded answers."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asktree.cli.flags import ANSWERING, add_engine_flags, add_flags, engine_settings, flag_type
from asktree.cli.running import CommandError
from asktree.cli.tables import add_labelled_flags, read_labelled, report_left_out
from asktree.files.atomic import check_output, new_file
from asktree.files.table import SUFFIXES
from asktree.kinds import SHARE
from asktree.terminal import printable

if TYPE_CHECKING:
    from asktree.files.rows import Row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_labelled_flags(parser)
    add("--url", help="evaluate this System One server instead of a local model (key: TYPESAFE_API_KEY)")
    add("--json", action="store_true", help="print every figure as JSON")
    add("--report", type=Path, metavar="FILE.html", help="also write a report with charts and the wrong rows")
    add("--answers", type=Path, metavar="TABLE", help="also write every row's answer, as CSV, xlsx or another table")
    add("--evidence", action="store_true", help="find the passages behind each answer, for the report and --json")
    add("--force", action="store_true", help="replace an existing report or table")
    add("--baseline", type=Path, metavar="FILE", help="compare with this earlier --json, and exit 1 on a real loss")
    add("--fail-under", type=flag_type(SHARE), metavar="SHARE", help="exit 1 if a question's accuracy is under this")
    add_engine_flags(parser)
    add_flags(parser, ANSWERING)


def run(args: argparse.Namespace) -> int:
    local = {"--profile": args.profile, "--escalate-to": args.escalate_to, "--passages": args.passages}
    if args.url and (flag := next((flag for flag, value in local.items() if value), None)):
        raise CommandError(f"{flag} is for a local model. With --url, give it to that server instead.")
    if (args.evidence or args.passages) and args.escalate_to:
        flag = "--evidence" if args.evidence else "--passages"
        raise CommandError(f"{flag} cannot go with --escalate-to, which asks each model by itself.")
    if args.answers and (args.answers.suffix.lower() not in SUFFIXES or args.answers == args.report):
        raise CommandError(f"--answers needs a file of its own, with one of the suffixes {', '.join(SUFFIXES)}.")
    for output in filter(None, (args.report, args.answers)):
        check_output(output, args.force, [*args.files, args.questions, args.baseline])

    from asktree.evaluation import report
    from asktree.evaluation.answer_table import write_answers
    from asktree.evaluation.compare import compare, read_baseline
    from asktree.wire.parsing import dump_json

    baseline = read_baseline(args.baseline) if args.baseline else None
    files = {
        name: [replace(row, request=row.request._replace(wants_evidence=args.evidence)) for row in rows]
        for name, rows in read_labelled(args, places=baseline.places if baseline else ()).items()
    }
    evaluation = _evaluate(files, args)
    if baseline:
        evaluation["baseline"] = compare(evaluation, baseline)
    text = dump_json(evaluation, indent=True) if args.json else report.as_text(evaluation).encode()
    sys.stdout.buffer.write(text + b"\n")
    sys.stdout.buffer.flush()
    if args.report:
        with new_file(args.report, args.force) as file:
            file.write(report.as_html(evaluation).encode())
    if args.answers:
        with new_file(args.answers, args.force) as file:
            write_answers(file, SUFFIXES[args.answers.suffix.lower()], evaluation)
    report_left_out(evaluation["unlabelled_rows"], evaluation["failed_rows"])
    misses = list(_misses(evaluation, args.fail_under))
    for miss in misses:
        print(printable(f"The gate failed: {miss}."), file=sys.stderr)
    if (baseline or args.fail_under is not None) and not (misses or evaluation["failed_rows"]):
        print("The gate passed.", file=sys.stderr)
    return int(bool(misses or evaluation["failed_rows"]))


def _misses(evaluation: dict[str, Any], least: float | None) -> Iterator[str]:
    """A gate that had nothing to measure has not passed."""
    if least is not None:
        measured = {question["id"] for question in evaluation["questions"]}
        for name in sorted({learned["id"] for learned in evaluation["fitted_on"]} - measured):
            yield f"the profile was fitted on every row of {name}"
        for question in evaluation["questions"]:
            if question["accuracy"] < least:
                yield f"{question['id']} has {question['accuracy']:.3f}, which is under {least:g}"
        for found in evaluation["sets"]:
            if found["wholly_right"] < least:
                yield f"{found['id']} is wholly right in {found['wholly_right']:.3f}, which is under {least:g}"
    if "baseline" in evaluation:
        differences = evaluation["baseline"]["differences"]
        if not differences:
            yield "the baseline has none of these rows"
        for found in differences:
            if found["is_loss"]:
                yield f"{found['id']} fell from {found['earlier_accuracy']:.3f} to {found['accuracy']:.3f}"


def _evaluate(files: dict[str, list["Row"]], args: argparse.Namespace) -> dict[str, Any]:
    from asktree.evaluation.run import asking, evaluate, evaluate_assembly

    if args.url:
        from asktree.answering.evidencing import Evidencing
        from asktree.answering.remote import Remote
        from asktree.wire.client import Server

        server = Server.at(args.url, args.name or "jev-latest")
        remote = Remote(server)
        evaluation = evaluate(files, asking(Evidencing(remote)), server.shown, None)
        return evaluation | {"fingerprint": remote.reported_fingerprint}

    from asktree.assembly import assemble

    return evaluate_assembly(files, assemble(engine_settings(args)))
