"""A pool of worker processes. Unlike the standard ones it survives a worker's death, and knows which file caused it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import Pipe
from typing import NamedTuple

from fr_exporter.recorder.dump import Dump
from fr_exporter.recorder.refusal import Limits, Refused

Outcome = Dump | Refused
_BATCH_BYTES = 4 << 20
_BATCH_FILES = 64
_STARTUP_SECONDS = 30.0


class Task(NamedTuple):
    source: str | bytes
    rank: int
    seen_at: float
    size: int = 0


class _Worker:
    def __init__(self, limits: Limits) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            # `-c` would put the working directory on the path, and that may be a folder of dumps.
            start = f"import sys; sys.path[:] = {sys.path!r}; from fr_exporter.jobs.worker import main; main()"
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


class Decoder:
    def __init__(self, limits: Limits, workers: int) -> None:
        self._limits = limits
        self._workers = workers
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="decode")
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._closed = False

    def submit(self, tasks: Sequence[Task]) -> Future[list[Outcome]]:
        return self._threads.submit(self._run, tasks)

    def map(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        for outcomes in self._threads.map(self._run, self._batches(tasks)):
            yield from outcomes

    def release_idle(self, seconds: float) -> None:
        """A sidecar reads dumps once in a job's life, and need not hold a worker's memory until then."""
        with self._lock:
            stale = [worker for worker in self._idle if time.monotonic() - worker.idle_since >= seconds]
            self._idle = [worker for worker in self._idle if worker not in stale]
        for worker in stale:
            self._discard(worker)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._all:
                worker.process.kill()
        self._threads.shutdown(cancel_futures=True)
        self.release_idle(0)

    def _batches(self, tasks: Sequence[Task]) -> Iterator[list[Task]]:
        most = max(1, min(_BATCH_FILES, len(tasks) // (4 * self._workers)))
        small = sum(task.size for task in tasks) < _BATCH_BYTES  # not worth starting a second process for
        batch: list[Task] = []
        for task in tasks:
            batch.append(task)
            if not small and (len(batch) >= most or sum(task.size for task in batch) >= _BATCH_BYTES):
                yield batch
                batch = []
        if batch:
            yield batch

    def _run(self, tasks: Sequence[Task]) -> list[Outcome]:
        reused = True
        try:
            with self._lock:
                if self._closed:
                    raise OSError("the exporter is stopping")
                reused = bool(self._idle)
                worker = self._idle.pop() if reused else _Worker(self._limits)
                self._all.add(worker)
        except OSError as error:
            return [Refused("io_error", f"no worker process could be started: {error}")] * len(tasks)
        try:
            worker.connection.send([task[:3] for task in tasks])
            if not worker.connection.poll(_STARTUP_SECONDS + self._limits.decode_seconds * len(tasks)):
                raise TimeoutError
            outcomes: list[Outcome] = pickle.loads(worker.connection.recv_bytes())  # our own worker's model objects
        except (OSError, EOFError) as error:
            status = self._discard(worker)
            slow = isinstance(error, TimeoutError) or status == -signal.SIGALRM
            if len(tasks) > 1 or (reused and not slow):
                return [outcome for task in tasks for outcome in self._run([task])]
            if slow:
                return [Refused("limit", f"takes over {self._limits.decode_seconds:g} s to read (--decode-seconds)")]
            return [Refused("limit", f"its decoder ended with status {status}: out of memory, or nested too deeply")]
        worker.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(worker)
        return outcomes

    def _discard(self, worker: _Worker) -> int | None:
        with self._lock:
            self._all.discard(worker)
        return worker.end()
