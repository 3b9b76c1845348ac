"""How many cores and how much memory this process may use. OpenVINO does not look at cgroups."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from numpy._core._multiarray_umath import __cpu_features__ as cpu_features  # type: ignore[import-not-found]


def usable_cores(root: Path = Path("/")) -> int:
    """The smaller of the CPU affinity and the cgroup's quota, rounded up."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups(root, "cpu"):
        for words in (_read(group / "cpu.max"), _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")):
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int:
    """The smaller of the machine's memory and the cgroup's limit, in bytes."""
    limits = [psutil.virtual_memory().total]
    for group in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += [int(word) for word in _read(group / name) if word.isdigit()]
    return min(limits)


def has_vector_instructions() -> bool:
    """False for an x86 CPU from before AVX2, and for a virtual one that hides it."""
    return platform.machine().lower() not in ("x86_64", "amd64") or bool(cpu_features.get("AVX2"))


def free_memory() -> int:
    """How many more bytes this process can take before it is killed."""
    with_swap = psutil.virtual_memory().available
    with suppress(OSError, RuntimeError):  # on Windows, where the performance counters are turned off
        with_swap += psutil.swap_memory().free
    limit = usable_memory()
    limited = limit < psutil.virtual_memory().total
    return min(with_swap, limit - psutil.Process().memory_info().rss) if limited else with_swap


def return_freed_memory() -> None:
    """glibc keeps what was freed, in holes that a growing buffer never fits again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in version 2 or 1. A limit on any of them applies."""
    base = root / "sys/fs/cgroup"
    yield from (base, base / controller)
    for line in _read(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (base / controllers / group for group in (own, *own.parents))


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
