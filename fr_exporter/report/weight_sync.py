"""A stuck or failed weight sync in words."""

from collections.abc import Sequence

from fr_exporter.model.records import RunningSync
from fr_exporter.report.summary import duration

_SHOWN = 3


def stuck(sync: RunningSync, now: float) -> str:
    awaited = f" and is waiting for {_actors(sync.awaited, sync.awaited_count)}" if sync.awaited else ""
    return f"a weight sync has run for {duration(now - sync.since)}{awaited}"


def failed(actors: Sequence[str]) -> str:
    return "a weight sync failed" + (f" at {_actors(actors, len(actors))}" if actors else "")


def _actors(names: Sequence[str], count: int) -> str:
    more = count - len(names[:_SHOWN])
    return f"actor{'s' * (count > 1)} {', '.join(names[:_SHOWN])}" + (f" and {more} more" if more > 0 else "")
