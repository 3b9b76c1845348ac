"""Flags that commands share. Each can also be set by a variable: --max-wait is ASKTREE_MAX_WAIT."""

import argparse
import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from asktree.planner.wording.recipes import RECIPES
from asktree.settings import DEFAULT_CTX, DEVICES, PRECISIONS, READOUTS, ProfileFile, Settings

log = logging.getLogger(__name__)

# For a Service named asktree, Kubernetes sets ASKTREE_PORT=tcp://10.0.0.1:80. That is no setting of ours.
_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://")
_DECIMAL = re.compile(r"\s*\d*\.?\d+\s*")


def flag(
    parser: argparse.ArgumentParser,
    names: str,
    parse: Callable[[str], Any],
    default: Any,
    text: str,
    metavar: str = "N",
) -> None:
    """`names` holds the flag, then its other spellings."""
    variables = [f"ASKTREE_{name[2:].upper().replace('-', '_')}" for name in names.split()]
    shown = "" if default is None else f"; default: {default}"
    # argparse parses a default that is a string, so a bad variable is reported like a bad flag.
    value = next((own for own in map(os.environ.get, variables) if own and not _SERVICE_LINK.match(own)), default)
    parser.add_argument(
        *names.split(), type=parse, default=value, metavar=metavar, help=f"{text} [{variables[0]}{shown}]"
    )


def switch(parser: argparse.ArgumentParser, name: str, text: str) -> None:
    variable = f"ASKTREE_{name[2:].upper().replace('-', '_')}"
    on = os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no")
    parser.add_argument(name, action="store_true", default=on, help=f"{text} [{variable}=1]")


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\d{1,18}", text.strip()) or not least <= int(text) <= most:
            span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {span}")
        return int(text)

    return parse


def one_of(allowed: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for own in allowed:
            if own.lower() == text.strip().lower():
                return own
        raise argparse.ArgumentTypeError(f"{text!r} is not {' or '.join(allowed)}")

    return parse


def seconds(text: str) -> float:
    if not _DECIMAL.fullmatch(text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def share(text: str) -> float:
    if not _DECIMAL.fullmatch(text) or float(text) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
    return float(text)


def size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMG])I?)?B?", text.strip().upper())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1000000, 512M or 2G")
    return int(float(match[1]) * (1 << 10 * " KMG".index(match[2] or " ")))


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    model = "small (the default), large, a hub id as owner/name[@revision], a checkpoint's folder or a converted one"
    flag(parser, "--model --model-dir", str, None, model, "MODEL")
    adapter = "a PEFT LoRA folder, a shipped adapter's name, or none; small and large have their own"
    flag(parser, "--adapter", str, None, adapter, "ADAPTER")


def add_model_flags(parser: argparse.ArgumentParser, readout: bool = True) -> None:
    add_source_flags(parser)
    flag(parser, "--threads", whole(1), None, "cores to use; by default all that affinity and the cgroup allow")
    device = "AUTO takes an Intel GPU if it passes a check, or else the CPU"
    flag(parser, "--device", one_of(DEVICES), Settings.device, device, "|".join(DEVICES))
    if readout:
        text = "names, the default, reads the options' names in one prompt; per-option asks yes/no of each"
        flag(parser, "--readout", one_of(READOUTS), None, text, "|".join(READOUTS))
    precision = "fast computes in int8, and is the default on x86 CPUs; exact computes in f32"
    flag(parser, "--precision", one_of(PRECISIONS), None, precision, "|".join(PRECISIONS))


def add_profile_flag(parser: argparse.ArgumentParser) -> None:
    text = f"a profile from `asktree fit`; repeat it for several [ASKTREE_PROFILE, separated by {os.pathsep!r}]"
    parser.add_argument("--profile", action="append", metavar="FILE", help=text)


def add_engine_flags(parser: argparse.ArgumentParser, profiles: bool = True) -> None:
    add_model_flags(parser)
    if profiles:
        add_profile_flag(parser)
    switch(parser, "--whole-state", "show every question the whole state, and not only the items that it names")
    flag(parser, "--recipe", one_of(list(RECIPES)), None, "the prompts' form; by default the adapter's own", "NAME")
    flag(parser, "--name", str, None, "the model's name in requests and answers; by default its own", "NAME")
    flag(parser, "--ctx", whole(1), None, f"most tokens of the state plus any one question; by default {DEFAULT_CTX}")
    flag(parser, "--max-request-tokens", whole(1), Settings.max_request_tokens, "most tokens of a whole request")
    flag(
        parser, "--batch-tokens", whole(0, 4096), Settings.batch_tokens, "most new tokens in one call; 0 is the default"
    )
    flag(parser, "--cache-bytes", size, None, "the cache's size; by default 512M, or an eighth of the memory", "SIZE")
    flag(parser, "--dynamic-quantization", whole(0), 0, "accepted from jev's users; it has no effect: see --precision")


def add_escalation_flags(parser: argparse.ArgumentParser) -> None:
    text = "ask this model, or this System One server (key: TYPESAFE_API_KEY), the questions with unsure answers"
    flag(parser, "--escalate-to", str, None, text, "MODEL|URL")
    text = "an answer is unsure if its confidence is under this, or if its fit abstains"
    flag(parser, "--escalate-below", share, Settings.escalate_below, text, "CONFIDENCE")


def engine_settings(args: argparse.Namespace) -> Settings:
    if getattr(args, "dynamic_quantization", 0):
        log.warning("--dynamic-quantization has no effect. For int8 activations, use --precision fast.")
    given = {field.name: getattr(args, field.name) for field in fields(Settings) if hasattr(args, field.name)}
    if given.get("batch_tokens") == 0:  # jev allows it
        del given["batch_tokens"]
    if hasattr(args, "profile"):
        paths = args.profile or filter(None, os.environ.get("ASKTREE_PROFILE", "").split(os.pathsep))
        given["profiles"] = tuple(map(ProfileFile.read, paths))
    return Settings(**given)
