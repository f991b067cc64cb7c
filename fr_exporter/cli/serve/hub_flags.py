"""The flag --sidecars, which makes `serve` a hub. The hub's code loads only then, to save a sidecar's memory."""

import argparse

from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.feeds.feed import Feed
from fr_exporter.feeds.settings import Settings


def add_flags(parser: Parser) -> None:
    parser.flag(
        "--sidecars",
        action="append",
        split=lambda text: [text],
        metavar="TARGET",
        help="judge whole jobs from HOST:PORT, gpu[01-16]:PORT, dns+NAME:PORT, file:PATH or k8s:SELECTOR:PORT",
    )
    parser.flag("--sidecars.config.file", metavar="FILE", help="TLS and basic auth towards the sidecars")
    parser.flag("--sidecars.verify", action="store_true", help="read only sidecars that hold --web.password themselves")


def feeds_from(args: argparse.Namespace, settings: Settings) -> list[Feed]:
    if not getattr(args, "sidecars", None):
        return []
    if args.sidecars_verify and not args.web_password:
        raise UsageError("--sidecars.verify needs --web.password")
    from fr_exporter.feeds.sidecars.client import Client
    from fr_exporter.feeds.sidecars.discovery import parse_source, split_sources
    from fr_exporter.feeds.sidecars.feed import SidecarFeed
    from fr_exporter.feeds.sidecars.targets import Targets

    try:
        sources = [
            parse_source(text) for text in dict.fromkeys(t for given in args.sidecars for t in split_sources(given))
        ]
    except ValueError as error:
        raise UsageError(f"--sidecars {error}") from None
    client = Client(args.web_password, verify=args.sidecars_verify)
    try:
        return [SidecarFeed(settings, Targets(sources, args.sidecars_config_file), client)]
    except ValueError as error:
        raise UsageError(f"--sidecars.config.file {args.sidecars_config_file!r}: {error}") from None
