"""What the benchmarks share: their flags, and reading a process's memory."""

import argparse
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from asktree.cli.flags import add_model_flags


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add_model_flags(parser, readout=False)
    return parser


def server_flags(args: argparse.Namespace) -> list[str]:
    return [f"--{name}={value}" for name in ("model", "adapter", "threads") if (value := getattr(args, name))]


def resident_mb(pid: int) -> int:
    return round(psutil.Process(pid).memory_info().rss / 1e6)


@dataclass
class Peak:
    mb: int = 0


@contextmanager
def peak_memory(pid: int) -> Iterator[Peak]:
    """Samples resident memory every 20 ms."""
    peak, done = Peak(resident_mb(pid)), threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            try:
                peak.mb = max(peak.mb, resident_mb(pid))
            except psutil.NoSuchProcess:
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
