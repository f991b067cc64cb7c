"""The flags that close the page and the API with one password, which a hub also uses towards its sidecars."""

import argparse

from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.view import keys
from fr_exporter.web.password import PasswordCheck


def add_password_flag(parser: Parser) -> None:
    parser.flag("--web.password", metavar="TEXT", default="", help="ask for it everywhere but at /metrics")


def add_flags(parser: Parser) -> None:
    add_password_flag(parser)
    parser.flag(
        "--web.public-key", metavar="KEY", default="", help="the same without the password; see `print public-key`"
    )
    parser.flag("--web.private-metrics", action="store_true", help="ask for the password at /metrics too")


def public_key_of(password: str) -> str:
    """Not an argparse type, whose errors would repeat the password."""
    if len(password) < keys.SHORTEST_PASSWORD:
        raise UsageError(f"--web.password needs {keys.SHORTEST_PASSWORD} characters or more; try openssl rand -hex 16")
    return keys.public_key(password)


def check_from(args: argparse.Namespace) -> PasswordCheck | None:
    key = public_key_of(args.web_password) if args.web_password else args.web_public_key
    if args.web_public_key not in ("", key):
        raise UsageError("--web.public-key is not the key of --web.password")
    if not key:
        if args.web_private_metrics:
            raise UsageError("--web.private-metrics needs --web.password or --web.public-key")
        return None
    try:
        return PasswordCheck(keys.parse_public_key(key), args.web_password, private_metrics=args.web_private_metrics)
    except ValueError:
        raise UsageError(f"--web.public-key {key!r} is not a key; `fr-exporter print public-key` gives one") from None
