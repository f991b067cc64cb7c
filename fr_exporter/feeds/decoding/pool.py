"""Starts worker processes when needed, and ends idle ones. The feeds share them, since each costs 30 MB."""

import os
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe

from fr_exporter.recorder.refusal import Limits

_LAST_IDLE_SECONDS = 150.0  # longer than most periods between a probe's samples
_OTHERS_IDLE_SECONDS = 3.0
_WORKER = "fr_exporter.feeds.decoding.worker"


class DecodeProcess:
    def __init__(self, limits: Limits) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            # `-c` would put the working directory on the path, and that may be a folder of dumps.
            start = f"import gc, sys; gc.disable(); sys.path[:] = {sys.path!r}; from {_WORKER} import main; main()"
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-c", start, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self.connection.send(limits)
        self.idle_since = time.monotonic()

    def end(self) -> int | None:
        """Its exit status, unless it is stuck in the kernel, on a file server that does not answer."""
        self.connection.close()
        self.process.kill()
        try:
            return self.process.wait(1.0)
        except subprocess.TimeoutExpired:
            return None


class Pool:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._lock = threading.Lock()
        self._idle: list[DecodeProcess] = []
        self._all: set[DecodeProcess] = set()
        self._closed = False

    def take(self) -> tuple[DecodeProcess, bool]:
        """A worker, and whether it has been used before. Raises OSError where none can be started."""
        with self._lock:
            if self._closed:
                raise OSError("the exporter is stopping")
            if self._idle:
                return self._idle.pop(), True
            self._all.add(worker := DecodeProcess(self.limits))
            return worker, False

    def give_back(self, worker: DecodeProcess) -> None:
        worker.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(worker)

    def discard(self, worker: DecodeProcess) -> int | None:
        with self._lock:
            self._all.discard(worker)
        return worker.end()

    def release_idle(self) -> None:
        with self._lock:
            patience = dict.fromkeys(self._idle, _OTHERS_IDLE_SECONDS) | dict.fromkeys(
                self._idle[-1:], _LAST_IDLE_SECONDS
            )
            stale = [worker for worker in self._idle if time.monotonic() - worker.idle_since >= patience[worker]]
            self._idle = [worker for worker in self._idle if worker not in stale]
        for worker in stale:
            self.discard(worker)

    def close(self) -> None:
        """A busy worker is killed, and whoever waits for it discards it."""
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, []
            for worker in self._all:
                worker.process.kill()
        for worker in idle:
            self.discard(worker)
