"""Adds what an attempt's log says to the world that its dumps show. A dump is the better evidence, so it stands."""

import math
from dataclasses import replace

from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import NEARLY_TIMED_OUT, Ending, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.world import World
from fr_exporter.recorder.logs.ranks import ended, with_doubts


def agrees(dumped: World, logged: World, stall_after: float) -> bool:
    """Whether they show one hang. A log's times have no zone and a copy's are lost, so this goes by the positions."""
    if not may_have_hung(dumped, stall_after) or (dumped.sized and logged.size > dumped.size):
        return False
    labels = _labels(dumped, logged)
    shared = [(dumped.ranks[n], rank) for n, rank in logged.ranks.items() if n in dumped.ranks and rank.groups]
    for dump, log in shared:
        if log.unfinished and not (dump.unfinished and dump.trace):
            return False
        for label, position in log.positions.items():
            known = dump.positions.get(labels.get(label, ""))
            if (
                known
                and position.pending
                and position.pending.call
                and not _holds(dump, labels[label], position.pending.sequence)
            ):
                return False
    if shared:  # dumps that were written early in the wait show less than the log does
        waiting = [dump for dump, log in shared if log.unfinished]
        return not waiting or any(2 * dump.idle_seconds >= (dump.timeout or 0.0) for dump in waiting)
    waits = [(label, head.sequence) for rank in dumped.ranks.values() for label, head in rank.pending.items()]
    positions = {(labels.get(g), p) for rank in logged.ranks.values() for g, p in rank.positions.items()}
    near = {(label, (p.completed or 0) + 1) for label, p in positions}
    return not near.isdisjoint(waits)


def may_have_hung(dumped: World, stall_after: float) -> bool:
    """Dumps that would read as healthy are of another time than a log that shows a timeout."""
    ranks = dumped.ranks.values()
    if len(ranks) < dumped.size and all(rank.idle_seconds >= stall_after for rank in ranks):
        return bool(ranks)
    waiting = (rank for rank in ranks if rank.unfinished)
    return any(rank.idle_seconds >= min(stall_after, NEARLY_TIMED_OUT * (rank.timeout or math.inf)) for rank in waiting)


def with_log(dumped: World, logged: World) -> World:
    labels, ranks = _labels(dumped, logged), dict(with_waiters(dumped, logged).ranks)
    times = [rank.seen_at for rank in ranks.values()]
    added = [
        n for n, rank in logged.ranks.items() if n not in ranks and (rank.groups or rank.busy or _went_first(rank))
    ]
    for number in added:
        rank = logged.ranks[number]
        positions = {labels[label]: position for label, position in rank.positions.items() if label in labels}
        busy = rank.busy or not rank.pending.keys() <= labels.keys()
        groups = tuple(dumped.groups[label] for label in positions)
        seen = Rank(number, max(times), rank.idle_seconds, groups, positions, busy=busy, sight=Sight.at(max(times)))
        ranks[number] = seen
    for number, rank in logged.ranks.items():
        if rank.end and _went_first(rank):
            ranks[number] = ended(ranks[number], rank.end.how, rank.end.detail, at=min(times) - rank.idle_seconds)
    world = replace(
        dumped,
        size=max(dumped.size, logged.size),
        ranks=dict(sorted(ranks.items())),
        set_aside={number: why for number, why in dumped.set_aside.items() if number not in ranks},
        notes=(*dumped.notes, *logged.notes),
        log=logged.log,
    )
    return with_doubts(world, added)


def with_waiters(dumped: World, logged: World) -> World:
    """A rank that gave up waiting in the store or in another library has nothing unfinished in its dump."""
    ranks = dict(dumped.ranks)
    for number, rank in dumped.ranks.items():
        if number in logged.ranks and logged.ranks[number].busy and not rank.unfinished:
            # On gloo the wait may be the dump's last call, which is retired when it fails.
            on_gloo = not all(group.on_device for group in rank.groups)
            wait = rank.hidden_wait or HiddenWait.STORE_OR_THE_LIKE
            ranks[number] = replace(rank, hidden_wait=wait) if on_gloo else replace(rank, busy=True)
    return replace(dumped, ranks=ranks)


def _holds(dump: Rank, label: str, sequence: int) -> bool:
    position = dump.positions[label]
    return (position.completed or 0) < sequence <= position.enqueued


def _went_first(rank: Rank) -> bool:
    return rank.end is not None and rank.end.how in (Ending.CRASHED, Ending.VANISHED)


def _labels(dumped: World, logged: World) -> dict[str, str]:
    """The dumps' label for each of the log's groups that has the same name there."""
    names = {g.label.partition(":")[2]: g.label for g in dumped.groups.values() if g.on_device and g.comparable}
    return {label: names[name] for label in logged.groups if (name := label.partition(":")[2]) in names}
