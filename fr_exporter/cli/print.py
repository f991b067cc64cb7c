"""`fr-exporter print`: the rules, dashboards and runbooks of this release, for those with no checkout."""

import argparse
import sys
from importlib.resources import files

from fr_exporter.cli.flags.parser import Parser

_FILES = {
    "rules": "rules.yml",
    "runbooks": "alerts.md",
    "jobs-dashboard": "fr-exporter-jobs.json",
    "job-dashboard": "fr-exporter-job.json",
    "sources-dashboard": "fr-exporter-sources.json",
}


def configure(parser: Parser) -> None:
    parser.add_argument("what", choices=_FILES, help="the file to write to standard output")


def main(args: argparse.Namespace) -> int:
    sys.stdout.buffer.write((files("fr_exporter") / "shipped" / _FILES[args.what]).read_bytes())
    return 0
