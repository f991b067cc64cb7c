"""Takes samples of the recorder's entries. It has its own thread, since a sample or a file server can block."""

import os
import pickle
import threading
import time
from typing import TYPE_CHECKING, Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.pause import pauses
from fr_exporter.probe.rank.budget import MOST_ENTRIES_WHILE_RUNNING, SHARE, Budget
from fr_exporter.probe.rank.evidence import Evidence, replace_file
from fr_exporter.probe.rank.stack import collector_paused
from fr_exporter.probe.sources import event_cache, sync_timer
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.stats.layout import SAMPLE_SUFFIX, SNAPSHOT_KEY, SNAPSHOT_VERSION

if TYPE_CHECKING:
    from fr_exporter.probe.rank.session import Session

_JOIN_SECONDS = 2.0
_LATE_SECONDS = 0.5
_LEARN_SECONDS = 2.0
_UNMOVED = 0  # as a sample's progress: the rank was running, so the sample matches no pulse


class Sampler:
    def __init__(self, session: "Session") -> None:
        self.cpu = 0.0
        self._session = session
        self._budget = Budget(time.monotonic())
        self._evidence = Evidence(session.identity)
        self._mode = os.environ.get("FR_EXPORTER_SAMPLE", "").strip().lower()
        self._wake = threading.Event()
        self._stopping = self._resolved = False
        self._sampled = 0  # the progress at the last sample
        self._stall: dict[str, Any] | None = None  # the sample of the stall that is going on
        self._stall_tried = 0
        self._instant: float | None = None
        self.thread = UnlistedThread(self._run)
        self._gloo_groups: set[int] = set()
        self._learnt_at = -_LEARN_SECONDS

    def start(self) -> None:
        self.thread.start()

    def stop(self, *, resolved: bool) -> None:
        self._stopping, self._resolved = True, resolved
        self._wake.set()
        self.thread.join(_JOIN_SECONDS)

    def consider(self) -> None:
        """Called at each heartbeat. Wakes the thread only where there may be something to do."""
        session = self._session
        if session.readable and (
            session.idle
            or self._evidence.on_disk
            or self._new_gloo_groups
            or (self._instant is None and self._periodic)
        ):
            self._wake.set()

    @property
    def _new_gloo_groups(self) -> bool:
        """Whose callers it is time to look at. A job that keeps making groups cannot afford it each time."""
        if self._session.status.get("gloo", {}).keys() <= self._gloo_groups:
            return False
        entries = self._entries("gloo")
        pause = max(_LEARN_SECONDS, self._budget.cost(entries) / SHARE if entries > 100 else 0.0)
        return entries <= MOST_ENTRIES_WHILE_RUNNING and time.monotonic() - self._learnt_at >= pause

    @property
    def _on_device(self) -> bool:
        return any(backend != "gloo" for backend in self._session.backends)

    @property
    def _periodic(self) -> bool:
        """On a GPU a sample queries the events of unfinished works, which without the cache may be destroyed."""
        if self._entries() > MOST_ENTRIES_WHILE_RUNNING:
            return False
        if self._on_device:
            return self._mode in ("on", "1", "true") and event_cache.cache_is_on(self._session.recorders.version)
        return self._mode not in ("off", "0", "false")

    def _entries(self, *backends: str) -> int:
        """About how many the rings hold. Earlier worlds' entries stay, and on a GPU the numbers leave out sends,
        receives and the members of batches, so there the ring is taken to be full."""
        session = self._session
        calls = sum(number for name, number in session.calls.items() if name.startswith("gloo:"))
        counted = min(calls, session.ring_size) if session.identity["epoch"] == 1 else session.ring_size
        return sum(counted if backend == "gloo" else session.ring_size for backend in backends or session.backends)

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait(None if self._instant is None else max(self._instant - time.time(), 0.0))
            self._wake.clear()
            if not self._stopping:
                with channel.guard("sample"):
                    self._step()
                with channel.guard("snapshot"):
                    self._keep_evidence()
            self.cpu = time.thread_time()
        if self._resolved:
            with channel.guard("snapshot"):
                self._evidence.resolve()

    def _step(self) -> None:
        session, entries, wall = self._session, self._entries(), time.time()
        progress, idle = session.progress, session.idle
        due = self._instant is not None and wall >= self._instant
        on_time = due and wall - (self._instant or 0.0) < _LATE_SECONDS
        if due or self._instant is None:
            self._instant = self._budget.next_instant(entries, wall) if self._periodic else None
        if self._stall and self._stall["progress"] != progress:
            self._stall = None
        if not session.readable:
            return
        if self._stall_tried != progress and idle >= self._budget.stall_delay(
            entries, self._on_device, time.monotonic()
        ):
            self._stall_tried = progress
            self._stall = self._take(entries, progress)
        elif on_time and self._instant and self._sampled != progress:
            self._take(entries, _UNMOVED)
        elif self._new_gloo_groups:  # gloo's recorder has no CUDA events, so this is safe beside a GPU
            self._gloo_groups, self._learnt_at = set(session.status["gloo"]), time.monotonic()
            session.callers.learn({"gloo": session.recorders.entries("gloo")}, whole=not self._on_device)

    def _take(self, entries: int, progress: int) -> dict[str, Any]:
        session, began = self._session, time.thread_time()
        self._sampled = session.progress
        before = session.training_counters() if progress else None
        session.set_busy(True)
        try:
            recorders = {backend: session.recorders.entries(backend) for backend in session.backends}
        finally:
            session.set_busy(False)
        if progress and (before != session.training_counters() or session.progress != progress):
            progress = _UNMOVED
        session.callers.learn(recorders, whole=True)
        sample = {
            SNAPSHOT_KEY: SNAPSHOT_VERSION,
            "job": os.environ.get("FR_EXPORTER_TRAINING_JOB", ""),
            "host": os.uname().nodename,
            "rank": session.identity,
            "thread": str(session.callers.training),
            "at": time.time(),
            "progress": progress,
            "idle": session.idle,
            "calls": session.calls,
            "recorders": recorders,
        }
        try:
            if "nccl" in recorders:
                with collector_paused():  # or these short-lived containers would set off a full collection
                    event_cache.refine(pickle.loads(recorders["nccl"]).get("entries", []))
            if channel.path:
                replace_file(channel.path + SAMPLE_SUFFIX, sample)
        except OSError as error:
            channel.drop("sample", error)
        self._budget.spend(entries, time.thread_time() - began, on_a_stall=before is not None)
        return sample

    def _keep_evidence(self) -> None:
        session, stall = self._session, self._stall
        if stall and stall["progress"] == session.progress and session.stack:
            context = {"stack": session.stack, "pause": pauses.longest, "syncing": bool(sync_timer.running)}
            self._evidence.stalled(stall, context, session.idle)
        else:
            self._evidence.moving(session.progress)
