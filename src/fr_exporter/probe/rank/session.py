"""The heartbeat of one rank in one world. Its thread touches only the recorder's counters and the stats file."""

import sys
import threading
import time
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.pause import pauses
from fr_exporter.probe.rank.callers import Callers
from fr_exporter.probe.rank.sampler import Sampler
from fr_exporter.probe.rank.stack import read_stack
from fr_exporter.probe.sources import event_cache
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.torch.identity import describe
from fr_exporter.probe.torch.recorders import Part, Recorders, Status

TICK_SECONDS = 0.4
STACK_SECONDS = 0.75  # without progress before the stack is read, and between readings
_READ_SHARE = 0.001  # of a core. The counters come with every group's member list, which is long in a large job
_LONGEST_READ_GAP = 2.0
_FAILURES_IN_A_ROW = 5
_JOIN_SECONDS = 2.0


class Session:
    def __init__(self, recorders: Recorders, group: Any, epoch: int) -> None:
        self.recorders = recorders
        self.identity: dict[str, Any] = describe(recorders, group, epoch) | {"groups": []}
        self.ring_size = recorders.ring_size()
        self.callers = Callers()
        self.backends: list[str] = []
        self.calls: dict[str, int] = {}
        self.status: Status = {}
        self.progress = 1
        self.idle = 0.0
        self.recorder = "on"
        self.stack: dict[str, Any] | None = None
        self._parts: dict[str, list[Part]] = {}
        self._earlier: dict[str, set[int]] = {}
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._busy = False
        self._marks: object = None  # of progress
        self._progressed_at = self._read_at = self._stack_at = time.monotonic()
        self._read_cost = self._waiting = self._cpu = 0.0
        self._failures = 0
        self._published: object = None
        self._sampler = Sampler(self)
        self._heart = UnlistedThread(self._beat)

    def begin(self) -> None:
        if self.identity["epoch"] > 1:  # the recorder outlives a world, and keeps the last one's counters
            with channel.guard("probe"):
                self._earlier = {b: set(ids) for b, ids in self.recorders.status(self.recorders.available())[0].items()}
                self.identity["earlier_ids"] = {backend: sorted(ids) for backend, ids in self._earlier.items()}
        self._publish()
        self._heart.start()
        self._sampler.start()

    def end(self, at: float, error: str) -> None:
        """The end goes first: the launcher's SIGTERM may be milliseconds away."""
        with channel.guard("probe"):
            channel.publish("end", {"epoch": self.identity["epoch"], "at": at, "error": error})
        if not self._stop.is_set():
            self._stop.set()
            if self._heart.join(_JOIN_SECONDS):
                self._read(time.monotonic(), groups=False)
                self._publish()
            self._sampler.stop(resolved=not error and sys.exc_info()[1] is None)

    def set_busy(self, busy: bool) -> None:
        """A sample holds the GIL, and the silence must not be taken for the rank's."""
        self._busy = busy
        self._publish()

    @property
    def readable(self) -> bool:
        return self.recorder == "on" and bool(self.calls) and not self._failures

    def training_counters(self) -> Status:
        return self._without_background(self.recorders.status(self.backends)[0])

    def _without_background(self, status: Status) -> Status:
        if not (background := self.callers.background):
            return status
        return status | {"gloo": {i: counters for i, counters in status.get("gloo", {}).items() if i not in background}}

    @property
    def threads(self) -> list[UnlistedThread]:
        return [self._heart, self._sampler.thread]

    def _beat(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            pause, now = TICK_SECONDS, time.monotonic()
            due = now - self._read_at >= min(self._read_cost / _READ_SHARE, _LONGEST_READ_GAP)
            if (due or not self.calls) and not self.recorders.creating:
                self._read(now)
            with channel.guard("stack"):
                self._read_stack(now)
            self._cpu = time.thread_time()
            self._publish()
            self._sampler.consider()

    def _read(self, now: float, groups: bool = True) -> None:
        if self.recorder == "unavailable":
            return
        began = time.thread_time()
        try:
            # Counters first: a group's own number may then be ahead of them, but never behind.
            status, recording = self.recorders.status(self.backends)
            calls = self.recorders.calls(self._parts) if groups else self.calls
            if calls.keys() != self.calls.keys():
                rows = [part.row for parts in self._parts.values() for part in parts]
                self.identity = self.identity | {"groups": rows}
                self.backends = sorted({row["backend"] for row in rows}, key="gloo".__eq__)
                status, recording = self.recorders.status(self.backends)
                if (again := self.recorders.calls(self._parts)).keys() != calls.keys():
                    return  # groups are still being made
                calls = again
            if self._parts and not self.backends:
                raise LookupError("this build of torch has no recorder for the job's backend")
        except Exception as error:  # once may be a group that went away as we looked
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                self.recorder = "unavailable"
                channel.drop(
                    "probe", f"cannot read torch {self.recorders.version}'s recorder, standing down: {error!r}"
                )
            return
        self._failures = 0
        for backend, ids in self._earlier.items():
            if backend in status:
                status[backend] = {i: counters for i, counters in status[backend].items() if i not in ids}
        background = sorted(f"gloo:{name}" for name in self.callers.background.values())
        if background != self.identity.get("background", []):
            self.identity = self.identity | {"background": background}
        training = self._without_background(status)
        marks = (training, {name: n for name, n in calls.items() if name not in background}, pauses.ended)
        if moved := marks != self._marks:
            self._progressed_at, self._marks = now, marks
        if any(counters[0] != counters[2] for ids in training.values() for counters in ids.values()):
            self._waiting += min(now - self._read_at, _LONGEST_READ_GAP + TICK_SECONDS)
        with self._lock:  # the sampler publishes too
            self.progress += moved
            self.status, self.calls, self._read_at, self.idle = status, calls, now, now - self._progressed_at
        # A first NCCL collective can wait for its communicator before the recorder hears of it.
        off = bool(self.backends) and not recording and (self.ring_size == 0 or max(calls.values(), default=0) > 1)
        self.recorder = "off" if off else "on"
        if off:
            channel.warn("recorder", "the Flight Recorder is off: set TORCH_FR_BUFFER_SIZE=2000 before torch starts")
        if "nccl" in status:
            collectives = sum(number for name, number in calls.items() if name.startswith("nccl:"))
            event_cache.observe(status["nccl"], collectives, self.recorders.version)  # type: ignore[arg-type]
        self._read_cost += (time.thread_time() - began - self._read_cost) / 4

    def _read_stack(self, now: float) -> None:
        if self.idle >= STACK_SECONDS and now - self._stack_at >= STACK_SECONDS:
            self._stack_at = now
            stack = read_stack(self.callers.training) | {"epoch": self.identity["epoch"], "progress": self.progress}
            if stack != self.stack:
                channel.publish("stack", stack)
                self.stack = stack

    def _publish(self) -> None:
        with channel.guard("probe"), self._lock:
            if self._published is not self.identity:
                channel.publish("rank", self.identity)
                self._published = self.identity
            pulse = {
                "epoch": self.identity["epoch"],
                "at": time.time(),
                "progress": self.progress,
                "idle": self.idle,
                "recorder": self.recorder,
                "busy": self._busy,
                "status": self.status,
                "calls": self.calls,
                "waiting": self._waiting,
                "cpu": self._cpu + self._sampler.cpu,
            }
            channel.publish("pulse", pulse)
