"""Runs `fr-exporter analyze`: reads the given paths once, prints the verdicts, and sets the exit status."""

import argparse
import gc
import json
import logging
import os
import time
from dataclasses import replace

from fr_exporter.cli import terminal
from fr_exporter.cli.flags import dumps as dump_flags
from fr_exporter.cli.flags.parser import Parser, UsageError, count
from fr_exporter.feeds.dumps.intake import STANDARD_INPUT
from fr_exporter.feeds.dumps.offline import PostMortem, read_offline
from fr_exporter.feeds.settings import Root
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.verdict import State
from fr_exporter.monitor.snapshots import judge_once
from fr_exporter.recorder.refusal import Limits
from fr_exporter.report.document import report
from fr_exporter.report.first_victim import with_first_victim
from fr_exporter.report.headline import newer_failures
from fr_exporter.report.next_step import RECORD


def configure(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="folders, dumps, job logs, tar and zip archives; - is standard input"
    )
    parser.flag("--json", action="store_true", help="print the document of /api/v1/jobs")
    parser.flag("--html", metavar="FILE", help="also write the page as one file, for a ticket")
    parser.flag(
        "--max-archive-mb", type=count, metavar="N", default=Limits.archive_mb, help="the most that one may expand to"
    )
    dump_flags.add_flags(parser)


def main(args: argparse.Namespace) -> int:
    for path in args.paths:
        if path != STANDARD_INPUT and not os.path.exists(path):
            raise UsageError(f"{path!r} does not exist; give the job's dumps, its log, or an archive of them")
    logging.getLogger("fr_exporter").setLevel(logging.ERROR)  # the report itself lists what was refused
    gc.disable()  # nothing is freed before the end, and the collector would walk every rank again and again
    folders = dict.fromkeys(os.path.abspath(path) for path in args.paths if os.path.isdir(path))
    settings = dump_flags.settings_from(args, tuple(map(Root, folders)))
    settings = replace(settings, limits=replace(settings.limits, archive_mb=args.max_archive_mb))
    with terminal.progress_bar("Reading dumps") as progress:
        read = read_offline(args.paths, settings, progress)
    snapshot = judge_once(read.view, settings, time.time())
    snapshot = replace(snapshot, jobs=tuple(map(with_first_victim, _newest_failure_first(snapshot.jobs))))
    if not snapshot.jobs:
        snapshot = replace(snapshot, note=_what_is_missing(read))
    if args.html:
        _save_page(snapshot, args.html)
    if args.json:
        print(json.dumps(report(snapshot) | ({} if snapshot.jobs else {"next_step": snapshot.note}), indent=2))
    else:
        from fr_exporter.cli.terminal_report import report_lines

        terminal.show(report_lines(snapshot, args.paths))
    return _exit_status(snapshot, read)


def _newest_failure_first(jobs: tuple[WorldStatus, ...]) -> tuple[WorldStatus, ...]:
    """A job's attempts stay together, in their own order."""
    newest: dict[str, int] = {}
    for job in jobs:
        age = newer_failures(job)
        newest[job.name] = min(age, newest.get(job.name, age))
    return tuple(sorted(jobs, key=lambda job: newest[job.name]))


def _what_is_missing(read: PostMortem) -> str:
    if not read.whole:
        return "Mend what could not be read, or fetch it again."
    if read.logs:
        silent = "No log here has a timeout or an error line. Timeouts go to standard error, once their time is up."
        return f"{silent} {RECORD}"
    if read.other_files:
        return (
            "A dump's name ends in its rank, as in rank_5. For other names, see --dump-pattern. Or give the job's log."
        )
    return f"There are no files. A job dumps only when it times out, on each host's own disk; try its log. {RECORD}"


def _save_page(snapshot: Snapshot, path: str) -> None:
    from fr_exporter.web.page import saved_page

    page = saved_page(snapshot)
    try:
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(page)
    except OSError as error:
        raise UsageError(f"--html: cannot write {path!r}: {error.strerror}") from None


def _exit_status(snapshot: Snapshot, read: PostMortem) -> int:
    states = {job.verdict.state for job in snapshot.jobs}
    return (
        1
        if states & {State.DESYNC, State.STALLED, State.STANDSTILL}
        else 0
        if states == {State.HEALTHY} and read.whole
        else 2
    )
