"""Works out where a rank's GPU is, from the probe's marks and its counts of replays."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fr_exporter.model.gap import Gap
from fr_exporter.model.gpu import REPLAY, Gpu, Queue
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Group, Pending, Position, Rank
from fr_exporter.model.text import clean
from fr_exporter.model.trace import EntryState
from fr_exporter.recorder.live import schema
from fr_exporter.recorder.live.checked import checked
from fr_exporter.recorder.live.schema import HeartbeatSection
from fr_exporter.recorder.live.sections import Identity

_TIMING = "TORCH_NCCL_ENABLE_TIMING=1 would show it on the older NCCL backend, at some cost to overlap"
_BLIND = {
    "off": "FR_EXPORTER_GPU_MARKS is off",
    "old": f"that takes torch 2.14 or later; {_TIMING}",
    "busy": f"collectives are too frequent for the probe to mark within its budget; {_TIMING}",
    "blocked": "a call to the CUDA driver does not return",
    "capturing": "a CUDA graph is being captured",
    "rocm": "the probe leaves no marks on ROCm",
    "failed": "the probe could not use CUDA, and the job's log says why",
}
_UNSAMPLED = (
    "the recorder's ring is too large to be sampled, or too small for the queue: set TORCH_FR_BUFFER_SIZE=20000"
)


@dataclass(frozen=True, slots=True)
class GpuReading:
    """The GPU's state, as read while its rank stands still."""

    epoch: int
    progress: int
    since: float
    marks: str  # "on", or why there are none
    complete_since: float  # every call from this time on has a mark
    unreached_at: float  # when the first call was made whose mark the GPU has not reached; infinite for none
    in_replay: bool  # that mark is at the end of a replay
    stream: str  # idle, working, stuck, unread or unknown
    error: str = ""  # that has made the GPU unusable


def read_reading(raw: Any) -> GpuReading:
    section = checked(raw, schema.GpuSection)
    first, complete = section.unreached, section.complete_since
    return GpuReading(
        section.epoch,
        section.progress,
        section.since,
        section.marks,
        math.inf if complete is None else complete,
        first.called_at if first else math.inf,
        bool(first and first.ends),
        section.stream,
        clean(section.error),
    )


def with_replays(rank: Rank, identity: Identity, pulse: HeartbeatSection, reading: GpuReading | None) -> Rank:
    """Adds CUDA graph replays to a rank. The replays of all graphs that hold a group's collectives count as the calls
    of a group of their own."""
    groups, positions = [], {}
    for declared, group in zip(identity.declared, identity.groups, strict=True):
        if declared.key in pulse.replays and group.comparable:
            launched, finished = pulse.replays[declared.key]
            confirmed = finished or 0
            if finished is None and reading and reading.stream in ("idle", "stuck"):  # it has no marks
                finished = launched - (reading.stream == "stuck")
            pending = Pending(finished + 1) if finished is not None and finished < launched else None
            groups.append(_replayed(group))
            positions[groups[-1].label] = Position(launched, finished, confirmed, pending=pending)
    if not groups:
        return rank
    eager = rank.positions
    if any(position.pending for position in positions.values()):  # it may be ahead of all that is recorded
        eager = {g: p._replace(pending=p.pending and p.pending._replace(oldest=False)) for g, p in eager.items()}
    return replace(rank, groups=(*rank.groups, *groups), positions={**eager, **positions}, partial=True)


@functools.lru_cache(maxsize=1 << 12)
def _replayed(group: Group) -> Group:
    description = f"graphs of {group.description or group.label}"
    return group._replace(label=f"graph:{group.label}", description=description, counts=REPLAY)


def with_gpu(rank: Rank, pulse: HeartbeatSection, reading: GpuReading, *, exact: bool) -> Rank:
    """Adds the GPU's state to a rank. `exact` says that the rank's trace is of this stall."""
    queue, blind = _queue(rank, pulse, reading, exact)
    hidden, gaps = rank.hidden_wait, rank.gaps
    if hidden in (None, HiddenWait.GPU):
        if reading.stream in ("stuck", "unread"):
            hidden = HiddenWait.GPU
        elif reading.stream == "working":
            hidden, gaps = None, gaps - {Gap.GRAPH_REPLAY}
        elif reading.stream == "idle" and pulse.replays:
            gaps -= {Gap.GRAPH_REPLAY}  # a line that reads the GPU stays in doubt, since it may wait for another stream
    return replace(rank, gpu=Gpu(queue, reading.since, blind), hidden_wait=hidden, gaps=gaps)


def _queue(rank: Rank, pulse: HeartbeatSection, reading: GpuReading, exact: bool) -> tuple[Queue, str]:
    """Where the GPU is in its queue, or why that is unknown. A mark is made just before the recorder's entry, on the
    same clock. So the GPU has not reached the oldest unfinished entry if an unreached mark is older still."""
    if reading.error:
        return Queue.UNKNOWN, f"the GPU of rank {rank.rank} has failed with {reading.error}"
    on_device = {group.label for group in rank.groups if group.on_device}
    unfinished = rank.busy or any(g in on_device for g in (*rank.pending, *(t.group for t in rank.transfers)))
    if not unfinished and reading.unreached_at == math.inf:
        by_stream = {"idle": Queue.CLEAR, "working": Queue.CLEAR, "stuck": Queue.STUCK}
        return by_stream.get(reading.stream, Queue.UNKNOWN), ""
    if reading.marks != "on" or any(finished is None for _, finished in pulse.replays.values()):
        return Queue.UNKNOWN, _BLIND.get(reading.marks, _BLIND["busy"])
    if not exact:
        return Queue.UNKNOWN, _UNSAMPLED
    oldest = math.inf
    if trace := rank.trace:
        ours = np.array([label in on_device for label in trace.labels])[trace.group]
        rows = np.flatnonzero(ours & (trace.state < EntryState.FINISHED))
        if len(rows) and rows[0] == 0 and not trace.from_start:
            return Queue.UNKNOWN, _UNSAMPLED
        oldest = float(trace.created[rows].min(initial=math.inf))
    if oldest < reading.complete_since:
        return Queue.UNKNOWN, _BLIND["busy"]
    before = reading.unreached_at <= oldest and reading.unreached_at < math.inf and not reading.in_replay
    return Queue.BEFORE if before else Queue.INSIDE, ""
