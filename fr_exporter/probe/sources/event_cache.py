"""Publishes this process's figures for PyTorch's CUDA event cache, from each source that it has."""

import os
import re
import threading
import time
from typing import Any

from fr_exporter.backends import Backend
from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources import switched_on
from fr_exporter.probe.sources.event_estimate import NO_TIMES, CallTimes, Counters, Estimate
from fr_exporter.probe.sources.event_pools import PoolEstimate
from fr_exporter.probe.sources.kept_works import KeptWorks, references_to_work
from fr_exporter.probe.values import checked_count

_TRUE = ("1", "y", "yes", "t", "true")  # as c10d reads its variables
_UNCOUNTABLE = 'CUDA events are not counted: {backend} gives no safe way to. Use the series with source="estimated"'


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.section: dict[str, Any] = {}
        self.unpublished = False
        self.estimates: dict[str, Estimate | PoolEstimate] = {}  # by backend, where the cache is on
        self.kept: dict[str, KeptWorks] = {}  # likewise
        self.sampled: dict[str, object] = {}

    def reset(self) -> None:
        _State.__init__(self)

    def set(self, key: str, value: object) -> None:
        if self.section.get(key) != value:
            self.section[key], self.unpublished = value, True

    def publish(self) -> None:
        if self.unpublished:
            channel.publish("event_cache", self.section)
            self.unpublished = False

    def is_on(self, torch_version: str) -> bool:
        if "enabled" not in self.section:
            self.set("enabled", cache_is_on(torch_version))
        return bool(self.section["enabled"])

    def publish_estimate(self) -> None:
        figures = [estimate.figures() for estimate in self.estimates.values()]
        requests, hits, pool = map(sum, zip((0, 0, 0), *figures, strict=True))
        if requests:
            self.set("estimated", {"requests": requests, "hits": hits, "pool": pool})
        self.publish()


_state = _State()
os.register_at_fork(after_in_child=_state.reset)


def record_event_cache(hits: int = 0, misses: int = 0) -> None:
    """Adds hits and misses that the caller counted, under `source="reported"`."""
    with channel.guard("event_cache"):
        hits, misses = checked_count(hits), checked_count(misses)
        with _state.lock:
            before = _state.section.get("reported", {"requests": 0, "hits": 0})
            _state.set("reported", {"requests": before["requests"] + hits + misses, "hits": before["hits"] + hits})
            _state.publish()


def set_counted(hits: int, misses: int, pool: int) -> None:
    """Takes the counting library's totals."""
    with channel.guard("event_cache"), _state.lock:
        _state.set("counted", {"requests": hits + misses, "hits": hits, "pool": pool})
        _state.set("enabled", True)
        _state.publish()


def observe(
    backend: Backend,
    counters: Counters,
    calls: int,
    torch_version: str,
    times: CallTimes = NO_TIMES,
    *,
    publish: bool = True,
) -> None:
    """Takes a recorder's counters, the count of its collectives, and the times of the latest calls."""
    with channel.guard("event_cache"), _state.lock:
        if _state.is_on(torch_version):
            if backend.name not in _state.estimates:
                _state.estimates[backend.name] = _new_estimate(backend)
            now, made = time.monotonic(), max(calls, sum(own[0] + backend.hooked for own in counters.values()))
            kept = _state.kept.setdefault(backend.name, KeptWorks()).update(references_to_work(), made, now)
            _state.estimates[backend.name].observe(counters, calls, now, kept=kept, times=times)
        if publish:
            _state.publish_estimate()


def _new_estimate(backend: Backend) -> Estimate | PoolEstimate:
    if backend.events == "cache":
        return Estimate(_flag("TORCH_NCCL_ENABLE_TIMING") or _flag("TORCH_NCCL_DESYNC_DEBUG"))
    if switched_on("FR_EXPORTER_COUNT_EVENTS") and os.environ.get("LOCAL_RANK", "0") == "0":
        channel.warn("event_counter", _UNCOUNTABLE.format(backend=backend.name))
    return PoolEstimate()


def refine(backend: Backend, entries: list[dict[str, Any]]) -> None:
    """Takes a recorder's entries, which show the peaks that fall between two observations."""
    with channel.guard("event_cache"):
        if not entries or (estimate := _state.estimates.get(backend.name)) is None:
            return
        newest = (entries[-1].get("record_id"), entries[-1].get("time_created_ns"))
        if newest != _state.sampled.get(backend.name):  # a peak can only have risen if a work was added
            _state.sampled[backend.name] = newest
            found = estimate.read(entries)  # outside the lock, which the heartbeat takes
            with _state.lock:
                estimate.learn(*found)
                _state.publish_estimate()


def cache_is_on(torch_version: str) -> bool:
    version = tuple(map(int, re.findall(r"\d+", torch_version)[:2]))
    return version >= (2, 5) and _flag("TORCH_NCCL_CUDA_EVENT_CACHE", default=version >= (2, 6))


def _flag(name: str, default: bool = False) -> bool:
    value = os.environ.get(name)
    return value.lower() in _TRUE if value else default
