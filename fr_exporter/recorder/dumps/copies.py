"""Handles what copying does to dumps: two files of one rank, and file times that were lost."""

from collections.abc import Collection
from dataclasses import replace

from fr_exporter.model.dump import Dump
from fr_exporter.model.gap import Gap
from fr_exporter.model.sight import Sight

_CLOCK_SLACK = 60.0  # between a host's clock and a file server's
_TIMES_LOST = "The files' times are earlier than their entries, so nothing shows how long any rank had waited."


def better_of(earlier: Dump | None, later: Dump) -> Dump:
    """Merges two files of one rank. The probe's snapshot knows more than PyTorch's dump, except where a call came
    from."""
    if earlier is None or bool(earlier.origin) == bool(later.origin):
        return later
    snapshot, dump = (earlier, later) if earlier.origin else (later, earlier)
    if last_call(dump) > last_call(snapshot):
        return replace(dump, rank=replace(dump.rank, probe=snapshot.rank.probe))
    rank = replace(snapshot.rank, last_call=snapshot.rank.last_call or dump.rank.last_call)
    if dump.rank.pending.keys() < rank.pending.keys():
        return later  # something has finished since, or the dump is of one recorder among several
    return _seen_at(replace(snapshot, rank=rank), max(rank.seen_at, dump.rank.seen_at))


def with_believable_times(dumps: Collection[Dump]) -> tuple[Collection[Dump], tuple[str, ...]]:
    """A reproducible archive dates its members 1970, and a zip's times are off by the time zone. Such a dump is
    dated to the world's last call, which is the earliest that all can have been written."""
    if not any(dump.rank.seen_at < last_call(dump) - _CLOCK_SLACK for dump in dumps):
        return dumps, ()
    newest = max(map(last_call, dumps))
    return [_undated(d, newest) if d.rank.seen_at < newest - _CLOCK_SLACK else d for d in dumps], (_TIMES_LOST,)


def _undated(dump: Dump, earliest: float) -> Dump:
    rank = _seen_at(dump, earliest).rank
    return replace(dump, rank=replace(rank, gaps=rank.gaps | {Gap.FILE_TIME_LOST}))


def last_call(dump: Dump) -> float:
    return float(dump.rank.trace.created[-1]) if dump.rank.trace else 0.0


def _seen_at(dump: Dump, moment: float) -> Dump:
    rank = dump.rank
    idle = moment - max(rank.seen_at - rank.idle_seconds, last_call(dump)) if rank.trace else rank.idle_seconds
    return replace(dump, rank=replace(rank, seen_at=moment, idle_seconds=idle, sight=Sight.at(moment)))
