"""What probes have measured of a world's latest steps. A sidecar sends these to its hub as they are."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.histogram import Histogram


class Part(IntEnum):
    """The columns of a traced step's segment. One more follows for the waits in each of the step's groups."""

    WORK = 0  # on the GPU, or in a job without one, on the CPU
    LOADER = 1
    COLLECTION = 2
    HOST = 3
    PEERS = 4  # sends and receives, and waits whose group is not known


class Column(IntEnum):
    """The columns of the log of all steps. Times of the host are by the CPU's clock, and may be hidden by the GPU's."""

    SECONDS = 0
    COLLECTION = 1
    LOADER = 2
    BATCHES = 3
    PAUSED = 4  # it held warm-up, a compilation, a checkpoint or a declared pause


class TracedGroup(msgspec.Struct, frozen=True, array_like=True, gc=False):
    label: int  # the same on all members, and on no other group
    description: str
    size: int


class TimedLine(msgspec.Struct, frozen=True, array_like=True, gc=False):
    function: str
    file: str
    line: int
    seconds: float


class StepTrace(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One traced step of one rank."""

    rank: int
    step: int
    seconds: float
    role: int  # equal for ranks that made the same calls
    upstream: int | None  # its peer in the pipeline's stage before
    microbatches: int
    opaque: bool  # its work may hold waits that were not seen
    groups: tuple[TracedGroup, ...]
    segments: bytes  # float32 seconds, a row for each stretch up to a wait; NaN for a group that a row does not wait in
    loader_lines: tuple[TimedLine, ...] = ()
    host_lines: tuple[TimedLine, ...] = ()


class StepReport(msgspec.Struct, frozen=True, gc=False):
    """The latest steps of one or more ranks."""

    source: str  # what marks the steps; another source numbers them anew
    on_device: bool
    first_rank: int
    ranks: int  # how many
    last: int  # the number of the log's last row
    log: bytes  # float32, a row of `Column` for each step
    totals: Histogram  # of all of the first rank's steps
    traces: tuple[StepTrace, ...] = ()

    @property
    def rows(self) -> NDArray[np.float32]:
        return np.frombuffer(self.log, "<f4").reshape(-1, len(Column))


def merge_reports(reports: Sequence[StepReport], source: str = "", after: int = 0) -> StepReport | None:
    """The steps that all of them have finished, and of those the traces that all their ranks have. Steps of `source`
    up to `after` are left out. A report that has fallen out of most others' logs is of a rank that stopped timing."""
    if not reports:
        return None
    common = Counter((report.source, report.on_device) for report in reports).most_common(1)[0][0]
    reports = [report for report in reports if (report.source, report.on_device) == common]
    after = after if source == common[0] else 0
    starts = sorted(report.last - len(report.rows) for report in reports)
    reports = [report for report in reports if report.last >= starts[len(starts) // 2]]
    last = min(report.last for report in reports)
    logs = [(report.rows, report.last - last) for report in reports]
    count = max(min(last - after, *(len(rows) - ahead for rows, ahead in logs)), 0)
    stacked = np.stack([rows[: max(len(rows) - ahead, 0)][::-1][:count][::-1] for rows, ahead in logs])
    log = stacked.max(axis=0)
    log[:, Column.SECONDS] = stacked[:, :, Column.SECONDS].mean(axis=0)
    ranks, first = sum(report.ranks for report in reports), min(reports, key=lambda report: report.first_rank)
    traces = [trace for report in reports for trace in report.traces if after < trace.step <= last]
    tracers = Counter(trace.step for trace in traces)
    whole = tuple(trace for trace in traces if tracers[trace.step] == ranks)
    return StepReport(*common, first.first_rank, ranks, last, log.tobytes(), first.totals, whole)
