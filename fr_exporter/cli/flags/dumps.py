"""Defines the flags that say how dumps are found and read, which `serve` and `analyze` share."""

import argparse
import re

from fr_exporter.cli.flags.parser import Parser, count, seconds
from fr_exporter.feeds.decoding import quota
from fr_exporter.feeds.settings import Root, Settings
from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.names import Naming
from fr_exporter.recorder.refusal import Limits

_MOST_WORLDS_IN_A_HUB = 10_000
_MOST_WORKERS = 16  # more would wait for the one process that gathers their results
_OWN_MEMORY_MB = 96


def add_flags(parser: Parser) -> None:
    parser.flag("--training-job", metavar="NAME", default="", help="the job's name; else the probe's, or the folder's")
    parser.flag(
        "--stall-after", type=_positive, metavar="SECONDS", default=10.0, help="no progress for this long is a stall"
    )
    parser.flag("--dump-prefix", metavar="TEXT", default="", help="read only files named TEXT followed by the rank")
    parser.flag(
        "--dump-pattern", type=_pattern, metavar="REGEX", help="read only paths that match; (?P<rank>...) is the rank"
    )
    parser.flag(
        "--folders",
        choices=("auto", "join", "apart"),
        default="auto",
        help="whether folders are one world; auto joins those whose ranks, groups and times fit together",
    )
    parser.flag(
        "--world-size", type=_world_size, metavar="N", help="the job's ranks, where its dumps or logs do not say"
    )
    parser.flag("--max-dump-mb", type=count, metavar="N", default=Limits.dump_mb, help="the largest dump to read")
    parser.flag("--max-entries", type=count, metavar="N", default=Limits.entries, help="the most entries in a dump")
    parser.flag("--max-groups", type=count, metavar="N", default=Limits.groups, help="the most groups of one rank")
    parser.flag("--max-jobs", type=count, metavar="N", help="keep the newest N worlds; else 256, or 10,000 in a hub")
    parser.flag("--decode-workers", type=count, metavar="N", help="processes that read dumps; else by the CPU quota")
    parser.flag(
        "--decode-memory-mb",
        type=count,
        metavar="N",
        help="the memory of each such process; else 4096, or what the container has",
    )
    parser.flag(
        "--decode-seconds",
        type=_positive,
        metavar="SECONDS",
        default=Limits.decode_seconds,
        help="the most time to decode one file",
    )


def settings_from(args: argparse.Namespace, roots: tuple[Root, ...]) -> Settings:
    workers = args.decode_workers or min(quota.cpus(), _MOST_WORKERS)
    memory = Limits.decode_memory_mb
    if (available := quota.memory_mb()) is not None:  # the kernel would kill the whole container, not the worker
        spare = max(available - _OWN_MEMORY_MB, _OWN_MEMORY_MB // 2)
        workers = args.decode_workers or max(1, min(workers, spare // (4 * _OWN_MEMORY_MB)))
        memory = min(memory, spare * 3 // 4 // workers)
    return Settings(
        roots=roots,
        training_job=clean(args.training_job),
        stall_after=args.stall_after,
        naming=Naming(args.dump_prefix, args.dump_pattern),
        limits=Limits(
            dump_mb=args.max_dump_mb,
            entries=args.max_entries,
            groups=min(args.max_groups, 1 << 14),  # a trace numbers its groups in 16 bits
            decode_memory_mb=args.decode_memory_mb or memory,
            decode_seconds=args.decode_seconds,
        ),
        folders=args.folders,
        world_size=args.world_size or 0,
        max_jobs=args.max_jobs or (_MOST_WORLDS_IN_A_HUB if getattr(args, "sidecars", None) else Settings.max_jobs),
        decode_workers=workers,
    )


def _positive(text: str) -> float:
    if not 0 < (value := seconds(text)) <= 1e7:
        raise argparse.ArgumentTypeError(f"expected more than 0 seconds and at most 10,000,000, not {text!r}")
    return value


def _world_size(text: str) -> int:
    if count(text) > Limits.ranks:
        raise argparse.ArgumentTypeError(f"expected at most {Limits.ranks} ranks, not {text!r}")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None
    if "rank" in pattern.groupindex:
        return pattern
    raise argparse.ArgumentTypeError(r"it needs a group named rank, as in 'trace_(?P<rank>\d+)_gpu'")
