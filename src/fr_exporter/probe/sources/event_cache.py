"""This process's figures for PyTorch's CUDA event cache, from each source that it has."""

import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.event_estimate import Estimate, read_entries
from fr_exporter.probe.values import checked_count

_TRUE = ("1", "y", "yes", "t", "true")  # as c10d reads its variables


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.section: dict[str, Any] = {}
        self.unpublished = False
        self.estimate: Estimate | None = None  # from the first observation, where the cache is on
        self.observed: object = None
        self.sampled: object = None

    def reset(self) -> None:
        _State.__init__(self)

    def set(self, key: str, value: object) -> None:
        if self.section.get(key) != value:
            self.section[key], self.unpublished = value, True

    def publish(self) -> None:
        if self.unpublished:
            channel.publish("event_cache", self.section)
            self.unpublished = False

    def publish_estimate(self) -> None:
        if self.estimate:
            requests, hits, pool = self.estimate.figures()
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


def observe(counters: Mapping[int, tuple[int, int, int]], calls: int, torch_version: str) -> None:
    """Takes the NCCL recorder's last enqueued, started and completed by group, and the count of collectives."""
    if (counters, calls) == _state.observed:
        return
    with channel.guard("event_cache"), _state.lock:
        if _state.observed is None:
            _state.set("enabled", "counted" in _state.section or cache_is_on(torch_version))
            if _state.section["enabled"]:
                _state.estimate = Estimate(_flag("TORCH_NCCL_ENABLE_TIMING") or _flag("TORCH_NCCL_DESYNC_DEBUG"))
        _state.observed = (dict(counters), calls)
        if _state.estimate:
            _state.estimate.observe(counters, calls)
        _state.publish_estimate()


def refine(entries: list[dict[str, Any]]) -> None:
    """Takes the NCCL recorder's entries, which show the peaks that fall between two observations."""
    with channel.guard("event_cache"):
        if not entries or _state.estimate is None:
            return
        newest = (entries[-1].get("record_id"), entries[-1].get("time_created_ns"))
        if newest != _state.sampled:  # a peak can only have risen if a work was added
            _state.sampled = newest
            found = read_entries(entries)  # outside the lock, which the heartbeat takes
            with _state.lock:
                _state.estimate.learn(*found)
                _state.publish_estimate()


def cache_is_on(torch_version: str) -> bool:
    version = tuple(map(int, re.findall(r"\d+", torch_version)[:2]))
    return version >= (2, 5) and _flag("TORCH_NCCL_CUDA_EVENT_CACHE", default=version >= (2, 6))


def _flag(name: str, default: bool = False) -> bool:
    value = os.environ.get(name)
    return value.lower() in _TRUE if value else default
