"""Builds the tables of ranks, groups and collectives, with the most telling rows first."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fr_exporter.model.rank import Probe, Rank
from fr_exporter.model.trace import EntryState
from fr_exporter.report.p2p_timeline import peer_of
from fr_exporter.report.rank_ranges import fold, named
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.summary import duration

MAX_ROWS = 256
_MOST_UNSEEN = 1 << 16  # a file's name can claim any rank
_WITNESSES = 8
_OF_PLACES = ("pod", "node", "host", "GPU")
_OF_MEMBERS = ("rank", "part", "state", "still for", "awaited for", "delay caused", *_OF_PLACES, "member of")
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
    partial: bool  # there are more rows than these
    rest: tuple[Row, ...]  # for a filter to search, where the table was asked for whole


def table(title: str, columns: Sequence[str], rows: Iterable[Row], shown: int, total: int, extent: str = "") -> Table:
    """A table of these rows, without the columns that none of them fills."""
    rows = list(rows)
    filled = [index for index in range(len(columns)) if any(row.cells[index] for row in rows)]
    rows = [Row(tuple(row.cells[index] for index in filled), row.role) for row in rows]
    return Table(
        title,
        tuple(columns[index] for index in filled),
        tuple(rows[:shown]),
        extent or (f"{shown:,} of {total:,}; the filter searches all" if total > shown else f"{total:,}"),
        total > shown,
        tuple(rows[shown:]),
    )


def tables(roles: Roles, *, whole: bool = False) -> list[Table]:
    ranks = [roles.world.ranks[number] for number in roles.by_interest(roles.world.ranks)[:MAX_ROWS]]
    found = (_members(roles, whole), _groups(roles, ranks, whole), _collectives(roles, ranks))
    return [table for table in found if table.rows]


def _members(roles: Roles, whole: bool) -> Table:
    """The table of ranks. Those out of sight are listed only if something is known of them, since a sidecar has
    many."""
    world = roles.world
    known = {*world.ranks, *world.set_aside, *roles.doubts, *([] if roles.focus is None else [roles.focus])}
    numbers = roles.by_interest(known)
    if whole:
        numbers += islice((number for number in range(world.size) if number not in known), _MOST_UNSEEN)
    shown = min(len(known), MAX_ROWS)
    rows = (_member(roles, number) for number in (numbers if whole else numbers[:shown]))
    return table("Members", _OF_MEMBERS, rows, shown, max(world.size, len(known)))


def _member(roles: Roles, number: int) -> Row:
    rank, role = roles.world.ranks.get(number), roles.role(number)
    lag, delay = roles.verdict.lag_seconds.get(number), roles.job.speed and roles.job.speed.delays.get(number)
    groups = rank.groups if rank else ()
    cells = (
        str(number),
        roles.culprits[number].cause.value if role is Role.CULPRIT else "" if role is Role.OTHER else role.word,
        roles.doing(number),
        roles.waited(rank.idle_seconds) if rank and 1 <= rank.idle_seconds < math.inf else "",
        duration(lag) if lag and lag >= 1 else "",
        f"{delay:.2f} s" if delay else "",
        *_place(roles.world.probe_of(number)),
        ", ".join(group.label for group in groups[:16]) + (", …" if len(groups) > 16 else ""),
    )
    return Row(cells, role)


def _place(probe: Probe | None) -> tuple[str, ...]:
    probe = probe or Probe()
    return probe.pod, probe.node, "" if probe.host in (probe.pod, probe.node) else probe.host, probe.gpu_uuid


def _groups(roles: Roles, ranks: list[Rank], whole: bool) -> Table:
    first = [group.label for rank in ranks[:_WITNESSES] for group in rank.groups]
    labels = list(dict.fromkeys([*first, *(wait.group for wait in roles.waits), *roles.world.groups]))
    waited_in = {wait.group for wait in roles.waits}

    def row(label: str) -> Row:
        group = roles.world.groups[label]
        placed = [rank for rank in roles.world.members_in_sight(label) if label in rank.positions]
        certainty, finished = roles.certainty, (rank.positions[label].completed for rank in placed)
        behind = (rank for rank in placed if rank.positions[label].enqueued < certainty.furthest[label])
        cells = (
            label,
            group.description,
            f"{len(group.members):,}{' or more' * group.inferred}" if group.members else "unknown",
            fold(group.members or ()),
            _span([certainty.called(rank, label) for rank in placed]),
            _span([sequence for sequence in finished if sequence is not None]),
            fold([rank.rank for rank in behind if certainty.current(rank)]),
        )
        return Row(cells, Role.WAITING if label in waited_in else Role.OTHER)

    columns = ("group", "description", "size", "members", "seen to call", "seen to finish", "ranks behind")
    rows = sorted(map(row, labels[:MAX_ROWS]), key=lambda row: row.role)
    return table("Groups", columns, [*rows, *map(row, labels[MAX_ROWS:] if whole else ())], len(rows), len(labels))


def _span(sequences: list[int]) -> str:
    return " to ".join(f"#{sequence}" for sequence in sorted({min(sequences), max(sequences)})) if sequences else ""


def _collectives(roles: Roles, ranks: list[Rank]) -> Table:
    """The table of each witness's calls in its own order, across groups, from which a deadlock can be read."""
    unlike = {(roles.role(r.rank), roles.doing(r.rank), r.rank == roles.focus): r for r in reversed(ranks) if r.trace}
    witnesses = [roles.world.ranks[n] for n in roles.by_interest(rank.rank for rank in unlike.values())[:_WITNESSES]]
    depth = min(MAX_ROWS // max(len(witnesses), 1), 64)
    rows = [row for rank in witnesses for row in _calls(roles, rank, depth)]
    columns = ("rank", "called at (UTC)", "group", "number", "op", "inputs", "outputs", "dtypes", "state", "took")
    sampled = "" if all(map(roles.certainty.current, witnesses)) else " recorded"
    extent = f"the latest{sampled} of {named([rank.rank for rank in witnesses])}"
    return table("Collectives", columns, rows, len(rows), len(rows), extent)


def _calls(roles: Roles, rank: Rank, depth: int) -> Iterable[Row]:
    trace = rank.trace
    assert trace
    for row in range(len(trace) - 1, max(len(trace) - depth, 0) - 1, -1):
        call, label, took = trace.calls[trace.call[row]], trace.labels[trace.group[row]], float(trace.duration[row])
        peer, state = peer_of(roles, trace, row), _STATES[EntryState(trace.state[row])]
        if trace.state[row] < EntryState.FINISHED and rank.sight.watched and not roles.certainty.current(rank):
            state = "called"
        created = max(float(trace.created[row]), 0.0)
        cells = (
            str(rank.rank),
            f"{time.strftime('%H:%M:%S', time.gmtime(created))}.{int(created % 1 * 1000):03d}",
            roles.group_name(label),
            f"#{trace.sequence[row]}" if trace.sequence[row] else "",
            call.op if peer is None else f"{call.op} with rank {peer}",
            call.inputs,
            call.outputs,
            call.signature.dtypes,
            state,
            "" if math.isnan(took) else f"{took * 1000:,.1f} ms",
        )
        yield Row(cells, roles.role(rank.rank))
