"""`fr-exporter analyze`."""

import argparse
import gc
import json
import logging
import os
import time

from fr_exporter.cli import reading, terminal
from fr_exporter.cli.flags import Parser, UsageError
from fr_exporter.feeds.dumps.feed import read_once
from fr_exporter.feeds.settings import Root
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.verdict import State
from fr_exporter.monitor.merge import judge_once
from fr_exporter.web.report import report


def configure(parser: Parser) -> None:
    parser.add_argument("directory", metavar="DIR", help="of dumps, or of folders of dumps")
    parser.flag("--json", action="store_true", help="print the document of /api/v1/jobs")
    parser.flag("--html", metavar="FILE", help="also write the page as one file, for a ticket")
    reading.add_flags(parser)


def main(args: argparse.Namespace) -> int:
    if not os.path.isdir(args.directory):
        problem = "is not a directory" if os.path.exists(args.directory) else "does not exist"
        raise UsageError(f"{args.directory!r} {problem}; give the folder that holds the dumps")
    logging.getLogger("fr_exporter").setLevel(logging.ERROR)  # the report itself lists what was refused
    gc.disable()  # nothing is freed before the end, and the collector would walk every rank again and again
    settings = reading.settings_from(args, (Root(os.path.abspath(args.directory)),))
    with terminal.progress_bar("Reading dumps") as progress:
        snapshot = judge_once(read_once(settings, progress), settings, time.time())
    if args.html:
        _save_page(snapshot, args.html)
    if args.json:
        print(json.dumps(report(snapshot), indent=2))
    else:
        from fr_exporter.cli.terminal_story import story

        terminal.show(story(snapshot))
    return _exit_status(snapshot)


def _save_page(snapshot: Snapshot, path: str) -> None:
    from fr_exporter.web.page import saved_page

    page = saved_page(snapshot)
    try:
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(page)
    except OSError as error:
        raise UsageError(f"--html: cannot write {path!r}: {error.strerror}") from None


def _exit_status(snapshot: Snapshot) -> int:
    states = {job.verdict.state for job in snapshot.jobs}
    return 1 if states & {State.DESYNC, State.STALLED} else 0 if State.HEALTHY in states else 2
