"""Runs `fr-exporter incidents`, which lists the incidents in a state directory."""

import argparse
import json
import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fr_exporter.analysis.offenders import offenders
from fr_exporter.cli import terminal
from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.cli.terminal import Line
from fr_exporter.incidents.record import document
from fr_exporter.incidents.store import Store
from fr_exporter.model.incident import Incident
from fr_exporter.report.grammar import counted
from fr_exporter.report.incident import KINDS, gpu_time, harm, job_name, nodes, place, who
from fr_exporter.report.summary import duration

_COLUMNS = ("ID", "BEGAN (UTC)", "JOB", "KIND", "LASTED", "LOST", "OUTCOME", "CULPRIT", "NODE", "WHERE")


def configure(parser: Parser) -> None:
    parser.flag("--state-dir", metavar="DIR", help="as given to serve")
    parser.flag("--json", action="store_true", help="print the document of /api/v1/incidents")


def main(args: argparse.Namespace) -> int:
    if not args.state_dir:
        raise UsageError("give the --state-dir of the exporter; one that has none serves /api/v1/incidents")
    store = Store(Path(args.state_dir))
    try:
        if not store.directory.is_dir():
            raise UsageError(f"--state-dir {args.state_dir!r} is not a directory")
        incidents, unreadable = store.incidents()
    except (sqlite3.Error, OSError) as error:
        raise UsageError(f"cannot read {str(store.path)!r}: {getattr(error, 'strerror', None) or error}") from None
    if args.json:
        print(json.dumps({"incidents": [document(incident) for incident in incidents]}, indent=2))
    else:
        terminal.show(_report(incidents) if incidents else [[("No incident is on record.", "")]])
    if unreadable:
        print(f"fr-exporter: {counted(unreadable, 'record')} could not be read", file=sys.stderr)
    return 0


def _report(incidents: Sequence[Incident]) -> Iterator[Line]:
    yield from terminal.aligned([[(column, "dim") for column in _COLUMNS], *map(_row, incidents)])
    by_node, by_line = ([offender for offender in own if offender.repeats] for own in offenders(incidents))
    if by_node or by_line:
        yield []
    for node in by_node:
        yield [(f"Node {node.name}", "bold red"), (f" has {harm(node)} {node.jobs} jobs. Consider draining it.", "")]
    for line in by_line:
        yield [(f"Line {line.name}", "bold yellow"), (f" has stopped {line.jobs} jobs. Draining will not help.", "")]


def _row(incident: Incident) -> Line:
    return [
        (incident.id, "dim"),
        (time.strftime("%Y-%m-%d %H:%M", time.gmtime(incident.began)), ""),
        (job_name(incident), "bold"),
        (KINDS[incident.kind], ""),
        (duration(incident.seconds), ""),
        (gpu_time(incident.gpu_seconds_lost), ""),
        (incident.outcome.value, "") if incident.outcome else ("open", "bold red"),
        (who(incident), ""),
        (", ".join(nodes(incident)[:2]), ""),
        (
            place(incident.culprits[0]) if incident.culprits else incident.slowdown.where if incident.slowdown else "",
            "",
        ),
    ]
