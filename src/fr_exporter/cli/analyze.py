"""`fr-exporter analyze`."""

import argparse
import gc
import json
import logging
import os
import time

from fr_exporter.cli import reading
from fr_exporter.cli.flags import Parser, UsageError
from fr_exporter.jobs.dump_feed import read_once
from fr_exporter.jobs.monitor import snapshot_of
from fr_exporter.jobs.settings import Root
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.summary import summary
from fr_exporter.model.verdict import State
from fr_exporter.web.report import report


def configure(parser: Parser) -> None:
    parser.add_argument("directory", metavar="DIR", help="of dumps, or of folders of dumps")
    parser.flag("--json", action="store_true", help="print the document of /api/v1/jobs")
    reading.add_flags(parser)


def main(args: argparse.Namespace) -> int:
    if not os.path.isdir(args.directory):
        problem = "is not a directory" if os.path.exists(args.directory) else "does not exist"
        raise UsageError(f"{args.directory!r} {problem}; give the folder that holds the dumps")
    logging.getLogger("fr_exporter").setLevel(logging.ERROR)  # the report itself lists what was refused
    gc.disable()  # nothing is freed before the end, and the collector would walk every rank again and again
    settings = reading.settings_from(args, (Root(os.path.abspath(args.directory)),))
    snapshot = snapshot_of([read_once(settings)], settings, time.time())
    if args.json:
        print(json.dumps(report(snapshot), indent=2))
    else:
        for job in snapshot.jobs:
            print(f"{job.name} {job.label}: {job.verdict.state.value}: {summary(job)}")
        for file in snapshot.unreadable:
            print(f"{file.path}: {file.reason}: {file.detail}")
    return _exit_status(snapshot)


def _exit_status(snapshot: Snapshot) -> int:
    states = {job.verdict.state for job in snapshot.jobs}
    return 1 if states & {State.DESYNC, State.STALLED} else 0 if State.HEALTHY in states else 2
