"""Runs `fr-exporter doctor`, which only reads. Run it where the job runs, or where the exporter does."""

import argparse
import os
from collections.abc import Iterator

from fr_exporter.cli import terminal
from fr_exporter.cli.doctor import folders, probes, serving, variables
from fr_exporter.cli.doctor.finding import Finding, Level
from fr_exporter.cli.flags import workers
from fr_exporter.cli.flags.parser import Parser
from fr_exporter.cli.serve import command as serve
from fr_exporter.cli.terminal import Line
from fr_exporter.report.grammar import counted
from fr_exporter.stats.layout import dump_directories, stats_directory

_STYLES = {Level.OK: "green", Level.WARN: "bold yellow", Level.FAIL: "bold red"}


def configure(parser: Parser) -> None:
    parser.flag("--dump-dir", action="append", split=dump_directories, metavar="DIR", help="as given to serve")
    parser.flag("--stats-dir", metavar="DIR", help="as given to serve")
    parser.flag("--web.config.file", metavar="FILE", help="as given to serve")
    workers.add_flag(parser)


def main(args: argparse.Namespace) -> int:
    """Returns 1 if something is broken, and 0 if there are only warnings."""
    roots, polled = serve.roots_from(args), workers.workers_from(args)
    stats_dir = os.path.abspath(args.stats_dir or stats_directory())
    findings = [
        *variables.spelling(os.environ),
        *variables.recorder(os.environ, roots),
        *folders.dumps(roots, chosen=bool(args.dump_dir)),
        *folders.stats(stats_dir),
        *probes.attached(stats_dir, roots, needed=not polled),
        *serving.control_planes(polled),
        *serving.web_config(args.web_config_file),
    ]
    terminal.show(_report(findings))
    return int(any(finding.level is Level.FAIL for finding in findings))


def _report(findings: list[Finding]) -> Iterator[Line]:
    for level, text, fix in findings:
        yield [(f"{level.value:<6}", _STYLES[level]), (text, "")]
        if fix:
            yield [("      fix: ", "dim"), (fix, "")]
    faults, warnings = (sum(finding.level is level for finding in findings) for level in (Level.FAIL, Level.WARN))
    yield []
    yield [(f"{counted(faults, 'fault')}, {counted(warnings, 'warning')}", "bold")]
