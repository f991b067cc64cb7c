"""Checks that this user can use the dump and stats directories."""

import os
import shutil
from collections.abc import Iterator, Sequence

import psutil

from fr_exporter.cli.doctor.finding import Finding, Level
from fr_exporter.feeds.dumps.scan import Scanner
from fr_exporter.feeds.settings import Root
from fr_exporter.recorder.dumps.names import Naming
from fr_exporter.report.grammar import counted

_LEAST_FREE_MB = 16
_SHOWN = 3


def dumps(roots: Sequence[Root], *, chosen: bool) -> Iterator[Finding]:
    """Checks the dump directories. PyTorch's default folders, which nobody has chosen, need not exist."""
    for root in roots:
        what = f"the dump directory {root.path}"
        if not chosen and not os.path.lexists(root.path):
            continue
        if fault := _unusable(root.path, what):
            yield fault
            continue
        scanner = Scanner(Naming())
        found = [path for path, file in scanner.walk([root]).items() if file.name.telling]
        closed = [*scanner.problems, *(path for path in found if not os.access(path, os.R_OK))]
        for path in closed[:_SHOWN]:
            yield Finding(Level.FAIL, f"{path} cannot be read by user {os.getuid()}", _share(root.path))
        if not closed:
            yield Finding(Level.OK, f"{what} is readable, and holds {counted(len(found), 'dump')}")


def stats(path: str) -> Iterator[Finding]:
    what = f"the stats directory {path}"
    if not os.path.lexists(path) and _can_be_made(path):
        yield Finding(Level.OK, f"{what} will be made by the first probe")
    elif os.access(path, os.W_OK | os.X_OK) and not os.access(path, os.R_OK):
        yield Finding(Level.OK, f"{what} is writable, and only the node's exporter can list it")
    elif fault := _unusable(path, what):
        yield fault
    elif not os.access(path, os.W_OK):
        text = f"{what} cannot be written by user {os.getuid()}: a probe cannot publish, nor an exporter tidy up"
        yield Finding(Level.FAIL, text, _share(path))
    elif (free := shutil.disk_usage(path).free >> 20) < _LEAST_FREE_MB:
        yield Finding(Level.WARN, f"{what} has only {free} MB free", "make its volume larger")
    elif (kind := _file_system(path)) not in ("tmpfs", "ramfs"):
        text = f"{what} is on {kind}, and each rank writes to it several times a second"
        yield Finding(Level.WARN, text, "use a folder in /dev/shm, or an emptyDir with `medium: Memory`")
    else:
        yield Finding(Level.OK, f"{what} is writable, and in memory")


def _unusable(path: str, what: str) -> Finding | None:
    try:
        os.scandir(path).close()
    except FileNotFoundError:
        return Finding(Level.FAIL, f"{what} does not exist", f"mkdir -p {path}, or mount the job's volume there")
    except PermissionError:
        return Finding(Level.FAIL, f"{what} cannot be read by user {os.getuid()}", _share(path))
    except OSError as error:
        return Finding(Level.FAIL, f"{what} cannot be listed: {error.strerror}", "give a directory")
    return None


def _share(path: str) -> str:
    return f"run the job and the exporter as one user, or in one group (fsGroup) with chmod -R g+rwX {path}"


def _can_be_made(path: str) -> bool:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)


def _file_system(path: str) -> str:
    real = os.path.join(os.path.realpath(path), "")
    mounts = [m for m in psutil.disk_partitions(all=True) if real.startswith(os.path.join(m.mountpoint, ""))]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "an unknown file system"
