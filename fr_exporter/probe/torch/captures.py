"""Keeps the CUDA calls of the probe's threads apart from the job's graph captures, and from each other.

A query of an event during a capture can invalidate that capture, which crashes the job. So a capture first announces
itself and then waits for the calls that are under way, and a call first takes its lock and then looks for a capture.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

_WAIT_SECONDS = 0.5  # a query that takes longer is blocked in the driver


class Captures:
    def __init__(self) -> None:
        self.changes = 0  # rises as each begins and as it ends
        self.begun = False  # it is much quicker to ask than `active`, and true whenever that is
        self.threads: frozenset[int] = frozenset()  # that have begun one
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()  # that are capturing
        self._querying = threading.Lock()
        self._sampling = threading.RLock()

    def reset(self) -> None:
        Captures.__init__(self)

    @property
    def active(self) -> bool:
        return bool(self._graphs)

    def begin(self, graph: Any) -> None:
        """Called by the job's thread, before torch begins the capture."""
        self.begun = True
        self._graphs.add(graph)
        self.changes += 1
        self.threads |= {threading.get_ident()}
        with self._sampling:  # needs no timeout: a sample holds the GIL, so this thread would wait for it anyway
            pass
        # A blocked query must not block the job. Its thread's capture mode is relaxed, so it cannot break the capture.
        if self._querying.acquire(timeout=_WAIT_SECONDS):
            self._querying.release()

    def end(self, graph: Any) -> None:
        self.changes += 1
        self._graphs.discard(graph)

    @contextlib.contextmanager
    def querying(self) -> Iterator[bool]:
        """Whether the block may call CUDA without the GIL. It may not during a capture, or while another call of the
        probe's is blocked."""
        acquired = self._querying.acquire(timeout=_WAIT_SECONDS)
        try:
            yield acquired and not self.active
        finally:
            if acquired:
                self._querying.release()

    @contextlib.contextmanager
    def sampling(self) -> Iterator[bool]:
        """Whether the block may call CUDA with the GIL held, as a sample of the older NCCL backend does."""
        with self.querying() as free, self._sampling:
            yield free and not self.active

    def is_pending(self, event: Any) -> bool | None:
        """Queries one of torch's events, on a thread of the job's. None where that is not safe just now."""
        with self._sampling:
            return None if self._graphs or self._querying.locked() else not event.query()


captures = Captures()
os.register_at_fork(after_in_child=captures.reset)
