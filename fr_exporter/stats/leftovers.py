"""Removes the files of ended processes where no exporter has. DataLoaders need the same tmpfs, and die without it."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fr_exporter.stats.layout import ARCHIVE, SAMPLE_SUFFIX, SUFFIX

MOST_BYTES = 8 << 20  # an eighth of the /dev/shm that Docker gives a container
_AFTER_A_SWEEP = 7 << 20  # so that the next processes to start need not sweep again
_FAMILY = "fr-exporter-"  # a scheduler's script gives each job a folder of its own
_TOTALS = {"weight_sync", "planner", "event_cache"}


class _File(NamedTuple):
    written_at: float
    size: int
    path: str


def sweep(directory: str) -> int:
    """Holds ended processes' files to `MOST_BYTES`, oldest first, and samples before stats files. Returns how many
    processes' totals were lost. Call it before this process has a file: looking at that one would drop its lock."""
    directory = os.path.abspath(directory)
    relatives = _relatives(directory)
    everyone = _processes([directory, *relatives])
    if sum(file.size for files in everyone.values() for file in files) <= MOST_BYTES:
        return 0
    ended = [file for stats_file, files in everyone.items() if _has_ended(stats_file) for file in files]
    held, lost = sum(file.size for file in ended), 0
    if held <= MOST_BYTES:
        return 0
    for file in sorted(ended, key=lambda file: (SUFFIX + SAMPLE_SUFFIX not in file.path, file.written_at)):
        if held <= _AFTER_A_SWEEP:
            break
        with contextlib.suppress(OSError):  # another user's, or another process was quicker
            had_totals = _has_totals(file.path)
            _remove(everyone.get(file.path) or [file])  # a stats file takes along what lies beside it
            lost += had_totals
        held -= file.size
    for folder in {os.path.dirname(file.path) for file in ended}.intersection(relatives):
        remove_if_unused(folder)
    return lost


def remove_ended(directory: str, prefix: str) -> None:
    for stats_file, files in _processes([directory]).items():
        if os.path.basename(stats_file).startswith(prefix) and _has_ended(stats_file):
            with contextlib.suppress(OSError):
                _remove(files)


def remove_if_unused(directory: str, *, keep_folder: bool = False) -> None:
    """Removes the stats directory and its archive, if it holds nothing else."""
    with contextlib.suppress(OSError):
        names = os.listdir(directory)
        if all(name.startswith(ARCHIVE) for name in names):
            for name in names:
                os.unlink(os.path.join(directory, name))
            if not keep_folder:
                os.rmdir(directory)


def _relatives(directory: str) -> list[str]:
    parent, name = os.path.split(directory)
    if name.startswith(_FAMILY):
        with contextlib.suppress(OSError), os.scandir(parent) as listing:
            named = [e for e in listing if e.name.startswith(_FAMILY) and e.is_dir(follow_symlinks=False)]
            return [entry.path for entry in named if entry.name != name and entry.stat().st_uid == os.getuid()]
    return []


def _processes(directories: Iterable[str]) -> dict[str, list[_File]]:
    """Each process's files, by the path of its stats file."""
    found = defaultdict(list)
    for directory in directories:
        with contextlib.suppress(OSError), os.scandir(directory) as listing:
            for entry in listing:
                stem, suffix, _ = entry.name.partition(SUFFIX)
                if suffix:
                    with contextlib.suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        file = _File(status.st_mtime, status.st_blocks * 512, entry.path)
                        found[os.path.join(directory, stem + SUFFIX)].append(file)
    return dict(found)


def _has_ended(stats_file: str) -> bool:
    from fr_exporter.stats.reader import is_locked  # takes 15 ms to load, and most processes have nothing to sweep

    for path in (stats_file + ".tmp", stats_file):  # in the order of a writer's rename
        try:
            if is_locked(path):
                return False
        except FileNotFoundError:
            continue
        except OSError:
            return False
    return True


def _has_totals(path: str) -> bool:
    from fr_exporter.stats.reader import StatsError, read_stats

    try:
        return path.endswith(SUFFIX) and not _TOTALS.isdisjoint(read_stats(path).sections)
    except StatsError:
        return False


def _remove(files: Iterable[_File]) -> None:
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file.path)
