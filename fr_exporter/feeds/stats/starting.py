"""Picks the starting ranks among the processes that have a launcher's variables and no world yet."""

from collections.abc import Sequence

from fr_exporter.feeds.stats.file_reader import StatsFileReader


def without_false_starts(usable: Sequence[StatsFileReader], now: float, stall_after: float) -> list[StatsFileReader]:
    """Leaves out launchers and helpers that have a rank's variables, and ranks that have been starting only briefly."""
    parents = {(t.process.host, t.process.parent) for t in usable if t.identity}
    living = [(t, t.identity) for t in usable if t.identity and t.gone_since is None]
    starting = {
        t: identity
        for t, identity in living
        if t.starting
        and (t.process.host, t.process.pid) not in parents
        and not any(_may_have_launched(t, other) for other, _ in living)
    }
    slow = {identity.world for identity in starting.values() if now - identity.started_at >= stall_after}
    return [t for t in usable if not t.starting or (t in starting and starting[t].world in slow)]


def _may_have_launched(first: StatsFileReader, second: StatsFileReader) -> bool:
    """Whether `first` may have started `second` through a shell or another launcher, as DeepSpeed's does."""
    assert first.identity
    assert second.identity
    together = (first.process.host, first.process.job) == (second.process.host, second.process.job)
    later = second.process.started_at > first.process.started_at
    return together and later and second.identity.launch not in ("", first.identity.launch)
