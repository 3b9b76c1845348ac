"""Learn from labelled rows, and write a profile that makes those questions' answers better."""

import argparse
import sys
from pathlib import Path
from typing import Any

from asktree.cli.flags import add_engine_flags, engine_settings, flag_type
from asktree.cli.running import CommandError
from asktree.cli.tables import add_labelled_flags, read_labelled, report_left_out
from asktree.files.atomic import check_output
from asktree.kinds import SHARE

_ACCURACY = SHARE._replace(wanted="a share between 0 and 1, such as 0.95", allows=lambda share: 0 < share < 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled_flags(parser)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="PROFILE", help="the new profile")
    add("--force", action="store_true", help="replace an existing profile")
    prefer = "accuracy, the default, takes the best fit; speed the quickest within 3 points of it"
    add("--prefer", choices=["accuracy", "speed"], default="accuracy", help=prefer)
    add(
        "--target-accuracy",
        type=flag_type(_ACCURACY),
        metavar="SHARE",
        help="mark answers too unsure to reach this with x_abstain",
    )
    rates = 'for questions without labels: JSON or its file, as in {"spam": {"yes": 0.02}}. Only a bias is fitted'
    add("--base-rates", metavar="JSON", help=rates)
    teacher = "a model, or a System One server (key: TYPESAFE_API_KEY), that labels the rows which have no label"
    add("--teacher", metavar="MODEL|URL", help=teacher)
    add_engine_flags(parser, profiles=False)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.force, [*args.files, args.questions])
    stated = _stated_rates(args.base_rates)
    rows = [row for own in read_labelled(args, stated, bool(args.teacher), for_fitting=True).values() for row in own]

    from asktree.fitting import report
    from asktree.fitting.run import Wishes, fit_profile

    wishes = Wishes(args.prefer, args.target_accuracy, stated, args.teacher)
    summary = fit_profile(rows, engine_settings(args), wishes, args.output, args.force)
    print(report.as_text(summary))
    report_left_out(sum(not row.request.questions for row in rows), summary.failures)
    fitted = sum(result.rules.short is not None for result in summary.results)
    print(
        f"Wrote {args.output}, with {fitted} of {len(summary.results)} questions fitted. Use it with --profile.",
        file=sys.stderr,
    )


def _stated_rates(flag: str | None) -> dict[str, Any]:
    from asktree.files.text import read_json
    from asktree.wire.parsing import parse_json

    if flag is None:
        return {}
    stated = parse_json(flag.encode(errors="replace"), "--base-rates") if "{" in flag else read_json(Path(flag))
    if not isinstance(stated, dict):
        raise CommandError("--base-rates must be an object of rates by question id.")
    return stated
