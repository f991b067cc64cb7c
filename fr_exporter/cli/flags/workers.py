"""The flag --worker, which `serve` and `doctor` share."""

import argparse
import os
import re
from collections import Counter
from urllib.parse import urlsplit

from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.feeds.control.client import UNIX
from fr_exporter.feeds.settings import Worker
from fr_exporter.recorder.refusal import Limits

MAX_WORKERS = 512  # each can hold a thread and a socket, of the 1,024 descriptors that a process often has
_FORM = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?=(.+)")


def add_flag(parser: Parser) -> None:
    parser.flag(
        "--worker",
        action="append",
        type=_parse,
        metavar="RANK=ADDRESS",
        help="poll PyTorch's control plane, as in 3=http://node:25999 or 0-7=unix:/run/worker_{rank}.sock",
    )


def workers_from(args: argparse.Namespace) -> tuple[Worker, ...]:
    workers = sorted({worker for given in args.worker for worker in given})
    if len(workers) > MAX_WORKERS:
        raise UsageError(f"--worker: over the limit of {MAX_WORKERS} workers; run an exporter for each node")
    for name, values in zip(("rank", "address"), zip(*workers, strict=True), strict=False):
        ((value, uses),) = Counter(values).most_common(1)
        if uses > 1:
            raise UsageError(f"--worker: the {name} {value!r} is given twice; one exporter polls one world")
    return tuple(workers)


def _parse(text: str) -> list[Worker]:
    match = _FORM.fullmatch(text)
    if not match or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected RANK=ADDRESS, since a worker does not say its rank, not {text!r}")
    ranks = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < len(ranks) <= MAX_WORKERS or ranks[-1] >= Limits.ranks:
        raise argparse.ArgumentTypeError(f"expected 1 to {MAX_WORKERS} rising ranks below {Limits.ranks}, not {text!r}")
    if len(ranks) > 1 and "{rank}" not in match[3]:
        raise argparse.ArgumentTypeError(f"a range of ranks needs {{rank}} in its address, not {text!r}")
    return [Worker(rank, _address(match[3].replace("{rank}", str(rank)))) for rank in ranks]


def _address(text: str) -> str:
    if text.startswith((UNIX, "/")) and (path := text.removeprefix(UNIX)):
        return UNIX + os.path.abspath(re.sub("^//+", "/", path))
    try:
        url = urlsplit(text)
        if url.hostname and url.port and "@" not in url.netloc and text.rstrip("/") == f"http://{url.netloc}":
            return text.rstrip("/")
    except ValueError:
        pass
    shown = re.sub("//.*@", "//...@", text)
    raise argparse.ArgumentTypeError(f"expected unix:PATH or http://HOST:PORT, not {shown!r}")
