"""Works out which calls a rank has surely made or not made, for the timelines.

Running ranks are read at different moments, and a rank that died or fell silent went on after its last heartbeat.
"""

from collections import defaultdict

from fr_exporter.model.rank import Rank
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import Activity, Cause

_STILL_SECONDS = 1.0  # over two heartbeats
_HEARD_SECONDS = 2.0


class Certainty:
    def __init__(self, job: WorldStatus) -> None:
        verdict = job.verdict
        self._activity = verdict.activity
        self._judged = {number for wait in verdict.waits for number in wait.waiters}
        self._judged |= {c.rank for c in verdict.culprits if c.cause not in (Cause.DEAD, Cause.UNRESPONSIVE)}
        self.furthest: dict[str, int] = defaultdict(int)
        self._called_by_all: dict[str, int] = defaultdict(int)
        failed = {(wait.group, number) for wait in verdict.waits if wait.retired for number in wait.waiters}
        for number, rank in job.world.ranks.items():
            for label, position in rank.positions.items():
                if position.enqueued > self.furthest[label]:
                    self.furthest[label] = position.enqueued
                if position.synchronised > self._called_by_all[label] and (label, number) not in failed:
                    self._called_by_all[label] = position.synchronised

    def current(self, rank: Rank) -> bool:
        """Whether the rank's positions are current, so that it has made no call beyond them."""
        if rank.rank in self._judged:
            return True
        if not rank.sight.watched:
            return self._activity.get(rank.rank) is not Activity.RUNNING
        heard = rank.probe is None or (rank.probe.silent_seconds < _HEARD_SECONDS and not rank.end)
        return heard and rank.idle_seconds >= _STILL_SECONDS

    def called(self, rank: Rank, label: str) -> int:
        """The last collective that the rank has surely called, since a peer cannot have finished one without it."""
        own = rank.positions[label].enqueued if label in rank.positions else 0
        return own if self.current(rank) else max(own, self._called_by_all[label])

    def state(self, rank: Rank, label: str, sequence: int) -> str:
        """A call's state on a rank: finished, unfinished, called (and perhaps finished), missing or unknown."""
        position = rank.positions.get(label)
        if sequence > self.called(rank, label):
            return "missing" if self.current(rank) else "unknown"
        if position is None or position.completed is None:
            return "called"
        return "finished" if sequence <= position.completed else "unfinished" if self.current(rank) else "called"
