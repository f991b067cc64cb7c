"""Runs `fr-exporter serve`: starts the monitor, the incident manager and the HTTP server."""

import argparse
import logging
import os
import signal
import time
from dataclasses import replace

from fr_exporter import __version__
from fr_exporter.analysis import Policy
from fr_exporter.cli.flags import dumps as dump_flags
from fr_exporter.cli.flags import logs, password, workers
from fr_exporter.cli.flags.parser import Parser, UsageError, seconds
from fr_exporter.cli.run import end_hang
from fr_exporter.cli.run.closing_lines import ClosingLines
from fr_exporter.cli.serve import hub_flags, incident_flags
from fr_exporter.feeds.settings import Root, Settings, pytorch_roots
from fr_exporter.incidents.manager import IncidentSettings
from fr_exporter.model.text import clean
from fr_exporter.monitor.monitor import Monitor
from fr_exporter.stats.layout import dump_directories, stats_directory
from fr_exporter.web import incidents
from fr_exporter.web.app import App
from fr_exporter.web.config import ConfigError, ConfigFile
from fr_exporter.web.server import Server

log = logging.getLogger(__name__)


def configure(parser: Parser) -> None:
    parser.flag(
        "--dump-dir",
        action="append",
        split=dump_directories,
        metavar="DIR",
        help="watch DIR and its subfolders; else where PyTorch writes",
    )
    parser.flag("--stats-dir", metavar="DIR", help="where probes publish; else /dev/shm/fr-exporter-UID")
    parser.flag(
        "--local-ranks-only", action="store_true", help="read only the dumps of the ranks in the stats directory"
    )
    parser.flag("--by-user", action="store_true", help="name jobs USER:NAME, by the owner of their stats files")
    parser.flag(
        "--rescan",
        type=seconds,
        metavar="SECONDS",
        default=Settings.rescan_seconds,
        help="the time between full scans of the dump directories",
    )
    parser.flag(
        "--keep-ended",
        type=seconds,
        metavar="SECONDS",
        default=Settings.keep_ended_seconds,
        help="how long to show a world that has ended",
    )
    parser.flag("--since", type=seconds, metavar="UNIX_TIME", default=0.0, help="ignore files last written before then")
    parser.flag("--linger", type=seconds, metavar="SECONDS", default=0.0, help="how long to stay up after SIGTERM")
    parser.flag("--pod", metavar="NAME", default="", help="in a sidecar, the pod that its ranks run in")
    parser.flag("--node", metavar="NAME", default="", help="in a sidecar, the node that its ranks run on")
    workers.add_flag(parser)
    hub_flags.add_flags(parser)
    incident_flags.add_flags(parser)
    dump_flags.add_flags(parser)
    add_serving_flags(parser)


def add_serving_flags(parser: Parser) -> None:
    parser.flag(
        "--web.listen-address",
        metavar="HOST:PORT",
        default="127.0.0.1:19870",
        help="the address to serve on; :PORT is every interface",
    )
    password.add_flags(parser)
    parser.flag("--web.config.file", metavar="FILE", help="TLS and basic auth, in Prometheus's format")
    parser.flag("--web.metrics-only", action="store_true", help="serve no page and no API, which show source paths")
    logs.add_flags(parser)


def main(args: argparse.Namespace) -> int:
    for folder in args.dump_dir:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UsageError(
                f"--dump-dir {folder!r} is not a directory; `fr-exporter analyze` reads a log or an archive"
            )
    local = not args.sidecars  # a hub watches only the folders that it is given
    stats_dir = args.stats_dir or (stats_directory() if local else "")
    settings = replace(
        dump_flags.settings_from(args, roots_from(args) if local or args.dump_dir else ()),
        stats_dir=os.path.abspath(stats_dir) if stats_dir else None,
        workers=workers.workers_from(args),
        local_ranks_only=args.local_ranks_only,
        by_user=args.by_user,
        rescan_seconds=args.rescan,
        since=args.since,
        keep_ended_seconds=args.keep_ended,
        pod=clean(args.pod),
        node=clean(args.node),
    )
    return serve(
        settings, args, args.linger, incident_flags.incident_settings_from(args), incident_flags.policy_from(args)
    )


def roots_from(args: argparse.Namespace) -> tuple[Root, ...]:
    return tuple(map(Root, dict.fromkeys(map(os.path.abspath, args.dump_dir)))) or pytorch_roots(os.environ)


def serve(
    settings: Settings,
    args: argparse.Namespace,
    linger: float = 0.0,
    options: IncidentSettings | None = None,
    policy: Policy | None = None,
) -> int:
    """Serves until SIGINT, or for `linger` seconds after SIGTERM, since a dying job writes its dumps after the
    signal."""
    logs.set_up(args.log_level, args.log_format)
    host, port = _address(args.web_listen_address)
    password_check = password.check_from(args)
    try:
        config = ConfigFile(args.web_config_file) if args.web_config_file else None
    except ConfigError as error:
        raise UsageError(f"--web.config.file {args.web_config_file!r}: {error}") from None
    monitor = Monitor(settings, hub_flags.feeds_from(args, settings), policy=policy)
    source = incident_flags.WithIncidents(monitor, options or IncidentSettings())
    if own_job := end_hang.follow_own_job(source.manager, settings):
        monitor.listeners.append(ClosingLines(own_job.is_ours).note)
        monitor.listeners.insert(0, own_job.announce)
    app = App(
        source, metrics_only=args.web_metrics_only, more=incidents.routes(source, source.manager.archive.evidence)
    )
    try:
        server = Server(app, host, port, config, password_check)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not a host's name or address"
        cause = "the address is in use" if "in use" in cause else cause
        raise UsageError(
            f"cannot listen on {clean(args.web_listen_address)}: {cause}; see --web.listen-address"
        ) from None
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    source.manager.start()
    if getattr(args, "sidecars", None) and source.manager.archive.locked_out:
        raise UsageError(f"another hub is using --state-dir {args.state_dir!r}, and two would act on every hang twice")
    monitor.start()
    server.start()
    scheme = "https" if config and config.access.tls else "http"
    url = f"{scheme}://{f'[{host}]' if ':' in host else host or 'localhost'}:{server.port}/"
    places = {"dump_dirs": [root.path for root in settings.roots], "stats_dir": settings.stats_dir}
    log.info("listening", extra={"fields": {"url": url, "version": __version__, **places}})
    while not signals:
        time.sleep(0.25)
    if signal.SIGINT not in signals and linger:
        log.info("stopping soon", extra={"fields": {"seconds": linger}})
        deadline = time.monotonic() + linger
        while signal.SIGINT not in signals and time.monotonic() < deadline:
            time.sleep(0.1)
    server.stop()
    monitor.stop()
    source.manager.stop()
    return 0


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"--web.listen-address: expected HOST:PORT, such as 127.0.0.1:19870, not {text!r}")
    return host.strip("[]"), int(port)
