"""Which of the processes that have a launcher's variables, and no world yet, are ranks worth showing."""

from collections.abc import Sequence

from fr_exporter.feeds.stats.tracked import Tracked


def without_false_starts(usable: Sequence[Tracked], now: float, stall_after: float) -> list[Tracked]:
    """A launcher can have them too, and so can a helper that ran before the training. A quick start never shows."""
    parents = {(t.process.host, t.process.parent) for t in usable if t.identity}
    starting = {
        t: t.identity
        for t in usable
        if t.starting and t.identity and t.gone_since is None and (t.process.host, t.process.pid) not in parents
    }
    slow = {identity.world for identity in starting.values() if now - identity.started_at >= stall_after}
    return [t for t in usable if not t.starting or (t in starting and starting[t].world in slow)]
