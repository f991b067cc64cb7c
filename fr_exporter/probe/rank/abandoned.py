"""Tracks the older NCCL backend's entries whose CUDA events may have been freed, which make a sample unsafe.

An entry borrows its work's CUDA events until the watchdog retires it, and a sample queries them. The watchdog never
retires an entry that was made during a graph capture, that was unfinished when its group was destroyed, or that was
made under TORCH_NCCL_BLOCKING_WAIT. The events of such an entry are freed with its work if the event cache is off, and
otherwise when the thread that made the call ends.
"""

import os
import threading

from fr_exporter import torch_settings
from fr_exporter.backends import NCCL
from fr_exporter.probe.rank.counters import Counters
from fr_exporter.probe.rank.stack import stacks
from fr_exporter.probe.sources.event_cache import cache_is_on
from fr_exporter.probe.torch.captures import Captures


class AbandonedEntries:
    """For the sampler's thread. An abandoned entry is gone once later calls have overwritten the whole ring."""

    def __init__(self, counters: Counters, captures: Captures) -> None:
        """Make it on the thread that made the world."""
        self._counters, self._captures = counters, captures
        self._cached = cache_is_on(counters.recorders.version)
        self._has_watchdog = not torch_settings.flag(os.environ, "TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
        self._first_thread = threading.get_ident()
        self._by_capture = _Overwriting(0, counters)
        self._by_destruction = _Overwriting(set(), counters)

    def may_be_captured(self) -> bool:
        """A query of such an entry's event fails, and torch logs that with a C++ stack trace."""
        return NCCL in self._counters.backends and self._by_capture.is_pending(self._captures.changes)

    def may_have_freed_events(self) -> bool:
        counters = self._counters
        if NCCL not in counters.backends:
            return False
        if self._has_watchdog and not (self.may_be_captured() | self._by_destruction.is_pending(self._destroyed())):
            return False
        callers = {self._first_thread, *self._captures.threads, *counters.callers.seen}
        return not self._cached or not callers <= {threading.get_ident(), *stacks()}

    def _destroyed(self) -> set[int]:
        """The ids of the groups that were destroyed with an op unfinished."""
        counters = self._counters
        living = {part.row.get("id") for part in counters.groups.read()[0] if part.backend == NCCL}
        status = counters.recorders.status([NCCL])[0][NCCL.name]
        destroyed = {pg_id for pg_id, own in status.items() if pg_id not in living and own[0] != own[2]}
        # A torch that does not tell its groups' ids leaves only those of earlier worlds known.
        return destroyed & counters.earlier.get(NCCL.name, set()) if None in living else destroyed


class _Overwriting:
    """Whether the ring may still hold entries from before a value last changed."""

    def __init__(self, value: object, counters: Counters) -> None:
        self._value, self._counters = value, counters
        self._calls_then: dict[str, int] | None = None

    def is_pending(self, value: object) -> bool:
        if value == self._value and self._calls_then is None:
            return False
        parts, numbers = self._counters.groups.read()
        calls = {part.key: numbers.get(part.key, 0) for part in parts if part.backend == NCCL}
        if value != self._value or self._calls_then is None:
            self._value, self._calls_then = value, calls
        if sum(number - self._calls_then.get(key, 0) for key, number in calls.items()) > self._counters.ring_size:
            self._calls_then = None
        return self._calls_then is not None
