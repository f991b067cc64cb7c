"""Estimates the use of nccl2's pools of CUDA events from the recorder.

Each group has a pool, and each call takes two events from it until it is seen to have finished and its handle
is let go. So a pool grows to twice the most calls ever held at once, and every other request was a hit. But it
frees what it cannot keep.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fr_exporter.probe.sources.event_estimate import Counters, Reading, read_entries

_EVENTS_A_CALL = 2
_KEPT = 1000 // _EVENTS_A_CALL


@dataclass
class _Pool:
    """One group's pool of events, counted in calls."""

    calls: int = 0
    misses: int = 0
    size: int = 0  # in use or free
    peak: int = 0

    def hold(self, unfinished: int) -> None:
        self.misses += max(unfinished - self.size, 0)
        self.size = min(max(self.size, unfinished), unfinished + _KEPT)
        self.peak = max(self.peak, unfinished)


class PoolEstimate:
    def __init__(self) -> None:
        self._pools: dict[Hashable, _Pool] = {}
        self._destroyed = _Pool()
        self._hits = 0

    def observe(self, counters: Counters, *_unused: object, kept: int = 0, times: object = None) -> None:
        """The counters number a group's calls from 0, and are -1 before the first. The `kept` handles do not tell their
        group, and are put down to the busiest."""
        busiest = max(counters, key=lambda group: counters[group][0], default=None)
        for group in self._pools.keys() - counters.keys():
            pool = self._pools.pop(group)
            self._destroyed.calls += pool.calls
            self._destroyed.misses += pool.misses
        for group, (enqueued, _, completed) in counters.items():
            if enqueued >= 0:
                pool = self._pools.setdefault(group, _Pool())
                pool.calls = max(pool.calls, enqueued + 1)
                pool.hold(max(enqueued - completed, 1) + kept * (group == busiest))

    def read(self, entries: Sequence[Mapping[str, Any]]) -> Reading:
        return read_entries(entries, "pg_id", collects_first=True)

    def learn(self, peaks: Mapping[object, int], *_unused: object) -> None:
        """Takes each group's peak, from entries. One that was already known says nothing new."""
        for group, peak in peaks.items():
            if (pool := self._pools.get(group)) and peak > pool.peak:
                pool.misses += peak - pool.peak
                pool.size, pool.peak = max(pool.size, min(peak, _KEPT)), peak

    def figures(self) -> tuple[int, int, int]:
        """Requests, hits and the pools' size. Requests and hits never fall."""
        pools = [self._destroyed, *self._pools.values()]
        calls, size = sum(pool.calls for pool in pools), sum(min(pool.size, pool.calls) for pool in pools)
        self._hits = max(self._hits, calls - sum(pool.misses for pool in pools))
        return calls * _EVENTS_A_CALL, self._hits * _EVENTS_A_CALL, size * _EVENTS_A_CALL
