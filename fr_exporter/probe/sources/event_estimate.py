"""Estimates the use of the older NCCL backend's cache of CUDA events from the recorder.

A NCCL work holds its events until it is retired, and the cache allocates only when all that it has are held. So the
pool is as large as the most works ever unfinished at once, and every other request was a hit.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import Any

from fr_exporter.probe.sources.event_rounds import WATCHDOG_SECONDS, Rounds

_MAX_ENTRIES = 4096  # bounds the time for which a sample of a huge ring competes with the trainer
_MAX_THREADS = 64
_LONGEST_START_NS = 10_000_000  # from a call's entry until it takes its events

Counters = Mapping[int, tuple[int, int, int]]  # the last enqueued, started and completed, by group
CallTimes = Mapping[int, Sequence[float]]  # by thread
Reading = tuple[dict[object, int], dict[Any, tuple[int, int]]]
NO_TIMES: CallTimes = MappingProxyType({})


class Estimate:
    def __init__(self, timing: bool) -> None:
        self._timing = timing
        self._calls = self._last_calls = self._hits = self._counter_peak = 0
        self._last: dict[int, tuple[int, int]] = {}  # each group's enqueued and completed
        self._highest: dict[int, int] = {}
        self._observed_at: float | None = None
        self._round_peak = self._most_kept = 0
        self._mixed: set[int] = set()
        self._p2p: dict[object, int] = {}
        self._thread_peaks: dict[object, int] = {}
        self._rounds = Rounds()

    def observe(
        self, counters: Counters, calls: int, now: float, *, kept: int = 0, times: CallTimes = NO_TIMES
    ) -> None:
        """`times` are of the calls since the last observation, as far as the probe's hook has seen them."""
        self._most_kept = max(self._most_kept, kept)
        new = max(calls - self._last_calls, 0)  # the sum falls when a group is destroyed
        if self._observed_at is not None:
            # However fast they finish, one round's works are all held at its end, a moment that we seldom see.
            rounds = max((now - self._observed_at) / WATCHDOG_SECONDS, 1.0)
            self._round_peak = max(self._round_peak, round(new / rounds))
        self._calls, self._last_calls, self._observed_at = self._calls + new, calls, now
        unfinished = 0
        for group, (enqueued, started, completed) in counters.items():
            self._timing |= started > 0
            self._highest[group] = max(self._highest.get(group, 0), enqueued)
            was_enqueued, was_completed = self._last.get(group, (-1, -1))
            self._last[group] = (enqueued, completed)
            if enqueued < was_enqueued or completed < was_completed or completed > enqueued:
                self._distrust(group)
            if group not in self._mixed:
                unfinished += max(enqueued, 0) - max(completed, 0)
        self._counter_peak = max(self._counter_peak, unfinished)
        if self._mixed or sum(map(len, times.values())) > 1.25 * new + 2:  # a batch's members take no events
            self._rounds = Rounds()
        else:
            self.learn(self._rounds.peaks(times, unfinished, now), {})

    def read(self, entries: Sequence[Mapping[str, Any]]) -> Reading:
        return read_entries(entries, "thread_id")

    def learn(self, peaks: Mapping[object, int], counts: Mapping[Any, tuple[int, int]]) -> None:
        """Takes what `read_entries` found."""
        for thread, peak in ((str(thread), peak) for thread, peak in peaks.items()):
            if thread in self._thread_peaks or len(self._thread_peaks) < _MAX_THREADS:
                self._thread_peaks[thread] = max(self._thread_peaks.get(thread, 0), peak)
        for group, (collectives, p2p) in counts.items():
            self._p2p[group] = max(self._p2p.get(group, 0), p2p)
            if collectives and p2p:
                self._distrust(group)

    def figures(self) -> tuple[int, int, int]:
        """Requests, hits and the pool's size. Requests and hits never fall."""
        events = 2 if self._timing else 1
        works = max(self._calls + sum(self._p2p.values()), sum(self._highest.values()))
        unfinished = max(self._counter_peak, self._round_peak, sum(self._thread_peaks.values()), 1)
        peak = min(unfinished + self._most_kept, works)
        self._hits = max(self._hits, (works - peak) * events)
        return works * events, self._hits, peak * events

    def _distrust(self, group: int) -> None:
        """Marks a group's counters as unusable. With both p2p and collectives they jump between two counts."""
        if group not in self._mixed:
            self._mixed.add(group)
            self._counter_peak = 0  # it may have come from such a gap


def read_entries(entries: Sequence[Mapping[str, Any]], owner: str, *, collects_first: bool = False) -> Reading:
    """Each `owner`'s peak of works held at once, and each group's counts of collectives and of p2p calls. With
    `collects_first`, a call retires what has finished after it has made its entry, and only then takes events."""
    changes: dict[object, list[tuple[int, int]]] = defaultdict(list)
    counts: dict[Any, tuple[int, int]] = {}
    seen, overtaken = set(), set()
    next_call: dict[object, int] = {}
    for entry in reversed(entries[-_MAX_ENTRIES:]):
        group = entry.get("pg_id")
        numbers = (entry.get("collective_seq_id", entry.get("seq_id", 0)), entry.get("p2p_seq_id", 0))
        if (group, numbers) in seen:  # a member of a batch: the closing entry holds the events of them all
            continue
        seen.add((group, numbers))
        counts.setdefault(group, numbers)
        created, own = entry.get("time_created_ns"), changes[entry.get(owner)]
        if created is None:
            continue
        ended = entry.get("time_discovered_completed_ns")
        if collects_first:
            latest = created + _LONGEST_START_NS
            span = min(latest, next_call.get(group, latest), ended or latest) - created
            next_call[group], created = created, created + span * 9 // 10
        if entry.get("retired"):
            overtaken.add(group)
            if ended:
                own += [(created, 1), (ended, -1)]
        elif group not in overtaken:  # else it will never retire, like one captured in a CUDA graph
            own.append((created, 1))
    peaks = {key: max(accumulate(step for _, step in sorted(steps)), default=0) for key, steps in changes.items()}
    return peaks, counts
