"""Decodes files in worker processes. It survives a worker's death, and finds out which file caused it."""

import pickle
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from fr_exporter.feeds.decoding.pool import DecodeProcess, Pool
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.refusal import Refused

Outcome = Dump | Refused
_BATCH_BYTES = 4 << 20
_BATCH_FILES = 64
_STARTUP_SECONDS = 30.0


class Task(NamedTuple):
    source: str | bytes
    rank: int
    seen_at: float
    size: int = 0


class Decoder:
    """Each feed has its own, so that none queues behind another's files."""

    def __init__(self, pool: Pool, workers: int) -> None:
        self._pool = pool
        self._limits = pool.limits
        self._workers = workers
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="decode")

    def submit(self, tasks: Sequence[Task]) -> Future[list[Outcome]]:
        return self._threads.submit(self._run, tasks)

    def map(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        for outcomes in self._threads.map(self._run, self._batches(tasks)):
            yield from outcomes

    def close(self) -> None:
        """Closes the pool too."""
        self._pool.close()
        self._threads.shutdown(cancel_futures=True)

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
        if not tasks:
            return []
        try:
            worker, reused = self._pool.take()
        except OSError as error:
            return [Refused("io_error", f"no worker process could be started: {error}")] * len(tasks)
        begun = 0
        try:
            worker.connection.send([task[:3] for task in tasks])
            while not (message := self._receive(worker)):
                begun += 1
            outcomes: list[Outcome] = pickle.loads(message)  # our own worker's model objects
        except (OSError, EOFError) as error:
            status = self._pool.discard(worker)
            if isinstance(error, TimeoutError) or status == -signal.SIGALRM:
                slow = max(begun - 1, 0)  # the other files' results were lost with the worker
                return [*self._run(tasks[:slow]), self._limits.too_slow(), *self._run(tasks[slow + 1 :])]
            if len(tasks) > 1 or reused:
                return [outcome for task in tasks for outcome in self._run([task])]
            return [Refused("limit", f"its decoder ended with status {status}: out of memory, or nested too deeply")]
        self._pool.give_back(worker)
        return outcomes

    def _receive(self, worker: DecodeProcess) -> bytes:
        """Empty as the worker begins each file, and then the batch's outcomes."""
        if not worker.connection.poll(_STARTUP_SECONDS + self._limits.decode_seconds):
            raise TimeoutError
        return worker.connection.recv_bytes()
