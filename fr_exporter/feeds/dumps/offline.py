"""Reads the folders, dumps, archives and logs of a post-mortem, once."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.dumps.feed import Directories
from fr_exporter.feeds.dumps.files import Progress
from fr_exporter.feeds.dumps.intake import STANDARD_INPUT, Intake, may_be_a_log
from fr_exporter.feeds.dumps.logs import with_logs
from fr_exporter.feeds.dumps.scan import Found, Scanner
from fr_exporter.feeds.settings import Root, Settings
from fr_exporter.model.snapshot import View
from fr_exporter.recorder.dumps.names import ARCHIVE_NAME
from fr_exporter.recorder.refusal import Refused

_HALF_WRITTEN_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 10.0
_NO_RANK = "a dump holds no rank, and this name has none; save it as rank_5, say, or see --dump-pattern"


class PostMortem(NamedTuple):
    view: View
    dumps: int  # files that were taken for dumps, readable or not
    logs: int
    other_files: int
    whole: bool  # no folder, archive or log was refused, and no world left out


def read_offline(paths: Sequence[str], settings: Settings, progress: Progress | None = None) -> PostMortem:
    """`settings.roots` has those of `paths` that are folders."""
    directories = Directories(settings, Pool(settings.limits), _HALF_WRITTEN_SECONDS)
    scanner, files = directories.scanner, directories.files
    intake = Intake(settings, files)
    try:
        passed_over: list[str] = []
        found = scanner.walk(settings.roots, passed_over)
        given = [p if p == STANDARD_INPUT else os.path.abspath(p) for p in paths if not os.path.isdir(p)]
        loose = _loose_dumps([path for path in dict.fromkeys(given) if not intake.read(path)], scanner, intake)
        others = [path for path in (*passed_over, *found) if path not in given]
        logs = {p for p in sorted(others) if may_be_a_log(p) and os.path.isfile(p) and intake.read(p, asked=False)}
        # Beside dumps, an archive is a copy or other data.
        if not any(file.name.telling for path, file in found.items() if path not in logs):
            for path in sorted(filter(ARCHIVE_NAME.search, others)):
                if os.path.isfile(path):
                    intake.read(path)
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while True:
            files.refresh({p: file for p, file in (loose | found).items() if p not in logs}, time.time(), progress)
            if not files.unsettled or time.monotonic() > deadline:
                break
            time.sleep(_HALF_WRITTEN_SECONDS / 4)
            found, loose = scanner.walk(settings.roots), _loose_dumps(list(loose), scanner, intake)
    finally:
        directories.decoder.close()
    directories.worlds.update(files.files.values())
    view = directories.view()
    view = replace(
        view,
        observations=with_logs(view.observations, intake.attempts, settings, unasked=logs),
        unreadable=(*view.unreadable, *intake.unreadable),
        files_refused=Counter(view.files_refused) + intake.refused,
    )
    dumps = sum(bool(file.dump or file.reported) for file in files.files.values())
    other_files = len(set(passed_over) - logs) + len(files.files) - dumps + intake.passed_over
    whole = not (intake.unreadable or scanner.problems or directories.worlds.over_limit)
    return PostMortem(view, dumps, len(intake.logs), other_files, whole)


def _loose_dumps(paths: list[str], scanner: Scanner, intake: Intake) -> dict[str, Found]:
    """As if the folder that holds them all had been given, with nothing else in it."""
    folders = [os.path.dirname(path) for path in paths if path != STANDARD_INPUT]
    top = os.path.commonpath(folders) if folders else ""
    found = {}
    for path in paths:
        roots = (Root(top), Root(os.path.dirname(top))) if path != STANDARD_INPUT else ()  # for `rank_5/trace`
        if file := next(filter(None, (scanner.file(r, os.path.relpath(path, r.path)) for r in roots)), None):
            found[path] = file
        else:
            intake.refuse(path, Refused("malformed", _NO_RANK))
    return found
