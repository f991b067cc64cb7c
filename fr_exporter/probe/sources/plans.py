"""Keeps and publishes this process's totals of sharding plans."""

import json
import os
import threading
import time
from bisect import bisect_left
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.values import checked_seconds, short_name
from fr_exporter.stats.records import BOUNDS, OTHER

# With the longest names, these still fit the section.
_MAX_PLANNERS = 16
_MAX_FAILURE_KINDS = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def record_plan(planner: str, seconds: float, technique: str = "none", failure: object = None) -> None:
    """Records one sharding plan. `failure` is None for a success, else a short reason or the exception."""
    with channel.guard("plan"):
        reason = None if failure is None or failure is False else _reason(failure)
        _totals.add(_name(planner), _name(technique or "none"), checked_seconds(seconds), reason)


def _name(value: object) -> str:
    """The name of a reason or technique, which TorchRec gives as an enum."""
    return short_name(getattr(value, "value", value))


def _reason(failure: object) -> str:
    if isinstance(failure, BaseException):  # never its message, which differs every time
        return _name(getattr(failure, "error_type", None) or type(failure).__name__)
    return OTHER if failure is True else _name(failure)


class _Totals:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._rows: dict[tuple[str, str], dict[str, Any]] = {}  # as the section holds them

    def reset(self) -> None:
        _Totals.__init__(self)

    def add(self, planner: str, technique: str, seconds: float, reason: str | None) -> None:
        with self._lock:
            if (planner, technique) not in self._rows and len(self._rows) >= _MAX_PLANNERS:
                planner = technique = OTHER
            empty = {"buckets": [0] * (len(BOUNDS) + 1), "seconds": 0.0, "failures": {}}
            row = self._rows.setdefault((planner, technique), {"planner": planner, "technique": technique} | empty)
            row["buckets"][bisect_left(BOUNDS, seconds)] += 1
            row["seconds"] += seconds
            if reason is not None:
                kinds = sum(len(known["failures"]) for known in self._rows.values())
                if reason not in row["failures"] and kinds >= _MAX_FAILURE_KINDS:
                    reason = OTHER
                row["failures"][reason] = (row["failures"].get(reason, (0,))[0] + 1, time.time())
            channel.publish("planner", _encode(list(self._rows.values())).encode())


_totals = _Totals()
os.register_at_fork(after_in_child=_totals.reset)
