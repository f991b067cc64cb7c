"""Loads the library that counts the CUDA event cache's hits (event_counter.c), and publishes its totals."""

import atexit
import ctypes
import os
import sys
import threading
import time
from types import ModuleType

from fr_exporter.probe.channel import channel
from fr_exporter.probe.imports import when_imported
from fr_exporter.probe.sources.event_cache import set_counted
from fr_exporter.probe.threads import UnlistedThread

LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libfr_events.so")

_INTERVAL_SECONDS = 0.5


def load(path: str = LIBRARY) -> None:
    if "torch" in sys.modules:
        _stand_down("torch was imported first; use `fr-exporter run --count-events`, or start the probe before it")
    elif not os.path.exists(path):
        reason = "this install has no counting library; reinstall with a C compiler on x86-64 Linux, or use the image"
        when_imported("torch", lambda _: _stand_down(reason))  # not in every process of the job
    else:
        when_imported("torch", _Counter(ctypes.CDLL(path, os.RTLD_GLOBAL)).start)


def _stand_down(reason: str) -> None:
    channel.warn("event_counter", f"CUDA events are not counted: {reason}")


class _Counter:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._library.fr_events_bind.restype = ctypes.c_bool
        self._library.fr_events_read.restype = None
        self._lock = threading.Lock()
        self._inherited = (0, 0, 0)

    def start(self, torch: ModuleType) -> None:
        if not self._library.fr_events_bind():
            _stand_down(f"torch {getattr(torch, '__version__', '')} has no CUDA event cache that this release knows")
            return
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self._publish)
        # A thread of its own, since the heartbeat runs only in a process that has a process group.
        UnlistedThread(self._run).start()

    def _run(self) -> None:
        while True:
            time.sleep(_INTERVAL_SECONDS)
            self._publish()

    def _publish(self) -> None:
        with channel.guard("event_cache"), self._lock:
            hits, misses, pool = (now - before for now, before in zip(self._read(), self._inherited, strict=True))
            if hits or misses:  # a launcher or a data loader has nothing to say, and gets no file
                set_counted(hits, misses, max(pool, 0))

    def _read(self) -> tuple[int, int, int]:
        totals = (ctypes.c_uint64 * 3)()
        self._library.fr_events_read(totals)
        return totals[0], totals[1], totals[2]

    def _start_afresh(self) -> None:
        """Resets the counter in a forked child, which cannot use its parent's CUDA context and so gets no thread."""
        self._lock, self._inherited = threading.Lock(), self._read()
