"""Sums a traced step up in a few numbers, however many collectives it has."""

import zlib
from collections import defaultdict
from typing import Any

from fr_exporter.probe.timing.trace import COLLECTION, LOADER, PEER, WORK, GroupInfo, Line, TraceRecorder

MOST_SEGMENTS = 8
_MOST_GROUPS = 6
_MOST_LINES = 3
_LEAST_LINE_SHARE = 0.02
_COLUMNS = {WORK: 0, LOADER: 1, COLLECTION: 2, PEER: 4}
_HOST, _FIRST_GROUP = 3, 5


def summarise(trace: TraceRecorder, times: list[float]) -> dict[str, Any]:
    """`times` are of the trace's stamps and then of the step's end. docs/stats-format.md describes the result."""
    waits = [activity for activity in trace.activities if isinstance(activity, GroupInfo)]
    groups = list(dict.fromkeys(waits))[:_MOST_GROUPS]
    columns = _COLUMNS | {group: _FIRST_GROUP + slot for slot, group in enumerate(groups)}
    count = max(min(len(waits), MOST_SEGMENTS), 1)
    rows: list[list[Any]] = [[0.0] * _FIRST_GROUP + [None] * len(groups) for _ in range(count)]
    row_of_stamp, passed = [], 0
    for activity, began, ended in zip(trace.activities, times, times[1:], strict=False):
        # What follows the last wait holds up the next step's first collective, so it joins the first segment.
        row = rows[passed * count // max(len(waits), 1) % count]
        column = columns.get(activity, _COLUMNS[PEER])
        row[column] = (row[column] or 0.0) + max(ended - began, 0.0)
        row_of_stamp.append(row)
        passed += isinstance(activity, GroupInfo)

    lines: dict[str, dict[Line, float]] = {LOADER: defaultdict(float), WORK: defaultdict(float)}
    for sample in trace.samples:
        activity, row = trace.activities[sample.position - 1], row_of_stamp[sample.position - 1]
        if activity == WORK and (sample.waiting or trace.clock.on_device):
            moved = min(sample.seconds, row[0])
            row[0] -= moved
            row[_COLUMNS[PEER] if sample.waiting else _HOST] += moved
        if sample.line and not sample.waiting:
            lines[str(activity)][sample.line] += sample.seconds
    if trace.loader_line and not lines[LOADER]:
        lines[LOADER][trace.loader_line] = sum(row[_COLUMNS[LOADER]] for row in rows)

    overhead = _correct_the_hosts_time(rows, trace)
    shape = [(groups.index(group), len(waits), group.description, group.size, trace.calls[group]) for group in groups]
    return {
        "seconds": round(times[-1] - overhead, 5),
        "role": zlib.crc32(repr((shape, [[own is None for own in row] for row in rows])).encode()),
        "upstream": trace.upstream,
        "microbatches": max(trace.transfers.values(), default=0),
        "opaque": trace.opaque or not (waits or trace.transfers),
        "groups": groups,
        "segments": [[own and round(own, 5) for own in row] for row in rows],
        "loader_lines": _longest(lines[LOADER], times[-1]),
        "host_lines": _longest(lines[WORK], times[-1]),
    }


def _correct_the_hosts_time(rows: list[list[Any]], trace: TraceRecorder) -> float:
    """Where the GPU waited for the host, some of that was the tracing, which is spread evenly over the segments, and
    some may have been a collection on another thread. Returns how much was the tracing."""
    column = _HOST if trace.clock.on_device else _COLUMNS[WORK]
    collected = min(trace.unstamped_collections / (sum(row[column] for row in rows) or 1.0), 1.0)
    overhead = 0.0
    for row in rows:
        row[_COLUMNS[COLLECTION]] += row[column] * collected
        row[column] -= row[column] * collected
        overhead += (own := min(trace.overhead / len(rows), row[column]))
        row[column] -= own
    return overhead


def _longest(lines: dict[Line, float], step_seconds: float) -> list[tuple[str, str, int, float]]:
    longest = sorted(lines.items(), key=lambda item: -item[1])[:_MOST_LINES]
    return [(*line, round(seconds, 5)) for line, seconds in longest if seconds >= _LEAST_LINE_SHARE * step_seconds]
