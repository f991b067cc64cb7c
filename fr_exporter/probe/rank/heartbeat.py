"""Publishes one rank's counters and stack a few times a second.

It touches only counters and the stats file, and has no thread of its own: the session or a test calls `tick`.
"""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fr_exporter.probe.channel import Channel
from fr_exporter.probe.pause import pauses
from fr_exporter.probe.rank.budget import COUNTERS_SHARE
from fr_exporter.probe.rank.counters import Counters
from fr_exporter.probe.rank.gpu_watch import GpuWatch
from fr_exporter.probe.rank.handlers import note_sigterm_handler
from fr_exporter.probe.rank.line_tracker import LineTracker
from fr_exporter.probe.rank.movement import Movement
from fr_exporter.probe.rank.stack import read_stack
from fr_exporter.probe.sources import event_cache
from fr_exporter.probe.torch import worker_stacks
from fr_exporter.probe.torch.group_setup import GroupSetupCalls

TICK_SECONDS = 0.4
STACK_SECONDS = 0.75  # without progress before the stack is read, and between readings
_LONGEST_READ_GAP = 2.0
_EVENTS_SECONDS = 4.0  # between two publications of the event cache's estimate, while the job runs
_LATE_SECONDS = 1.5  # a tick that is this late was held up


class Clock(NamedTuple):
    steady: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
    thread_cpu: Callable[[], float] = time.thread_time
    process_cpu: Callable[[], float] = time.process_time


class Heartbeat:
    def __init__(
        self,
        identity: dict[str, Any],
        counters: Counters,
        channel: Channel,
        clock: Clock,
        gpu: GpuWatch | None = None,
        meetings: GroupSetupCalls | None = None,
    ) -> None:
        self.identity: dict[str, Any] = identity | counters.declared
        self.counters = counters
        self.progress = 1  # counts the changes that have been seen
        self.idle = 0.0
        self.stack: dict[str, Any] | None = None
        self.sampler_cpu = self.timing_cpu = 0.0
        self.record_after = 2 * TICK_SECONDS  # how long a stall must last before the GPU watch may record an event
        self._channel, self._clock = channel, clock
        self._gpu, self._meetings = gpu, meetings
        self._replays: object = {}
        self._gpu_reading: tuple[int, object] = (0, None)
        self._place = LineTracker()
        self._lock = threading.RLock()  # the sampler publishes too
        self._busy = False
        self._movement = Movement()
        self._awake = self._read_at = self._stack_at = 0.0  # in time that the process has run
        self._progressed_at, self._events_at = -1.0, -_EVENTS_SECONDS
        self._ticked = (clock.steady(), clock.process_cpu())
        self._read_cost = self._waiting = self._cpu = 0.0
        self._published: object = None
        self._announced = False  # the exporter knows of this world

    def tick(self) -> None:
        """Reads and publishes once. Never raises."""
        self._keep_time()
        due = self._awake - self._read_at >= min(self._read_cost / COUNTERS_SHARE, _LONGEST_READ_GAP)
        with self._channel.guard("probe"):
            if (due or not self.counters.backends) and not self.counters.groups.creating:
                self._read()
        with self._channel.guard("gpu"):  # first: a rank whose stack is known and whose GPU is not looks absent
            self._read_gpu()
        with self._channel.guard("stack"):
            note_sigterm_handler()
            self._read_stack()
        self._cpu = self._clock.thread_cpu()
        self.publish()

    def finish(self) -> None:
        """Publishes the last counters. The groups may be gone by now."""
        self._keep_time()
        with self._channel.guard("probe"):
            self._read(groups=False)
        self.publish()

    def group_changes(self) -> tuple[dict[Hashable, float], float]:
        """When the counters of each group of the training thread's last changed, and when they were last read."""
        background = self.counters.background
        with self._lock:
            changes = self._movement.changed_at.items()
            return {key: at for key, at in changes if isinstance(key, tuple) and key not in background}, self._read_at

    def relabel(self, fields: dict[str, str]) -> None:
        with self._lock:
            self.identity = self.identity | fields

    def set_busy(self, busy: bool) -> None:
        """Publishes whether a sample is calling CUDA. That can block with the GIL held, and the silence must not be
        taken for the rank's. No other sample may say so, or a rank that froze just then would never be named."""
        if busy != self._busy:
            self._busy = busy
            self.publish()

    def _keep_time(self) -> None:
        """Advances the time that the process has been awake. A long gap counts only as far as the process used the CPU
        in it, so that a stopped process does not seem to wait."""
        before, self._ticked = self._ticked, (self._clock.steady(), self._clock.process_cpu())
        gap, ran = self._ticked[0] - before[0], self._ticked[1] - before[1]
        self._awake += gap if gap < TICK_SECONDS + _LATE_SECONDS else min(gap, max(ran, TICK_SECONDS))

    def _read(self, groups: bool = True) -> None:
        counters, now, began = self.counters, self._awake, self._clock.thread_cpu()
        with self._lock:
            if not counters.read(groups):
                return
            if (identity := self.identity | counters.declared) != self.identity:
                self.identity = identity
            self._replays = self._gpu.replay_counts() if self._gpu else {}
            meetings = self._meetings and self._meetings.changes
            values = counters.by_group | {"others": (pauses.ended, self._replays, meetings)}
            progressed_at = self._movement.update(values, counters.background, now)
            self.progress += progressed_at > self._progressed_at
            self._progressed_at = progressed_at
            if counters.unfinished:
                self._waiting += min(now - self._read_at, _LONGEST_READ_GAP + TICK_SECONDS)
            self._read_at, self.idle = now, now - self._progressed_at
        self._observe_events(last=not groups)
        self._read_cost += (self._clock.thread_cpu() - began - self._read_cost) / 4

    def _observe_events(self, *, last: bool) -> None:
        counters, times = self.counters, self._gpu.marks.take_call_times() if self._gpu else {}
        if due := last or self.idle > 0 or self._awake - self._events_at >= _EVENTS_SECONDS:
            self._events_at = self._awake
        for backend in counters.backends:
            if backend.events:
                status: Any = counters.status.get(backend.name, {})
                calls, version = counters.calls_of(backend), counters.recorders.version
                event_cache.observe(backend, status, calls, version, times, publish=due)

    def _read_gpu(self) -> None:
        if (gpu := self._gpu) is None:
            return
        gpu.training = self.counters.callers.training
        gpu.marks.set_background(self.counters.background_on_devices)
        gpu.beat(self.progress, self.idle, may_record=self.idle >= self.record_after)
        if gpu.uuid and gpu.uuid != self.identity.get("gpu_uuid"):
            self.relabel({"gpu_uuid": gpu.uuid})
        reading = gpu.reading(self.progress) if self.idle >= STACK_SECONDS else None
        if reading and (self.progress, reading) != self._gpu_reading:
            when = {"progress": self.progress, "since": self.idle if self.progress == self._gpu_reading[0] else 0.0}
            self._channel.publish("gpu", reading | when | {"epoch": self.identity["epoch"]})
            self._gpu_reading = (self.progress, reading)

    def _read_stack(self) -> None:
        if self.idle >= STACK_SECONDS and self._awake - self._stack_at >= STACK_SECONDS:
            self._stack_at = self._awake
            stack = read_stack(self.counters.callers.to_read())
            stack |= {"epoch": self.identity["epoch"], "progress": self.progress}
            stack["since"] = self._place.since(stack["frames"], self.progress, self.idle)
            if stack["worker"] and (frames := worker_stacks.stack_of(stack["worker"])):
                stack["worker_frames"] = frames
            if stack != self.stack:
                self._channel.publish("stack", stack)
                self.stack = stack

    def publish(self) -> None:
        """Publishes the heartbeat. If the facts do not fit, it publishes the reason instead, since a silent rank is
        blamed."""
        with self._channel.guard("probe"), self._lock:
            counters = self.counters
            try:
                if self._published is not self.identity:
                    self._channel.publish("rank", self.identity)
                    self._published, self._announced = self.identity, True
                self._pulse(counters.state, counters.problem, counters.status, counters.calls)
            except (OSError, ValueError) as error:
                problem = f"the probe cannot publish its {len(self.identity['groups'])} groups: {error}"
                self._channel.drop("probe", problem)
                if not self._announced:
                    self._channel.publish("rank", self.identity | {"groups": [], "background": [], "earlier_ids": {}})
                    self._announced = True
                self._pulse("unavailable", problem, {}, {})

    def _pulse(self, recorder: str, problem: str, status: object, calls: object) -> None:
        pulse = {
            "epoch": self.identity["epoch"],
            "at": self._clock.wall(),
            "progress": self.progress,
            "idle": self.idle,
            "recorder": recorder,
            "problem": problem[:300],
            "busy": self._busy,
            "status": status,
            "calls": calls,
            "waiting": self._waiting,
            "cpu": self._cpu + self.sampler_cpu + self.timing_cpu + (self._gpu.cpu if self._gpu else 0.0),
            "replays": self._replays,
        }
        self._channel.publish("pulse", pulse)
