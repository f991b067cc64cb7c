"""Turns waits in the calls that make or destroy a group, and in a framework's barrier, into positions."""

from collections import defaultdict
from dataclasses import replace

from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import INIT, Group, GroupSetupCall, Pending, Position, Rank
from fr_exporter.model.verdict import Cause, Culprit
from fr_exporter.model.world import World

_BARRIER = "barrier"


def with_meetings(world: World) -> World:
    """Adds a group for each setup call that some member in sight has not entered. If all have, the call may just be
    slow."""
    world = _with_barrier(world)
    inside: dict[tuple[GroupSetupCall, int], set[int]] = defaultdict(set)
    for number, rank in world.ranks.items():
        if rank.setup and (meeting := rank.setup.inside) and not rank.end:
            inside[meeting, rank.setup.entered.get(meeting.series, 1)].add(number)
    groups: dict[str, Group] = {}
    added: dict[int, dict[str, Position]] = defaultdict(dict)
    for (meeting, sequence), waiters in inside.items():
        members = [world.ranks[number] for number in meeting.members if number in world.ranks]
        entered = {rank.rank: _entered(rank, meeting, sequence) for rank in members}
        if min(entered.values(), default=sequence) < sequence:
            label = f"setup:{meeting.series}:{sequence}:{meeting.members[0]}"
            groups[label] = Group(label, meeting.call, meeting.members, on_device=False, counts=meeting.call)
            waiting = Position(sequence, sequence - 1, pending=Pending(sequence))
            for number, calls in entered.items():
                added[number][label] = waiting if number in waiters else Position(calls, calls)
    if not groups:
        return world
    ranks = {n: replace(r, positions={**r.positions, **added[n]}) if n in added else r for n, r in world.ranks.items()}
    return replace(world, ranks=ranks, groups={**world.groups, **groups})


def _with_barrier(world: World) -> World:
    """Such a barrier is for every rank, so the ranks that are in it wait for all that are not."""
    inside = {n for n, rank in world.ranks.items() if rank.hidden_wait is HiddenWait.BARRIER and not rank.end}
    if not inside or len(inside) == len(world.ranks):
        return world
    group = Group(_BARRIER, "", range(world.size), on_device=False, counts="the framework's barrier")
    waiting, outside = Position(1, 0, pending=Pending(1)), Position(0, 0)
    ranks = {
        n: replace(rank, positions={**rank.positions, _BARRIER: waiting if n in inside else outside})
        for n, rank in world.ranks.items()
    }
    return replace(world, ranks=ranks, groups={**world.groups, _BARRIER: group})


def _entered(rank: Rank, meeting: GroupSetupCall, sequence: int) -> int:
    """How many calls of the series the rank has entered. A rank whose probe does not count them is assumed to be
    inside."""
    return min(rank.setup.entered.get(meeting.series, 0), sequence) if rank.setup else sequence


def with_lateness(world: World, culprit: Culprit) -> Culprit:
    rank, group = world.ranks[culprit.rank], world.groups.get(culprit.group or "")
    if rank.setup is None or group is None or culprit.cause not in (Cause.ABSENT, Cause.UNRESPONSIVE):
        return culprit
    if group.label == _BARRIER:
        return culprit
    if not group.is_meeting and (culprit.sequence or 1) > 1:  # it was in the first, whatever its last heartbeat says
        return culprit
    if rank.setup.starting:
        return replace(culprit, late_for=INIT)
    if group.is_meeting:
        return replace(culprit, late_for=group.counts)
    # Where communicators are made on first use, its peers have gone on to the new group's first collective.
    unmade = not group.counts and all(own.label != group.label for own in rank.groups)
    return replace(culprit, late_for="new_group") if unmade else culprit
