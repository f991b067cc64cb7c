"""Keeps and publishes this process's totals of weight syncs that have ended."""

import json
import math
import os
import struct
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice
from operator import add
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.values import MAX_SECONDS, checked_count, checked_seconds, short_name
from fr_exporter.stats import records as wire

_quote = json.JSONEncoder(ensure_ascii=False).encode
_BOUNDS, _FINER_BOUNDS = (*wire.SYNC_BOUNDS, math.inf), frozenset(wire.FINER_BOUNDS)
_NOBODY = ()
_NO_STATS = (math.nan,) * len(wire.STATS)


def record_weight_sync(
    seconds: float,
    actor_seconds: Iterable[float] | Mapping[Any, float] | None = None,
    *,
    failed: bool = False,
    failed_actors: Iterable[object] = _NOBODY,
    size_bytes: int | None = None,
) -> None:
    """Records one sync: the whole, then each actor's time by name or by position. A failed sync is only counted."""
    size, at_fault = None, []
    if size_bytes is not None or failed_actors is not _NOBODY:
        with channel.guard("weight_sync"):  # a bad detail must not lose the sync
            names = [failed_actors] if isinstance(failed_actors, str | int) else failed_actors
            at_fault = [short_name(name) for name in islice(names, wire.MAX_FAILED_ACTORS)]
            size = None if size_bytes is None else checked_count(size_bytes)
    try:
        if failed or at_fault:
            _totals.add_failure(at_fault)
        elif isinstance(actor_seconds, Mapping):
            _totals.add(checked_seconds(seconds), list(actor_seconds), list(map(float, actor_seconds.values())), size)
        elif isinstance(actor_seconds, str | bytes):
            raise TypeError("the actors' times are text")
        else:
            times = [] if actor_seconds is None else list(map(float, actor_seconds))
            _totals.add(checked_seconds(seconds), range(len(times)), times, size)
    except Exception as error:
        channel.drop("weight_sync", error)


def statistics(times: list[float], ordered: list[float]) -> tuple[float, ...]:
    """The statistics in the order of `STATS`. They equal numpy's to the last bit, since users log numpy's beside
    ours."""
    mean = _pairwise_sum(times) / len(times)
    if math.isnan(mean) or ordered[0] < 0 or ordered[-1] > MAX_SECONDS:
        raise ValueError("an actor's time is not a duration in seconds")
    middle = len(times) // 2
    return mean, ordered[0], ordered[-1], (ordered[middle] + ordered[~middle]) / 2


def _pairwise_sum(values: list[float]) -> float:
    """Sums in numpy's order, on which rounding depends: eight interleaved sums, in blocks of up to 128."""
    if len(values) < 8:
        return reduce(add, values)
    if len(values) > 128:
        half = len(values) // 16 * 8
        return _pairwise_sum(values[:half]) + _pairwise_sum(values[half:])
    whole = len(values) // 8 * 8
    a, b, c, d, e, f, g, h = [reduce(add, values[lane:whole:8]) for lane in range(8)]
    return reduce(add, values[whole:], ((a + b) + (c + d)) + ((e + f) + (g + h)))


_Finer = dict[tuple[int, float], int]  # by where a histogram starts and one of FINER_BOUNDS: that bucket's count


class _Totals:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._numbers = [0.0] * wire.ACTOR_ROWS  # as the section holds them
        self._rows: dict[str, int] = {}  # where each actor's numbers start
        self._actors_json = "[]"
        self._last_json = '"slowest":null'  # what the head says of the latest successful sync
        self._failed_json = "[]"
        self._finer: _Finer = {}
        self._last_actors: Sequence[object] = ()  # most syncs have the actors of the one before, in the same order
        self._last_rows: list[int | None] = []

    def reset(self) -> None:
        _Totals.__init__(self)

    def add(self, seconds: float, actors: Sequence[object], times: list[float], size: int | None) -> None:
        ordered = sorted(times)
        stats = statistics(times, ordered) if times else _NO_STATS
        slowest = _quote(short_name(actors[times.index(ordered[-1])])) if times else "null"
        last_json = f'"slowest":{slowest}' + ("" if size is None else f',"bytes":{size}')
        with self._lock:
            if actors != self._last_actors:
                self._admit(actors)
            # A copy, so that an exception from a signal handler cannot leave half a sync in the totals.
            numbers, finer, now = self._numbers.copy(), self._finer.copy(), time.time()
            numbers[wire.LAST_SUCCESS : wire.DURATION_HISTOGRAM] = now, seconds, *stats
            _observe(numbers, finer, wire.DURATION_HISTOGRAM, seconds)
            if times:
                for index, value in enumerate(stats):
                    _observe(numbers, finer, wire.STAT_HISTOGRAMS + index * wire.HISTOGRAM_SIZE, value)
                _observe_all(numbers, finer, wire.ACTOR_HISTOGRAM, ordered)
            for row, value in zip(self._last_rows, times, strict=True):
                if row is not None:
                    numbers[row] += 1.0
                    numbers[row + 1] += value
                    numbers[row + 2] = value
                    numbers[row + 3] = now
            self._numbers, self._finer, self._last_json = numbers, finer, last_json
            self._publish()

    def add_failure(self, actors: list[str]) -> None:
        with self._lock:
            self._failed_json = _quote(actors)
            self._numbers[wire.FAILURES] += 1
            self._numbers[wire.LAST_FAILURE] = time.time()
            self._publish()

    def _admit(self, actors: Sequence[object]) -> None:
        """Gives an actor a row of its own, up to the limit. Past it, an actor still counts in every histogram and
        statistic."""
        names, rows, numbers = list(map(short_name, actors)), self._rows.copy(), self._numbers.copy()
        for name in names:
            if name not in rows and len(rows) < wire.MAX_ACTORS:
                rows[name] = len(numbers)
                numbers += [0.0] * wire.ACTOR_ROW_SIZE
        actors_json, found = _quote(list(rows)), list(map(rows.get, names))
        self._rows, self._numbers, self._actors_json = rows, numbers, actors_json
        self._last_actors, self._last_rows = actors, found

    def _publish(self) -> None:
        finer = ",".join([f"[{histogram},{bound},{count}]" for (histogram, bound), count in self._finer.items()])
        head = f'{{"actors":{self._actors_json},{self._last_json},"failed":{self._failed_json},"finer":[{finer}]}}\n'
        channel.publish("weight_sync", head.encode() + struct.pack(f"<{len(self._numbers)}d", *self._numbers))


def _observe(numbers: list[float], finer: _Finer, histogram: int, value: float) -> None:
    _count(numbers, finer, histogram, _BOUNDS[bisect_left(_BOUNDS, value)], 1)
    numbers[histogram + wire.HISTOGRAM_SIZE - 1] += value


def _observe_all(numbers: list[float], finer: _Finer, histogram: int, ordered: list[float]) -> None:
    done = 0
    while done < len(ordered):  # a turn for each bucket in use, not for each value
        bound = _BOUNDS[bisect_left(_BOUNDS, ordered[done])]
        end = bisect_right(ordered, bound)
        _count(numbers, finer, histogram, bound, end - done)
        done = end
    numbers[histogram + wire.HISTOGRAM_SIZE - 1] += sum(ordered)


def _count(numbers: list[float], finer: _Finer, histogram: int, bound: float, count: int) -> None:
    numbers[histogram + bisect_left(wire.BOUNDS, bound)] += count
    if bound in _FINER_BOUNDS:
        finer[histogram, bound] = finer.get((histogram, bound), 0) + count


_totals = _Totals()
os.register_at_fork(after_in_child=_totals.reset)
