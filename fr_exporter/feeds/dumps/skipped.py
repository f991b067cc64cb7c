"""Lists the logs and archives in a watched dump directory, which only `analyze` reads."""

import functools
import itertools
import os
import shlex
from collections.abc import Iterable

from fr_exporter.feeds.dumps.scan import is_below
from fr_exporter.feeds.settings import Root
from fr_exporter.files import open_regular
from fr_exporter.model.snapshot import Skipped
from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.names import ARCHIVE_NAME, is_named_like_a_log, is_named_like_an_export

_MOST_LISTED = 100


def skipped(paths: Iterable[str], roots: Iterable[Root]) -> tuple[Skipped, ...]:
    """`paths` are the files below `roots` that hold no dump."""
    found = ((path, kind) for path in sorted(paths) if (kind := _kind(path)))
    files = []
    for path, kind in itertools.islice(found, _MOST_LISTED):
        folder = next((root.path for root in roots if is_below(path, root)), os.path.dirname(path))
        command = f"fr-exporter analyze {shlex.quote(folder if kind == 'log' else path)}"  # a log goes with the dumps
        files.append(Skipped(clean(os.path.relpath(path, folder), 512), kind, clean(command, 1024)))
    return tuple(files)


def _kind(path: str) -> str:
    if ARCHIVE_NAME.search(path):
        return "archive"
    try:
        is_log = is_named_like_a_log(path) or (is_named_like_an_export(path) and _is_an_export(path, _head_size(path)))
    except OSError:
        return ""
    return "log" if is_log else ""


def _head_size(path: str) -> int:
    """A file is looked at again only while this grows."""
    return min(os.path.getsize(path), 4096)


@functools.lru_cache(maxsize=1 << 14)
def _is_an_export(path: str, size: int) -> bool:
    from fr_exporter.feeds.dumps.intake import is_a_log  # a sidecar has no memory to spare for the readers of logs

    with open_regular(path) as file:
        return is_a_log(path, file.read(size) or b"")
