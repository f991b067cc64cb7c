"""Decides where a step ends and the next begins, and measures the host's side of each. It runs on the job's threads."""

import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.pause import pauses
from fr_exporter.probe.timing.clocks import choose_clock
from fr_exporter.probe.timing.interception import After
from fr_exporter.probe.timing.period import Period
from fr_exporter.probe.timing.reporter import Reporter, TimedStep
from fr_exporter.probe.timing.schedule import WARM_UP_STEPS
from fr_exporter.probe.timing.series import Series, StepRow
from fr_exporter.probe.timing.trace import COLLECTION, LOADER, WORK, Activity, Line, TraceRecorder
from fr_exporter.probe.timing.waits import GroupTable, Waits
from fr_exporter.probe.torch.captures import captures
from fr_exporter.probe.torch.groups import Groups

EXPLICIT, OPTIMIZER, PERIOD = "explicit", "optimizer", "period"
_MOST_UNREAD_STEPS = 50_000
_STEPS_TO_REPLACE_AN_OPTIMIZER = 16


class StepTimer:
    """Of one rank in one world. `on_change` is called whenever `waits` or `period` has changed."""

    def __init__(
        self, groups: Groups, epoch: int, has_collectives: Callable[[Any], bool], on_change: Callable[[], None]
    ) -> None:
        self.on = True
        self.has_collectives = has_collectives  # of a CUDA graph
        self.trace: TraceRecorder | None = None
        self.waits: Waits | None = None  # during a traced step
        self.period: Period | None = Period()  # for as long as nothing better marks the steps
        self.reporter = Reporter(epoch, self.fail)
        self._table, self._on_change = GroupTable(groups), on_change
        self._thread = threading.get_ident()
        self._series: Series | None = None
        self._number = 0
        self._began = self._last_seconds = 0.0
        self._stamp: Any = None
        self._runs_ahead = False  # of the GPU by a whole step, so that the CPU's clock cannot time a step
        self._collection_seconds = self._loader_seconds = self._collection_began = 0.0
        self._batches = 0
        self._loading = False
        self._before_collection: Activity | None = None
        self._interruptions: object = None
        self._optimizer: Callable[[], Any] = lambda: None  # the one whose step ends the job's
        self._steps_of_others: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def stop(self) -> None:
        self._switch_off()
        self.reporter.stop()

    def fail(self, error: Exception) -> None:
        """The job goes on untimed. `drop` first raises what is not the probe's own error."""
        channel.drop("timing", error)
        self._switch_off()

    def explicit_step(self) -> None:
        self._end_step(EXPLICIT)

    def optimizer_step(self, optimizer: Any) -> None:
        if self._series and self._series.source == EXPLICIT:
            return
        if _in_backward():  # there is an optimizer for each parameter
            return
        if (leading := self._optimizer()) is not optimizer:
            steps = self._steps_of_others[optimizer] = self._steps_of_others.get(optimizer, 0) + 1
            if leading is not None and steps < _STEPS_TO_REPLACE_AN_OPTIMIZER:
                return
            self._optimizer = weakref.ref(optimizer)
        if self._steps_of_others:
            self._steps_of_others.clear()
        self._end_step(OPTIMIZER)

    def optimizer_captured(self) -> None:
        """Its later steps are replays of a graph, which call no hook."""
        if self.period is None and self._series and self._series.source == OPTIMIZER:
            self.period = Period()
            self._on_change()

    def note_call(self, describe: Callable[[], Hashable]) -> None:
        """A collective, a backward pass or a replay has returned, and steps are to be found from their period."""
        if (period := self.period) is None or threading.get_ident() != self._thread:
            return
        if not period.length:
            period.learn(describe(), time.perf_counter())
            if period.gave_up:
                self.period = None
                self._on_change()
        elif number := period.count():
            self._end_step(PERIOD, number)

    def sequence_numbers(self) -> int:
        return sum(self._table.sequence_numbers().values())

    def next_batch(self, batches: Any) -> After:
        if self._loading or threading.get_ident() != self._thread:
            return None
        trace, began, collected = self.trace, time.perf_counter(), self._collection_seconds
        stamped = trace and trace.begin(LOADER)
        self._loading = True

        def after(batch: Any) -> None:
            self._loading = False
            self._batches += 1
            self._loader_seconds += max(time.perf_counter() - began - self._collection_seconds + collected, 0.0)
            if trace and stamped and trace is self.trace:
                trace.resume(WORK)
                trace.loader_line = _dataset_line(batches)

        return after

    def collection(self, phase: str) -> None:
        """A collection holds the GIL, so on whichever thread it runs, it stops the training."""
        trace = self.trace
        if phase == "start":
            self._collection_began = time.perf_counter()
            may_stamp = trace and (threading.get_ident() == trace.thread or _in_backward())
            self._before_collection = trace.begin(COLLECTION) if trace and may_stamp else None
        elif self._collection_began:
            self._collection_seconds += (seconds := time.perf_counter() - self._collection_began)
            if trace and self._before_collection:
                trace.resume(self._before_collection)
            elif trace and trace.activities[-1] == WORK:
                trace.unstamped_collections += seconds
            self._collection_began, self._before_collection = 0.0, None

    def _end_step(self, source: str, number: int = 0) -> None:
        now, series, trace, waits = time.perf_counter(), self._series, self.trace, self.waits
        self.trace = self.waits = None
        changed = trace is not None or (source != PERIOD and self.period is not None)
        if source != PERIOD:
            self.period = None
        if trace and waits:
            waits.finish()
            self.reporter.sample(None)
        first = series is None or series.source != source
        if series is None or first:
            series = self._series = Series(source, choose_clock(), self._table.world_size())
            self._number, self._stamp, self._runs_ahead = 0, None, False
            self.reporter.start()
        self._number = number or self._number + 1
        clock, traces_next = series.clock, series.clock.can_trace and series.schedule.traces(self._number + 1)
        if self._stamp is not None and not self._runs_ahead:
            self._runs_ahead = clock.is_behind(self._stamp)
        if traces_next and self._stamp is None:  # never between two stamps that are to be compared
            clock.follow_stream()
        stamp = clock.stamp() if (trace and not first) or traces_next or self._runs_ahead else None

        interruptions, self._interruptions = self._interruptions, _interruptions()
        if not first:
            paused = self._number <= WARM_UP_STEPS or interruptions != self._interruptions or bool(pauses.open)
            self._last_seconds = now - self._began
            row = StepRow(self._last_seconds, self._collection_seconds, self._loader_seconds, self._batches, paused)
            self.reporter.ended.append(TimedStep(series, self._number, row, self._stamp, stamp, trace))
            if len(self.reporter.ended) > _MOST_UNREAD_STEPS:
                raise RuntimeError("the times of the steps cannot be read from the GPU")
        self._began, self._stamp, self._thread = now, stamp, threading.get_ident()
        self._collection_seconds = self._loader_seconds = 0.0
        self._batches = 0
        if not (changed or traces_next):
            return
        cpu = time.thread_time()
        if traces_next and stamp is not None:
            trace = TraceRecorder(clock, stamp)
            self.waits, self.trace, changed = Waits(trace, self._table, self.fail), trace, True
            self.reporter.sample(trace, series.schedule.step_seconds or self._last_seconds)
        if changed:
            self._on_change()
        if self.trace:
            self.trace.overhead += time.thread_time() - cpu
        elif trace:
            trace.closing_seconds = time.thread_time() - cpu

    def _switch_off(self) -> None:
        self.on = False
        self.trace = self.waits = self.period = None
        self.reporter.sample(None)
        self._on_change()


def _in_backward() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() >= 0)


def _interruptions() -> object:
    """Differs after a compilation, a capture or a declared pause."""
    frames = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("frames")
    return frames and frames.get("total"), captures.changes, pauses.ended


def _dataset_line(batches: Any) -> Line | None:
    """Where to send the user when the loading is done by worker processes, which have no probe."""
    dataset = type(getattr(batches, "_dataset", None))
    for name in ("__iter__", "__getitems__", "__getitem__"):
        code = getattr(getattr(dataset, name, None), "__code__", None)
        if code and "/torch/" not in code.co_filename:
            return f"{dataset.__name__}.{name}"[:80], code.co_filename[-80:], code.co_firstlineno
    return None
