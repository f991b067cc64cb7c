"""The flags that say when a hang pages, where incidents are kept, and what is done about them."""

import argparse
import math
import os
import shlex
import shutil
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from fr_exporter.analysis import Policy
from fr_exporter.cli.flags.parser import Parser, UsageError, count, seconds
from fr_exporter.incidents.archive import KEEP_DAYS
from fr_exporter.incidents.manager import IncidentManager, IncidentSettings
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.monitor.monitor import Monitor

_DEFAULTS = Policy()


def add_flags(parser: Parser) -> None:
    def duration(name: str, default: float | None, help: str) -> None:
        parser.flag(name, type=seconds, metavar="SECONDS", default=default, help=help)

    duration("--page-after", _DEFAULTS.page_after, "a rank that peers wait for pages by then")
    parser.flag(
        "--page-at-timeout-fraction",
        type=_fraction,
        metavar="SHARE",
        default=_DEFAULTS.page_at_timeout_fraction,
        help="or at this share of their timeout, if that is sooner",
    )
    duration("--page-slow-after", _DEFAULTS.page_slow_after, "the most that a checkpoint or a known pause is allowed")
    duration("--dump-max-age", _DEFAULTS.old_dumps, "older dumps are still shown, and raise no alert")
    parser.flag("--state-dir", metavar="DIR", help="keep incidents in DIR, so that they outlive the exporter")
    parser.flag("--keep-incidents", type=count, metavar="DAYS", default=KEEP_DAYS, help="how long to keep incidents")
    parser.flag("--notify", metavar="URL", default="", help="post incidents to a Slack or Mattermost webhook")
    parser.flag("--on-hang", metavar="COMMAND", default="", help="run it once for each incident that has a culprit")
    duration("--act-after", None, "notify and act when an incident has lasted this long; else when it pages")
    parser.flag("--web.external-url", metavar="URL", default="", help="where people reach this page, for links")


def policy_from(args: argparse.Namespace) -> Policy:
    return Policy(
        args.stall_after,
        args.page_after,
        args.page_at_timeout_fraction,
        args.page_slow_after,
        args.act_after,
        old_dumps=args.dump_max_age,
    )


def incident_settings_from(args: argparse.Namespace) -> IncidentSettings:
    if args.state_dir and os.path.exists(args.state_dir) and not os.path.isdir(args.state_dir):
        raise UsageError(f"--state-dir {args.state_dir!r} is not a directory")
    return IncidentSettings(
        Path(args.state_dir).absolute() if args.state_dir else None,
        args.keep_incidents,
        _url("--notify", args.notify),
        _command(args.on_hang),
        _url("--web.external-url", args.web_external_url).rstrip("/"),
    )


class WithIncidents:
    """The monitor's snapshots with the incident history added, for the HTTP routes."""

    def __init__(self, monitor: Monitor, options: IncidentSettings) -> None:
        self._monitor = monitor
        self.manager = IncidentManager(options, render, time.time())
        monitor.known_pauses = self.manager.archive.index.pauses
        monitor.listeners.append(self.manager.note)

    @property
    def snapshot(self) -> Snapshot:
        return replace(self._monitor.snapshot, history=self.manager.snapshot.history)

    @property
    def ready(self) -> bool:
        return self._monitor.ready

    @property
    def healthy(self) -> bool:
        return self._monitor.healthy


def render(job: WorldStatus, snapshot: Snapshot) -> str:
    from fr_exporter.web.history import evidence  # a sidecar whose job never hangs need not hold Jinja

    return evidence(job, snapshot)


def _fraction(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, not {text!r}")
    return value


def _url(flag: str, text: str) -> str:
    """Checks a URL. The error never quotes it, since a webhook's URL is its password."""
    text = text.strip()
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
    except ValueError:
        usable = False
    if text and not (usable and text.isascii() and text.isprintable() and " " not in text):
        raise UsageError(f"{flag}: expected an http:// or https:// URL, with no user name, space or unescaped letter")
    return text


def _command(text: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"--on-hang: {str(error).lower()}") from None
    if words and not shutil.which(words[0]):
        raise UsageError(f"--on-hang: {words[0]!r} is not a program that can be run")
    return words
