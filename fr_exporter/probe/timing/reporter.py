"""The timing's own thread: it samples a traced step, reads the stamps that the GPU has reached, and publishes."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from fr_exporter.probe.channel import channel
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.timing.sampling import gap_seconds, take_sample
from fr_exporter.probe.timing.series import Series, StepRow
from fr_exporter.probe.timing.summary import summarise
from fr_exporter.probe.timing.trace import TraceRecorder

_PUBLISH_SECONDS = 4.0
_JOIN_SECONDS = 1.0


class TimedStep(NamedTuple):
    series: Series
    number: int
    row: StepRow  # by the CPU's clock
    first_stamp: Any
    last_stamp: Any  # the next step's first
    trace: TraceRecorder | None


class Reporter:
    def __init__(self, epoch: int, on_error: Callable[[Exception], None]) -> None:
        self.ended: deque[TimedStep] = deque()
        self.cpu = 0.0
        self._epoch, self._on_error = epoch, on_error
        self._thread: UnlistedThread | None = None
        self._wake = threading.Event()
        self._stopping = False
        self._sampled: tuple[TraceRecorder, float] | None = None  # with the step's expected time
        self._sampling_cpu: dict[TraceRecorder, float] = {}

    def start(self) -> None:
        if self._thread is None:
            self._thread = UnlistedThread(self._run)
            self._thread.start()

    def sample(self, trace: TraceRecorder | None, step_seconds: float = 0.0) -> None:
        self._sampled = (trace, step_seconds) if trace else None
        if trace:
            self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._thread:
            self._thread.join(_JOIN_SECONDS)

    def _run(self) -> None:
        try:
            due, looked = 0.0, time.perf_counter()
            while not self._stopping:
                sampled, began = self._sampled, time.thread_time()
                until_due = min(due - time.time(), _PUBLISH_SECONDS)
                if self._wake.wait(min(gap_seconds(*sampled), until_due) if sampled else until_due):
                    self._wake.clear()
                elif current := self._sampled:
                    trace, before, looked = current[0], looked, time.perf_counter()
                    take_sample(trace, looked - max(before, trace.began))
                    self._sampling_cpu[trace] = self._sampling_cpu.get(trace, 0.0) + time.thread_time() - began
                if not 0 < due - time.time() <= _PUBLISH_SECONDS:  # at the same instants on all ranks
                    due = (time.time() // _PUBLISH_SECONDS + 1) * _PUBLISH_SECONDS
                    self._report()
                self.cpu = time.thread_time()
            self._report()
        except Exception as error:
            self._on_error(error)

    def _report(self) -> None:
        series = None
        while self.ended and self._read(self.ended[0]):
            series = self.ended.popleft().series
        if series:
            with channel.guard("timing"):
                channel.publish("steps", series.section(self._epoch, time.time()))

    def _read(self, step: TimedStep) -> bool:
        """False until the GPU has finished the step."""
        series, trace, began, row = step.series, step.trace, time.thread_time(), step.row
        stamps = trace.stamps if trace else [] if step.first_stamp is None else [step.first_stamp]
        if stamps and step.last_stamp is not None:
            if (times := series.clock.read([*stamps, step.last_stamp])) is None:
                return False
            row = row._replace(seconds=times[-1])
            if trace and not trace.spoiled:
                summary = summarise(trace, times)
                row = row._replace(seconds=summary["seconds"], paused=row.paused or trace.paused)
                series.add_trace(step.number, summary)
        series.add_step(step.number, row)
        if trace:
            own = self._sampling_cpu.pop(trace, 0.0) + time.thread_time() - began
            series.schedule.note_trace(trace.overhead + trace.closing_seconds + own)
        series.clock.release(stamps)
        return True
