"""The steps that one source has numbered, as the `steps` section of the stats file holds them."""

import bisect
from collections import deque
from typing import Any, NamedTuple

from fr_exporter.probe.channel import encode
from fr_exporter.probe.timing.clocks import StepClock
from fr_exporter.probe.timing.schedule import Schedule
from fr_exporter.stats.records import STEP_BOUNDS

_KEPT_SECONDS = 30.0  # of steps, so that a slow reader misses none
_FEWEST_STEPS, _MOST_STEPS = 16, 1024
_KEPT_TRACES = 20


class StepRow(NamedTuple):
    seconds: float
    collection_seconds: float
    loader_seconds: float
    batches: int
    paused: bool


class Series:
    def __init__(self, source: str, clock: StepClock, world_size: int) -> None:
        self.source, self.clock = source, clock
        self.schedule = Schedule(world_size)
        self._last = 0
        # Rows and traces are kept as JSON, so that each is encoded once.
        self._rows: deque[str] = deque(maxlen=_MOST_STEPS)
        self._traces: deque[str] = deque(maxlen=_KEPT_TRACES)
        self._counts = [0] * (len(STEP_BOUNDS) + 1)
        self._seconds = 0.0
        self._unnoted: list[float] = []

    def add_step(self, number: int, row: StepRow) -> None:
        seconds, collection, loader, batches, paused = row
        self._rows.append(f"[{seconds * 1e6:.0f},{collection * 1e6:.0f},{loader * 1e6:.0f},{batches},{paused:d}]")
        self._last, self._seconds = number, self._seconds + seconds
        self._counts[bisect.bisect_left(STEP_BOUNDS, seconds)] += 1
        if not paused:
            self._unnoted.append(seconds)

    def add_trace(self, number: int, summary: dict[str, Any]) -> None:
        self._traces.append(encode(summary | {"step": number}))

    def section(self, epoch: int, at: float) -> bytes:
        """Also brings the schedule up to date."""
        self.schedule.note_steps(self._unnoted)
        self._unnoted = []
        kept = max(int(_KEPT_SECONDS / (self.schedule.step_seconds or _KEPT_SECONDS)), _FEWEST_STEPS)
        head = {
            "epoch": epoch,
            "at": at,
            "source": self.source,
            "on_device": self.clock.on_device,
            "last": self._last,
            "counts": self._counts,
            "seconds": self._seconds,
        }
        rows, traces = ",".join(list(self._rows)[-kept:]), ",".join(self._traces)
        return f'{encode(head)[:-1]},"recent":[{rows}],"traces":[{traces}]}}'.encode()
