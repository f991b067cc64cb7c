"""`fr-exporter print`: the rules, dashboards and runbooks of this release, and the public key of a password."""

import argparse
import sys
from importlib.resources import files

from fr_exporter.cli.flags import password
from fr_exporter.cli.flags.parser import Parser

_FILES = {
    "rules": "rules.yml",
    "runbooks": "alerts.md",
    "jobs-dashboard": "fr-exporter-jobs.json",
    "job-dashboard": "fr-exporter-job.json",
    "sources-dashboard": "fr-exporter-sources.json",
}


def configure(parser: Parser) -> None:
    parser.add_argument("what", choices=[*_FILES, "public-key"], help="what to write to standard output")
    password.add_password_flag(parser)


def main(args: argparse.Namespace) -> int:
    if args.what == "public-key":
        print(password.public_key_of(args.web_password))
    else:
        sys.stdout.buffer.write((files("fr_exporter") / "shipped" / _FILES[args.what]).read_bytes())
    return 0
