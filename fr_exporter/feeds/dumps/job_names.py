"""Names a job by where its files lie."""

import re

from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.names import ARCHIVE_NAME

_SAYS_NOTHING = re.compile(
    r"((fr|nccl|comm|flight|recorder|debug|job|std|attempt_[0-9]+)[_-]?)*((dump|trace|log|out|output|err)s?)?",
    re.IGNORECASE,
)
_NOT_A_JOBS = {
    "tmp",
    "var",
    "run",
    "mnt",
    "home",
    "root",
    "data",
    "scratch",
    "shared",
    "shm",
    "fr-exporter",
    "Downloads",
}


def job_name(root: str, folder: str) -> str:
    """The first folder below the directory that was given, or that directory. A name such as `dumps` gives way to
    that of a folder above it."""
    names = [ARCHIVE_NAME.sub("", name) for name in (folder.partition("/")[0], *reversed(root.split("/"))) if name]
    below = folder.split("/")[1:]
    better = next((name for name in names if not _SAYS_NOTHING.fullmatch(name)), "")
    if not better or better in _NOT_A_JOBS:
        better = next((name for name in (*names[:1], *below) if not _SAYS_NOTHING.fullmatch(name)), "")
    return clean(better or (names[0] if names else "/"))
