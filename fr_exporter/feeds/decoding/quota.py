"""Reads the container's CPU and memory limits, which the host's cores and memory do not tell."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpus(root: Path = CGROUP, membership: Path = MEMBERSHIP) -> int:
    allowed: list[float] = [len(os.sched_getaffinity(0))]
    for folder in _folders(root, membership, "cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us") + _numbers(
            folder / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and min(quota) > 0:
            allowed.append(quota[0] / quota[1])
    return max(1, math.ceil(min(allowed)))


def memory_mb(root: Path = CGROUP, membership: Path = MEMBERSHIP) -> int | None:
    files = (f / name for f in _folders(root, membership, "memory") for name in ("memory.max", "memory.limit_in_bytes"))
    return min((limit >> 20 for file in files for limit in _numbers(file) if 0 < limit < 1 << 60), default=None)


def _folders(root: Path, membership: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 and version 1."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        lines = []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / (controller if controllers else "") / part for part in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    try:
        return [int(word) for word in file.read_text().split()]
    except (OSError, ValueError):  # "max"
        return []
