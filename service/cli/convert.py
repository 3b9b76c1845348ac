"""Download and convert a model ahead of time, and print the converted folder."""

import argparse

from asktree.cli.flags import add_model_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)


def run(args: argparse.Namespace) -> None:
    from asktree.models.store import open_model

    print(open_model(args.model, args.adapter).path)
