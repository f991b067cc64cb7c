"""Times a weight sync and its actors."""

import inspect
import queue
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.sync_actors import ActorTimer, Faults, Watch, any_done
from fr_exporter.probe.sources.sync_running import running
from fr_exporter.probe.sources.sync_totals import record_weight_sync, statistics
from fr_exporter.probe.values import short_name
from fr_exporter.stats.records import STATS

__all__ = ["WeightSync", "running", "weight_sync"]

Futures = Iterable[Any] | Mapping[Any, Any]
_Held = TypeVar("_Held", bound=Futures)

_KEY = "time/weight_sync"  # open-instruct's
_MOMENT_SECONDS = 0.05  # a future that ended unseen within so short a stretch is as good as timed


class WeightSync:
    """One sync: `with probe.weight_sync() as sync`. An exception that leaves the block makes it a failed one."""

    def __init__(self, size_bytes: int | None = None) -> None:
        self.size_bytes = size_bytes  # may also be set inside the block
        self.figures: dict[str, float] = {}  # under open-instruct's keys, once the block has ended without an error
        self._began = self._looked_at = 0.0
        self._spans: list[tuple[str, float]] = []  # appending is atomic, so threads need no lock
        self._watched: dict[int, Watch] = {}  # by the id of what the caller holds
        self._untimed = False
        self._faults = Faults()

    def __enter__(self) -> "WeightSync":
        WeightSync.__init__(self, self.size_bytes)
        running.begin(self)
        self._began = self._looked_at = time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        seconds = time.perf_counter() - self._began
        try:
            self._settle(list(self._watched.values()), check=kind is not None)
            actors: dict[str, float] = {}
            for name, span in [] if self._untimed else self._spans.copy():
                actors[name] = actors.get(name, 0.0) + span
            if kind is None:
                self.figures = _figures(seconds, list(actors.values()))
            if running.has(self):
                at_fault = self._faults.behind(kind) if kind else ()
                record_weight_sync(
                    seconds, actors, failed=bool(kind), failed_actors=at_fault, size_bytes=self.size_bytes
                )
        finally:
            running.end(self)

    async def __aenter__(self) -> "WeightSync":
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def actor(self, name: object) -> ActorTimer:
        """Times one actor's part, in any thread or asyncio task. An actor's parts of one sync add up."""
        return ActorTimer(self, _actor_name(name), self._spans, self._faults)

    def watch(self, futures: _Held) -> _Held:
        """Starts to time futures that have just been made, where other work comes before the wait. Returns them."""
        if isinstance(futures, Iterator):
            futures = list(futures)  # type: ignore[assignment]
        named = _named(futures)
        if any(inspect.iscoroutine(item) for _, item in named):
            raise TypeError("a coroutine has not begun, so sync.watch cannot time it: give it asyncio.create_task(...)")
        self._watch(named)
        return futures

    def wait(self, futures: Futures, timeout: float | None = None) -> list[Any]:
        """Waits for Ray object refs or `concurrent.futures` futures, and returns their results in order.

        A mapping names the actors; otherwise their positions do. Each is timed from `watch`, or else from the start of
        the wait. The first error to arrive is raised as it is, and TimeoutError after `timeout` seconds.
        """
        began, named = time.perf_counter(), _named(futures)
        if any(inspect.iscoroutine(item) or hasattr(item, "get_loop") for _, item in named):
            raise TypeError("sync.wait would block the event loop that these need: use `await sync.gather(futures)`")
        watches = self._watch(named, late=True)
        arrivals: queue.SimpleQueue[Watch] = queue.SimpleQueue()
        for watch in watches:
            watch.future.add_done_callback(partial(_announce, arrivals, watch))
        try:
            for _ in watches:
                left = None if timeout is None else max(began + timeout - time.perf_counter(), 0.0)
                try:
                    arrived = arrivals.get(timeout=left)
                except queue.Empty:
                    late = ", ".join(watch.actor for watch in watches if watch.ended is None)
                    raise TimeoutError(f"after {timeout} s, still waiting for {late}") from None
                arrived.future.result()
            return [watch.future.result() for watch in watches]
        finally:
            self._settle(watches)

    async def gather(self, futures: Futures) -> list[Any]:
        """`wait` for asyncio. It also takes coroutines and tasks, and fails and cancels as `asyncio.gather` does."""
        import asyncio

        named = [(a, asyncio.ensure_future(item) if inspect.iscoroutine(item) else item) for a, item in _named(futures)]
        watches = self._watch(named, late=True)
        try:
            results = await asyncio.gather(*(asyncio.wrap_future(watch.future) for watch in watches))
            await asyncio.sleep(0)  # for the callbacks of futures that were done already
            return results
        finally:
            self._settle(watches)

    def _watch(self, named: list[tuple[str, Any]], late: bool = False) -> list[Watch]:
        began = time.perf_counter()
        unseen = [item for _, item in named if id(item) not in self._watched]
        if late and began - self._looked_at > _MOMENT_SECONDS and any_done(unseen):
            self._untimed = True
            channel.warn(
                "untimed",
                "a weight sync's actors are not timed, since some had finished before the wait began: "
                "call sync.watch(futures) as soon as they are made",
            )
        watches = [self._watched.get(id(item)) or Watch(self, actor, item, began) for actor, item in named]
        new = [watch for watch in watches if id(watch.item) not in self._watched]
        running.wait_for(self, [watch.actor for watch in new])
        for watch in new:
            self._watched[id(watch.item)] = watch
            watch.future.add_done_callback(watch.finish)
        return watches

    def _settle(self, watches: list[Watch], check: bool = True) -> None:
        """Asking an asyncio future for its exception silences asyncio's warning about it, so that is optional."""
        self._looked_at = time.perf_counter()
        for watch in watches:
            self._watched.pop(id(watch.item), None)
            watch.release()
            if check:
                watch.note_outcome(self._faults)
            if watch.ended is not None:
                self._spans.append((watch.actor, watch.ended - watch.began))


def weight_sync(*, size_bytes: int | None = None) -> WeightSync:
    """A context manager, also for `async with`, that times one weight sync and shows it as in progress meanwhile."""
    return WeightSync(size_bytes)


def _named(futures: Futures) -> list[tuple[str, Any]]:
    pairs = futures.items() if isinstance(futures, Mapping) else enumerate(futures)
    return [(_actor_name(name), item) for name, item in pairs]


def _announce(arrivals: "queue.SimpleQueue[Watch]", watch: Watch, _: object) -> None:
    arrivals.put(watch)


def _actor_name(name: object) -> str:
    with channel.guard("weight_sync"):
        return short_name(name)
    return "unnamed"


def _figures(seconds: float, times: list[float]) -> dict[str, float]:
    stats = zip(STATS, statistics(times, sorted(times)), strict=True) if times else ()
    return {_KEY: seconds} | {f"{_KEY}_{stat}": value for stat, value in stats}
