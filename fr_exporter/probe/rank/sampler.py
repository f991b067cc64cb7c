"""Takes samples of the recorder's entries. It has its own thread, since a sample or a file server can block."""

import contextlib
import os
import pickle
import threading
import time
from typing import Any

from fr_exporter.backends import Backend
from fr_exporter.probe.channel import channel
from fr_exporter.probe.pause import pauses
from fr_exporter.probe.rank.abandoned import AbandonedEntries
from fr_exporter.probe.rank.budget import MOST_ENTRIES_WHILE_RUNNING, SAMPLES_SHARE, Budget
from fr_exporter.probe.rank.gc_pause import collector_paused
from fr_exporter.probe.rank.heartbeat import TICK_SECONDS, Heartbeat
from fr_exporter.probe.rank.movement import StillGroups
from fr_exporter.probe.rank.snapshot_writer import Evidence
from fr_exporter.probe.sources import event_cache, sync_timer
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.recorders import list_stacks
from fr_exporter.stats.layout import SNAPSHOT_KEY, SNAPSHOT_VERSION

_JOIN_SECONDS = 2.0
_LATE_SECONDS = 0.5
_LEARN_SECONDS = 2.0
_AFTER_A_CAPTURE_SECONDS = 5.0  # such a sample may fill the job's log with errors, so a short pause gets none
_UNMOVED = 0  # as a sample's progress: the rank was running, so the sample matches no pulse


class Sampler:
    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat, self._counters = heartbeat, heartbeat.counters
        self._budget = Budget(time.monotonic())
        self._evidence = Evidence(heartbeat.identity)
        self._mode = os.environ.get("FR_EXPORTER_SAMPLE", "").strip().lower()
        self._abandoned = AbandonedEntries(self._counters, captures)
        self._wake = threading.Event()
        self._stopping = self._resolved = False
        self._sampled = 0  # the progress at the last sample
        self._stall: dict[str, Any] | None = None  # the sample of the stall that is going on
        self._stall_tried = 0
        self._instant: float | None = None
        self.thread = UnlistedThread(self._run)
        self._still_groups, self._still_lock = StillGroups(), threading.Lock()
        self._delay = TICK_SECONDS  # without progress before a sample, as last worked out
        self._looked_at: set[tuple[str, int]] = set()  # groups, by backend and pg_id
        self._learnt_at = -_LEARN_SECONDS

    def stop(self, *, resolved: bool) -> None:
        self._stopping, self._resolved = True, resolved
        self._wake.set()
        self.thread.join(_JOIN_SECONDS)

    def consider(self) -> None:
        """Called at each heartbeat. Wakes the thread only where there may be something to do."""
        if (
            self._mode != "never"
            and self._counters.readable
            and (
                self._heartbeat.idle
                or self._evidence.on_disk
                or self._has_new_groups
                or self._has_a_still_group
                or (self._instant is None and self._periodic)
            )
        ):
            self._wake.set()

    @property
    def _harmless(self) -> list[Backend]:
        """The recorders whose samples make no CUDA call."""
        return [backend for backend in self._counters.backends if not backend.queries_events]

    def _groups_in_use(self) -> set[tuple[str, int]]:
        status = self._counters.status
        return {(backend.name, pg_id) for backend in self._harmless for pg_id in status.get(backend.name, ())}

    @property
    def _has_new_groups(self) -> bool:
        """Whether it is time to sample for a new group's callers. A job that keeps making groups cannot afford each
        one."""
        if self._groups_in_use() <= self._looked_at:
            return False
        entries = self._entries(self._harmless)
        pause = max(_LEARN_SECONDS, self._budget.cost(entries) / SAMPLES_SHARE if entries > 100 else 0.0)
        return entries <= MOST_ENTRIES_WHILE_RUNNING and time.monotonic() - self._learnt_at >= pause

    @property
    def _has_a_still_group(self) -> bool:
        """Beside one that moves, which may be a background thread's."""
        if threading.active_count() < 2:
            return False
        changed_at, now = self._heartbeat.group_changes()
        with self._still_lock:
            due = self._still_groups.look_is_due(changed_at, now, self._delay)
        return due and now - max(changed_at.values()) < TICK_SECONDS

    @property
    def _periodic(self) -> bool:
        """Whether to sample while the job runs. Without the event cache, a sample could query events that have been
        freed."""
        counters = self._counters
        if self._entries(counters.backends) > MOST_ENTRIES_WHILE_RUNNING:
            return False
        if self._harmless != counters.backends:
            return self._mode in ("on", "1", "true") and event_cache.cache_is_on(counters.recorders.version)
        return self._mode not in ("off", "0", "false")

    def _entries(self, backends: list[Backend]) -> int:
        """About how many the rings hold. One is taken to be full where earlier worlds' entries stay, or where the
        numbers leave out sends, receives and the members of batches."""
        counters, total = self._counters, 0
        for backend in backends:
            if backend.queries_events or self._heartbeat.identity["epoch"] > 1:
                total += counters.ring_size
            elif backend.hooked:
                total += min(
                    sum(own[0] + 1 for own in counters.status.get(backend.name, {}).values()), counters.ring_size
                )
            else:
                total += min(counters.calls_of(backend), counters.ring_size)
        return total

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait(None if self._instant is None else max(self._instant - time.time(), 0.0))
            self._wake.clear()
            if not self._stopping:
                with channel.guard("sample"):
                    self._step()
                with channel.guard("snapshot"):
                    self._keep_evidence()
            self._heartbeat.sampler_cpu = time.thread_time()
        if self._resolved:
            with channel.guard("snapshot"):
                self._evidence.resolve()

    def _step(self) -> None:
        counters, wall = self._counters, time.time()
        entries, progress, idle = self._entries(counters.backends), self._heartbeat.progress, self._heartbeat.idle
        due = self._instant is not None and wall >= self._instant
        on_time = due and wall - (self._instant or 0.0) < _LATE_SECONDS
        if due or self._instant is None:
            self._instant = self._budget.next_instant(entries, wall) if self._periodic else None
        if self._stall and self._stall["progress"] != progress:
            self._stall = None
        if not counters.readable:
            return
        on_device = any(backend.on_device for backend in counters.backends)
        captured = self._abandoned.may_be_captured()
        delay = self._budget.stall_delay(entries, on_device, time.monotonic())
        delay = self._delay = max(delay, _AFTER_A_CAPTURE_SECONDS * captured)
        # An event that the GPU watch records can block on a full queue, which would rule out this stall's sample.
        waits = self._harmless != counters.backends and delay <= _AFTER_A_CAPTURE_SECONDS
        self._heartbeat.record_after = delay + TICK_SECONDS if waits else 0.0
        if self._stall_tried != progress and idle >= delay:
            tried, self._stall_tried = self._stall_tried, progress  # a sample that fails is not tried again
            self._stall = self._take(entries, progress)
            if self._stall is None:
                self._stall_tried = tried
        elif self._has_a_still_group:
            changed_at, now = self._heartbeat.group_changes()
            if self._take(entries, _UNMOVED, on_a_stall=True):
                with self._still_lock:
                    self._still_groups.looked(changed_at, now, delay)
        elif on_time and self._instant and self._sampled != progress and not captured:
            self._take(entries, _UNMOVED)
        elif self._has_new_groups:
            self._looked_at, self._learnt_at = self._groups_in_use(), time.monotonic()
            harmless = self._harmless
            if harmless == counters.backends and any(backend.hooked for backend in harmless):
                # Only entries show what a hook's counters count. In a stall, this replaces that stall's sample.
                self._take(entries, progress if self._stall else _UNMOVED)
            else:
                samples = {backend: counters.recorders.entries(backend) for backend in harmless}
                counters.callers.learn(samples, whole=harmless == counters.backends)

    def _training_counters(self) -> object:
        counters = self._counters
        return counters.of_training(counters.recorders.status(counters.backends)[0])

    def _copy_entries(self, frames: bool) -> dict[Backend, bytes] | None:
        """None where that could harm the job just now."""
        counters = self._counters
        backends = counters.backends
        querying = any(backend.queries_events for backend in backends)
        with captures.sampling() if querying else contextlib.nullcontext(True) as allowed:
            if not allowed or self._abandoned.may_have_freed_events():
                return None
            self._heartbeat.set_busy(querying)
            try:
                copy = counters.recorders.entries_with_frames if frames else counters.recorders.entries
                return {backend: copy(backend) for backend in backends}
            finally:
                self._heartbeat.set_busy(False)

    def _take(self, entries: int, progress: int, *, on_a_stall: bool = False) -> dict[str, Any] | None:
        heartbeat, counters, began = self._heartbeat, self._counters, time.thread_time()
        self._sampled, calls = heartbeat.progress, counters.calls  # read first, so never ahead of the entries
        before = self._training_counters() if progress else None
        frames = before is not None and self._budget.affords_frames(heartbeat.idle)
        if (recorders := self._copy_entries(frames)) is None:
            return None
        if progress and (before != self._training_counters() or heartbeat.progress != progress):
            progress = _UNMOVED
        counters.callers.learn(recorders, whole=True)
        sample: dict[str, Any] = {
            SNAPSHOT_KEY: SNAPSHOT_VERSION,
            "job": os.environ.get("FR_EXPORTER_TRAINING_JOB", ""),
            "host": os.uname().nodename,
            "rank": heartbeat.identity,
            "thread": str(counters.callers.training),
            "at": time.time(),
            "progress": progress,
            "idle": heartbeat.idle,
            "calls": calls,
            "recorders": {backend.name: data for backend, data in recorders.items()},
        }
        try:
            for backend, data in recorders.items():
                if backend.events or frames:
                    with collector_paused():  # or these short-lived containers would set off a full collection
                        sample["recorders"][backend.name] = _digest(backend, data)
            channel.publish_sample(pickle.dumps(sample, 4))
        except OSError as error:
            channel.drop("sample", error)
        self._budget.spend(entries, time.thread_time() - began, on_a_stall=on_a_stall or before is not None)
        return sample

    def _keep_evidence(self) -> None:
        heartbeat, stall = self._heartbeat, self._stall
        if stall and stall["progress"] == heartbeat.progress and heartbeat.stack:
            context = {"stack": heartbeat.stack, "pause": pauses.longest, "syncing": bool(sync_timer.running)}
            self._evidence.stalled(stall, context, heartbeat.idle)
        else:
            self._evidence.moving(heartbeat.progress)


def _digest(backend: Backend, data: bytes) -> bytes:
    """Shows a recorder's entries to the event cache's estimate, and returns them as they are to be published."""
    document = pickle.loads(data)
    event_cache.refine(backend, document.get("entries", []))
    return pickle.dumps(document, 4) if list_stacks(document) else data
