"""Times a weight sync and its actors, and publishes whom it still waits for."""

import contextlib
import json
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.sync_totals import record_weight_sync, statistics
from fr_exporter.probe.values import short_name
from fr_exporter.stats.records import MAX_AWAITED, STATS

_KEY = "time/weight_sync"  # open-instruct's
_MAX_PUBLISHED = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Running:
    """This process's syncs in progress, oldest first. It ignores any other, such as one that began before a fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._syncs: dict[object, tuple[float, Counter[str]]] = {}

    def reset(self) -> None:
        _Running.__init__(self)

    def begin(self, sync: object) -> None:
        with self._lock:
            self._syncs[sync] = (time.time(), Counter())
            self._publish()

    def wait_for(self, sync: object, actors: Iterable[str]) -> None:
        with self._lock:
            if sync in self._syncs:
                self._syncs[sync][1].update(actors)
                self._publish()

    def arrived(self, sync: object, actor: str) -> None:
        with self._lock:
            if sync in self._syncs:
                awaited = self._syncs[sync][1]
                awaited[actor] -= 1
                if awaited[actor] <= 0:
                    del awaited[actor]
                self._publish()

    def __bool__(self) -> bool:
        return bool(self._syncs)

    def has(self, sync: object) -> bool:
        return sync in self._syncs

    def end(self, sync: object) -> None:
        with self._lock:
            if self._syncs.pop(sync, None):
                self._publish()

    def _publish(self) -> None:
        with channel.guard("weight_sync"):
            rows, room = [], MAX_AWAITED
            for since, awaited in list(self._syncs.values())[:_MAX_PUBLISHED]:
                names = list(awaited)[:room]
                room -= len(names)
                rows.append({"since": since, "awaited": names, "awaited_count": len(awaited)})
            channel.publish("syncing", _encode(rows).encode())


running = _Running()
os.register_at_fork(after_in_child=running.reset)


class WeightSync:
    """One sync: `with probe.weight_sync() as sync`. An exception that leaves the block makes it a failed one."""

    def __init__(self) -> None:
        self.figures: dict[str, float] = {}  # under open-instruct's keys, once the block has ended without an error
        self._began = 0.0
        self._spans: list[tuple[str, float]] = []  # appending is atomic, so threads need no lock

    def __enter__(self) -> "WeightSync":
        self.figures, self._spans = {}, []
        running.begin(self)
        self._began = time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        seconds = time.perf_counter() - self._began
        try:
            actors: dict[str, float] = {}
            for name, span in self._spans.copy():
                actors[name] = actors.get(name, 0.0) + span
            if kind is None:
                self.figures = _figures(seconds, list(actors.values()))
            if running.has(self):
                record_weight_sync(seconds, actors, failed=kind is not None)
        finally:
            running.end(self)

    @contextlib.contextmanager
    def actor(self, name: object) -> Iterator[None]:
        """Times one actor's part, in any thread or asyncio task. An actor's parts of one sync add up."""
        actor = _actor_name(name)
        running.wait_for(self, [actor])
        began = time.perf_counter()
        try:
            yield
        finally:
            self._arrived(actor, time.perf_counter() - began)

    def wait(self, futures: Iterable[Any] | Mapping[Any, Any], timeout: float | None = None) -> list[Any]:
        """Waits for Ray object refs or `concurrent.futures` futures, and returns their results in order.

        A mapping names the actors; otherwise their positions do. Each is timed from the start of the wait. The first
        error to arrive is raised as it is, and TimeoutError after `timeout` seconds.
        """
        began = time.perf_counter()
        named = list(futures.items() if isinstance(futures, Mapping) else enumerate(futures))
        actors = [_actor_name(name) for name, _ in named]
        pending = [item if hasattr(item, "add_done_callback") else item.future() for _, item in named]
        running.wait_for(self, actors)

        arrivals: queue.SimpleQueue[tuple[int, float]] = queue.SimpleQueue()
        for index, future in enumerate(pending):
            future.add_done_callback(partial(_stamp, arrivals, index))
        results: list[Any] = [None] * len(pending)
        late, times = dict(enumerate(actors)), {}
        try:
            while late:
                left = None if timeout is None else max(began + timeout - time.perf_counter(), 0.0)
                try:
                    index, at = arrivals.get(timeout=left)
                except queue.Empty:
                    raise TimeoutError(f"after {timeout} s, still waiting for {', '.join(late.values())}") from None
                running.arrived(self, late.pop(index))
                times[index] = at - began
                results[index] = pending[index].result()
        finally:
            for actor in late.values():
                running.arrived(self, actor)
            self._spans += [(actors[index], seconds) for index, seconds in sorted(times.items())]
        return results

    def _arrived(self, actor: str, seconds: float) -> None:
        self._spans.append((actor, seconds))
        running.arrived(self, actor)


def weight_sync() -> WeightSync:
    """A context manager that times one weight sync, and shows it as in progress meanwhile."""
    return WeightSync()


def _stamp(arrivals: "queue.SimpleQueue[tuple[int, float]]", index: int, _: object) -> None:
    arrivals.put((index, time.perf_counter()))


def _actor_name(name: object) -> str:
    with channel.guard("weight_sync"):
        return short_name(name)
    return "unnamed"


def _figures(seconds: float, times: list[float]) -> dict[str, float]:
    stats = zip(STATS, statistics(times, sorted(times)), strict=True) if times else ()
    return {_KEY: seconds} | {f"{_KEY}_{stat}": value for stat, value in stats}
