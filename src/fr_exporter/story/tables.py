"""Ranks, groups and collectives as rows of text, the most telling first."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.rank import Probe, Rank
from fr_exporter.model.trace import EntryState
from fr_exporter.story.cast import Cast, Role
from fr_exporter.story.folding import fold, named
from fr_exporter.story.summary import duration

MAX_ROWS = 256
_WITNESSES = 8
_STATES = {
    EntryState.SCHEDULED: "unfinished",
    EntryState.STARTED: "started",
    EntryState.FINISHED: "finished",
    EntryState.CAPTURED: "in a CUDA graph",
}


class Row(NamedTuple):
    cells: tuple[str, ...]
    role: Role = Role.OTHER


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    extent: str  # how much of the whole the rows are


def table(title: str, columns: Sequence[str], rows: Iterable[Row], total: int = 0, extent: str = "") -> Table:
    """Without the columns that no row fills."""
    rows = list(rows)
    filled = [index for index in range(len(columns)) if any(row.cells[index] for row in rows)]
    return Table(
        title,
        tuple(columns[index] for index in filled),
        tuple(Row(tuple(row.cells[index] for index in filled), row.role) for row in rows),
        extent or (f"{len(rows):,} of {total:,}" if total > len(rows) else f"{len(rows):,}"),
    )


def tables(cast: Cast) -> list[Table]:
    ranks = [cast.world.ranks[number] for number in cast.by_interest(cast.world.ranks)[:MAX_ROWS]]
    return [found for found in (_members(cast, ranks), _groups(cast, ranks), _collectives(cast, ranks)) if found.rows]


def _members(cast: Cast, ranks: list[Rank]) -> Table:
    def row(rank: Rank) -> Row:
        number, probe, role = rank.rank, rank.probe, cast.role(rank.rank)
        lag, delay = cast.verdict.lag_seconds.get(number), cast.job.timings.delays.get(number)
        cells = (
            str(number),
            cast.culprits[number].cause.value if role is Role.CULPRIT else "" if role is Role.OTHER else role.word,
            cast.doing(number),
            duration(rank.idle_seconds) if 1 <= rank.idle_seconds < math.inf else "",
            duration(lag) if lag and lag >= 1 else "",
            f"{delay:.2f} s" if delay else "",
            *_place(probe),
            ", ".join(group.label for group in rank.groups[:16]) + (", …" if len(rank.groups) > 16 else ""),
        )
        return Row(cells, role)

    aside = [
        Row((str(number), "no data", reason, "", "", "", *_place(cast.world.probe_of(number)), ""), cast.role(number))
        for number, reason in list(cast.world.set_aside.items())[: MAX_ROWS // 8]
    ]
    columns = (
        "rank",
        "part",
        "state",
        "still for",
        "awaited for",
        "delay caused",
        "pod",
        "node",
        "host",
        "GPU",
        "member of",
    )
    rows = sorted([*map(row, ranks), *aside], key=lambda row: (row.cells[0] != str(cast.focus), row.role))
    return table("Members", columns, rows, len(cast.world.ranks) + len(cast.world.set_aside))


def _place(probe: Probe | None) -> tuple[str, ...]:
    probe = probe or Probe()
    return probe.pod, probe.node, "" if probe.host in (probe.pod, probe.node) else probe.host, probe.gpu_uuid


def _groups(cast: Cast, ranks: list[Rank]) -> Table:
    first = [group.label for rank in ranks[:_WITNESSES] for group in rank.groups]
    labels = list(dict.fromkeys([*first, *(wait.group for wait in cast.waits), *cast.world.groups]))[:MAX_ROWS]
    waited_in = {wait.group for wait in cast.waits}

    def row(label: str) -> Row:
        group = cast.world.groups[label]
        positions = {r.rank: r.positions[label] for r in cast.world.members_in_sight(label) if label in r.positions}
        furthest = max((position.enqueued for position in positions.values()), default=0)
        cells = (
            label,
            group.description,
            f"{len(group.members):,}{' or more' * group.inferred}" if group.members else "unknown",
            fold(group.members or ()),
            _span([position.enqueued for position in positions.values()]),
            _span([position.completed for position in positions.values() if position.completed is not None]),
            fold([number for number, position in positions.items() if position.enqueued < furthest]),
        )
        return Row(cells, Role.WAITING if label in waited_in else Role.OTHER)

    columns = ("group", "description", "size", "members", "called", "finished", "ranks behind")
    return table("Groups", columns, sorted(map(row, labels), key=lambda row: row.role), len(cast.world.groups))


def _span(sequences: list[int]) -> str:
    return " to ".join(f"#{sequence}" for sequence in sorted({min(sequences), max(sequences)})) if sequences else ""


def _collectives(cast: Cast, ranks: list[Rank]) -> Table:
    """Each witness's own calls in its own order, across groups: what a deadlock is read from."""
    unlike = {(cast.role(r.rank), cast.doing(r.rank), r.rank == cast.focus): r for r in reversed(ranks) if r.trace}
    witnesses = [cast.world.ranks[n] for n in cast.by_interest(rank.rank for rank in unlike.values())[:_WITNESSES]]
    depth = min(MAX_ROWS // max(len(witnesses), 1), 64)
    rows = [row for rank in witnesses for row in _calls(cast, rank, depth)]
    columns = ("rank", "called at (UTC)", "group", "number", "op", "inputs", "outputs", "dtypes", "state", "took")
    extent = f"the latest of {named([rank.rank for rank in witnesses])}"
    return table("Collectives", columns, rows, extent=extent)


def _calls(cast: Cast, rank: Rank, depth: int) -> Iterable[Row]:
    trace = rank.trace
    assert trace
    for row in range(len(trace) - 1, max(len(trace) - depth, 0) - 1, -1):
        call, label, took = trace.calls[trace.call[row]], trace.labels[trace.group[row]], float(trace.duration[row])
        members = cast.world.groups[label].members or ()
        peer = f" with rank {members[call.peer]}" if call.peer is not None and call.peer < len(members) else ""
        created = max(float(trace.created[row]), 0.0)
        cells = (
            str(rank.rank),
            f"{time.strftime('%H:%M:%S', time.gmtime(created))}.{int(created % 1 * 1000):03d}",
            cast.group_name(label),
            f"#{trace.sequence[row]}" if trace.sequence[row] else "",
            call.op + peer,
            call.inputs,
            call.outputs,
            call.signature.dtypes,
            _STATES[EntryState(trace.state[row])],
            "" if math.isnan(took) else f"{took * 1000:,.1f} ms",
        )
        yield Row(cells, cast.role(rank.rank))
