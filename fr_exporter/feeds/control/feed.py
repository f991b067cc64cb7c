"""Polls the workers given by --worker, each on its own thread so that a slow one holds up no other."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from fr_exporter.feeds.control.worker import WorkerPoller
from fr_exporter.feeds.control.world import PolledWorld
from fr_exporter.feeds.decoding.decoder import Decoder
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.feed import DEFAULT_NAME
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.observation import Observation
from fr_exporter.model.snapshot import Unreadable, View, Watched, WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import Verdict

log = logging.getLogger(__name__)

WORLD = "workers"
_TICK_SECONDS = 0.25
_WORKERS_PER_DECODER = 32  # each is a process, and a sidecar's memory allows for one


class ControlFeed:
    name = "control_plane"

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._name = settings.training_job or DEFAULT_NAME
        decoders = min(settings.decode_workers, 1 + len(settings.workers) // _WORKERS_PER_DECODER)
        self._decoder = Decoder(pool, decoders)
        self._workers = {
            worker.rank: WorkerPoller(worker, self._decoder, settings.stall_after, settings.limits.dump_mb)
            for worker in settings.workers
        }
        self._threads = ThreadPoolExecutor(len(self._workers), "worker")  # started only as they are needed
        self._visits: dict[int, Future[None]] = {}
        self._world = PolledWorld()
        self._unreadable: dict[int, Unreadable] = {}
        self._refused: Counter[str] = Counter()
        self._published = False

    def poll(self, judged: Sequence[WorldStatus] = ()) -> View | None:
        clock = time.monotonic()
        finished = [self._visits.pop(rank) for rank, visit in list(self._visits.items()) if visit.done()]
        suspected = {number for job in judged for number in _suspected(job.verdict)}
        for rank, followed in self._workers.items():
            followed.wants_stack = rank in suspected
            if rank not in self._visits and clock >= followed.due:
                self._visits[rank] = self._threads.submit(followed.visit)
        for visit in finished:
            visit.result()  # a fault of ours, for the monitor to log
        if self._published and not finished:
            return None
        self._published = True
        return self._view()

    def wait(self) -> None:
        time.sleep(_TICK_SECONDS)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._decoder.close()

    def _view(self) -> View:
        workers = self._workers
        sightings = {rank: sighting for rank, followed in workers.items() if (sighting := followed.sighting)}
        self._note_problems()
        silent = {rank: "its worker does not answer" for rank in workers if rank not in sightings}
        world = self._world.observe(sightings, silent, time.time() - time.monotonic())
        return View(
            observations=(Observation(self._name, WORLD, Source.CONTROL_PLANE, world),),
            unreadable=tuple(self._unreadable.values()),
            watched=tuple(
                Watched("worker", clean(f.worker.address, 512), rank in sightings) for rank, f in workers.items()
            ),
            files_read=sum(followed.decoded for followed in workers.values()),
            files_refused=dict(self._refused),
        )

    def _note_problems(self) -> None:
        before, self._unreadable = self._unreadable, {}
        for rank, followed in self._workers.items():
            if problem := followed.problem:
                address, detail = clean(followed.worker.address, 512), clean(f"rank {rank}: {problem.detail}", 300)
                self._unreadable[rank] = Unreadable(address, problem.reason, detail)
                if rank not in before:
                    self._refused[problem.reason] += 1
                    log.warning(
                        "cannot poll a worker",
                        extra={"fields": {"worker": address, "reason": problem.reason, "detail": detail}},
                    )


def _suspected(verdict: Verdict) -> tuple[int, ...]:
    """A stack takes the GIL, so it is asked only of these ranks."""
    one_of_the_still = verdict.standstill.ranks[:1] if verdict.standstill else ()
    return *verdict.suspects, *(culprit.rank for culprit in verdict.culprits), *one_of_the_still
