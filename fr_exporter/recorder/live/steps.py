"""Reads the `steps` section of a stats file."""

from typing import Annotated

import msgspec
import numpy as np

from fr_exporter.model.histogram import Histogram
from fr_exporter.model.steps import Column, Part, StepReport, StepTrace, TimedLine, TracedGroup
from fr_exporter.model.text import clean
from fr_exporter.stats.records import STEP_BOUNDS

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
_Lines = Annotated[list[tuple[str, str, _Count, _Seconds]], msgspec.Meta(max_length=8)]
_BUCKETS = len(STEP_BOUNDS) + 1


class _Trace(msgspec.Struct):
    step: _Count
    seconds: _Seconds
    role: _Count
    groups: Annotated[list[tuple[_Count, str, _Count]], msgspec.Meta(max_length=16)]
    segments: Annotated[list[list[_Seconds | None]], msgspec.Meta(min_length=1, max_length=32)]
    upstream: _Count | None = None
    microbatches: _Count = 0
    opaque: bool = False
    loader_lines: _Lines = []
    host_lines: _Lines = []

    def __post_init__(self) -> None:
        if any(len(row) != len(Part) + len(self.groups) or None in row[: len(Part)] for row in self.segments):
            raise ValueError("a segment needs a time for each part, and a time or null for each group")


class _Row(msgspec.Struct, array_like=True):
    microseconds: _Count
    collection: _Count
    loader: _Count
    batches: _Count
    paused: _Count


class StepsSection(msgspec.Struct):
    epoch: int
    at: float
    source: Annotated[str, msgspec.Meta(max_length=32)]
    on_device: bool
    last: _Count
    counts: Annotated[tuple[_Count, ...], msgspec.Meta(min_length=_BUCKETS, max_length=_BUCKETS)]
    seconds: _Seconds
    recent: Annotated[list[_Row], msgspec.Meta(max_length=4096)]
    traces: Annotated[list[_Trace], msgspec.Meta(max_length=64)]


_decoder = msgspec.json.Decoder(StepsSection)


def read_steps(payload: bytes) -> StepsSection:
    """Raises ValueError."""
    return _decoder.decode(payload)


def report_of(section: StepsSection, rank: int, before: StepReport | None = None) -> StepReport:
    """Traces that are in the rank's report `before` are not converted again."""
    known = {trace.step: trace for trace in before.traces} if before and before.source == section.source else {}
    log = np.array([msgspec.structs.astuple(row) for row in section.recent], np.float64).reshape(-1, len(Column))
    log[:, : Column.BATCHES] /= 1e6
    traces = {trace.step: known.get(trace.step) or _trace(trace, rank) for trace in section.traces}
    totals = Histogram(STEP_BOUNDS, section.counts, section.seconds)
    packed = log.astype("<f4").tobytes()
    return StepReport(section.source, section.on_device, rank, 1, section.last, packed, totals, tuple(traces.values()))


def _trace(trace: _Trace, rank: int) -> StepTrace:
    return StepTrace(
        rank,
        trace.step,
        trace.seconds,
        trace.role,
        trace.upstream,
        trace.microbatches,
        trace.opaque,
        tuple(TracedGroup(label, clean(description, 64), size) for label, description, size in trace.groups),
        np.array(trace.segments, "<f4").tobytes(),
        _lines(trace.loader_lines),
        _lines(trace.host_lines),
    )


def _lines(lines: list[tuple[str, str, int, float]]) -> tuple[TimedLine, ...]:
    return tuple(TimedLine(clean(name, 80), clean(file, 80), line, seconds) for name, file, line, seconds in lines)
