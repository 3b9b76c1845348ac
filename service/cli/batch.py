"""Answer questions about every row of a table, and write it back with the answers as new columns."""

import argparse
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from asktree.cli.flags import ANSWERING, add_engine_flags, add_flags, engine_settings, flag_type
from asktree.cli.running import SOME_FAILED, CommandError
from asktree.cli.tables import add_table_flags, table_options
from asktree.errors import preview
from asktree.files.atomic import check_output, check_standard_output, new_file
from asktree.files.table import SUFFIXES, Format, Table, loose
from asktree.kinds import whole
from asktree.terminal import printable

if TYPE_CHECKING:
    from asktree.batch.run import Answer, Summary
    from asktree.files.questions import Questionnaire
    from asktree.files.states import States
    from asktree.lineup import Lineup
    from asktree.wire.client import Server

_CONNECTIONS = 4  # to the server of --url


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        type=Path,
        metavar="INPUT",
        help="CSV, TSV, JSON Lines, Parquet or xlsx, or a folder of documents; - is standard input",
    )
    add("--output", type=Path, default=Path("-"), metavar="OUTPUT", help="the new file; by default standard output")
    add("--format", choices=get_args(Format), help="the output's format; by default its suffix's, or the input's")
    add("--force", action="store_true", help="replace an existing output")
    add_table_flags(parser)
    add("--probabilities", action="store_true", help="also add a column for each outcome's probability")
    add("--evidence", action="store_true", help="also add a column with the passages behind each answer")
    sample = "write N varied rows as a sheet to label; with --profile, unlabelled ones that it is unsure of"
    add("--sample", type=flag_type(whole(1)), metavar="N", help=sample)
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster; 'local' starts one. --threads is for each worker")
    add("--url", help="have this System One server answer, instead of a local model (key: TYPESAFE_API_KEY)")
    add_engine_flags(parser)
    add_flags(parser, ANSWERING)


def run(args: argparse.Namespace) -> int:
    from asktree.files.questions import read_questions
    from asktree.files.reading import STANDARD, describe, open_table, report_reading
    from asktree.files.states import States, wanted_columns
    from asktree.files.text import located

    local = {
        "--profile": args.profile,
        "--escalate-to": args.escalate_to,
        "--ray": args.ray,
        "--sample": args.sample,
        "--passages": args.passages,
    }
    if args.url and (flag := next((flag for flag, value in local.items() if value), None)):
        raise CommandError(f"{flag} is for a local model, and cannot go with --url.")
    if args.output == STANDARD:
        args.output = None
        check_standard_output(args.input)
    else:
        check_output(args.output, args.force, [args.input, args.questions])
        args.format = args.format or SUFFIXES.get(args.output.suffix.lower())
        if not args.format:
            raise CommandError(f"{args.output} has none of the suffixes {', '.join(SUFFIXES)}. Use one, or --format.")
    if args.output and args.input.is_dir() and args.output.resolve().is_relative_to(args.input.resolve()):
        raise CommandError("the output would be read as a document when the run resumes. Write it outside the folder.")
    if not args.questions and (args.text or args.sample):
        raise CommandError("--text and --sample need --questions.")
    asked = read_questions(args.questions) if args.questions else None
    with open_table(args.input, wanted_columns(asked, args.text) if asked else [], table_options(args)) as table:
        args.format = args.format or table.format
        if not args.output and args.format in ("parquet", "xlsx") and sys.stdout.isatty():
            raise CommandError(f"{args.format} is not for a terminal. Give --output, or --format csv.")
        with located(describe(args.input)):
            states = States(table, asked, args.text, dict.fromkeys(asked.wire, "")) if asked else None
        report_reading(args.input, table, sum(1 for _ in table.records()), {"text": states.columns if states else ()})
        if asked and states and args.sample:
            return _sample(args, table, asked, states)
        return _answer(args, table, asked, states)


def _answer(args: argparse.Namespace, table: Table, asked: "Questionnaire | None", states: "States | None") -> int:
    from asktree.batch.run import Batch, lineup_for
    from asktree.batch.sheets import QuestionSheet, RequestSheet
    from asktree.planner.matching import Fits
    from asktree.wire.client import Server

    began = time.perf_counter()
    sheet: QuestionSheet | RequestSheet | None = None if asked else RequestSheet(table, args.evidence)
    lineup = Server.at(args.url, args.name) if args.url else lineup_for(args.output, engine_settings(args))
    if asked and states:
        fits, escalates = (Fits(), False) if isinstance(lineup, Server) else (lineup.fits, bool(lineup.second))
        sheet = QuestionSheet(table, asked, states, args.probabilities, fits, escalates, args.evidence, args.passages)
    assert sheet
    batch = Batch(table, sheet, _answering(lineup, args.ray), args.format)
    if args.output:
        asking = [asked and [asked.wire, asked.columns], args.text, args.probabilities, asdict(table_options(args))]
        asking += [flag for flag in ("evidence", "passages") if getattr(args, flag)]
        batch.to_file(args.output, args.force, lineup, asking)
    else:
        batch.to_stream(sys.stdout.buffer)
        sys.stdout.buffer.flush()
    _report(batch.summary, sheet.columns[-1].name, time.perf_counter() - began)
    return SOME_FAILED if batch.summary.failed else 0


def _answering(lineup: "Lineup | Server", ray: str | None) -> "Answer":
    from asktree.answering.evidencing import Evidencing
    from asktree.answering.joining import Joining
    from asktree.answering.remote import Remote
    from asktree.assembly import Assembly
    from asktree.batch.cluster import run_on_ray
    from asktree.batch.local import run_tasks
    from asktree.wire.client import Server

    if isinstance(lineup, Server):
        return partial(run_tasks, Joining(Evidencing(Remote(lineup, connections=_CONNECTIONS))))
    if ray:
        return partial(run_on_ray, ray, lineup)
    return lambda tasks: run_tasks(Assembly(lineup).answerer, tasks)


def _report(summary: "Summary", error_column: str, seconds: float) -> None:
    answered = summary.rows - summary.blank - summary.failed
    counts = f"{answered:,} answered, {summary.blank:,} blank, {summary.failed:,} failed"
    print(f"{summary.rows:,} rows in {seconds:,.0f} s: {counts}.", file=sys.stderr)
    if summary.failed:
        print(printable(f"See the column {preview(error_column)}. First, {summary.first_error}"), file=sys.stderr)


def _allowed_answers(asked: "Questionnaire", name: str) -> list[str]:
    """None for a set, whose cell may list several."""
    from asktree.planner.answers import display_outcome

    question = asked.questions.get(name)
    return [display_outcome(question, outcome) for outcome in question.criteria] if question else []


def _sample(args: argparse.Namespace, table: Table, asked: "Questionnaire", states: "States") -> int:
    from asktree.assembly import assemble
    from asktree.batch.sample import sample_doubts, sample_table
    from asktree.files.states import GUESS_COLUMNS
    from asktree.files.writing import Column, survey, write_table
    from asktree.profiles.selection import read_profiles

    texts = [loose(table.header[index]) for index in states.columns]
    if twice := next((name for name in asked.wire if loose(name) in texts), None):
        raise CommandError(f"{preview(twice)} is both a text column and a question's id. Rename the question.")
    columns = [Column(name, str, _allowed_answers(asked, name)) for name in asked.wire]
    settings = engine_settings(args)
    if settings.profiles:
        assembly = assemble(replace(settings, escalate_to=None))
        labelled = {digest for profile in read_profiles(settings.profiles) for digest in profile.labelled}
        sample, guesses = sample_doubts(table, states, asked, args.sample, assembly.answerer, labelled)
        kinds = list(zip(GUESS_COLUMNS, (str, float), strict=True))
        columns += [Column(f"{name}_{suffix}", kind) for name in asked.wire for suffix, kind in kinds]
    else:
        sample = sample_table(table, states, args.sample)
        guesses = [[] for _ in sample.records()]
    surveyed = survey(sample, args.format, columns)
    blanks = [None] * len(asked.wire)
    with new_file(args.output, args.force) if args.output else nullcontext(sys.stdout.buffer) as file:
        write_table(file, args.format, sample, surveyed, columns, (blanks + guess for guess in guesses))
    print(f"{surveyed.rows:,} rows to label, in the columns {', '.join(map(preview, asked.wire))}.", file=sys.stderr)
    return 0
