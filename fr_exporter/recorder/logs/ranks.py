"""Builds the world of one attempt's log, which is judged like a world of dumps."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from fr_exporter import backends
from fr_exporter.model.gap import Gap
from fr_exporter.model.log_facts import LogFacts
from fr_exporter.model.rank import End, Ending, Group, Pending, Position, Probe, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.trace import Call, EntryState, Trace
from fr_exporter.model.world import World
from fr_exporter.recorder.groups import DEFAULT, compact, on_backend
from fr_exporter.recorder.logs import endings
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.members import Member, Members, members_of
from fr_exporter.recorder.logs.named import named_ranks, why_missing
from fr_exporter.recorder.logs.notes import Notes

_TRANSFERS = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")  # their numbers are each rank's own
_LARGEST_SEQUENCE = 1 << 40  # above it is a counter that was never set


def world_of(attempt: Attempt, stall_after: float, size: int = 0, top: str = "/") -> World:
    """`size` is 0 unless the user has stated it. Quotes name their files by their paths below `top`."""
    members = members_of(attempt)
    notes, dead = Notes(attempt, members, top), endings.went_first(attempt, members.gave_up)
    lost = endings.lost_a_peer(attempt) - members.waiting
    spoke = {rank for group in members.groups.values() for rank in group}
    in_sight = spoke | members.waiting | lost | members.stuck | dead.keys() | (attempt.exits.keys() if dead else set())
    unnamed, workers = _unnamed_waits(attempt, members), _workers(attempt)
    least = max(
        size, workers, len(members.gave_up) + unnamed, 1 + max(_mentioned(attempt, members, in_sight), default=-1)
    )
    missing = set(range(least)) - in_sight
    waiting = set(members.waiting)
    if in_sight and least in (size, workers) and unnamed >= len(missing):
        waiting, in_sight, missing = waiting | missing, in_sight | missing, set()

    groups = {
        name: _group(name, group, least, members.guessed and attempt.many_groups)
        for name, group in members.groups.items()
    }
    own: dict[int, list[tuple[Group, Member]]] = defaultdict(list)
    for name, group in members.groups.items():
        for number, member in group.items():
            own[number].append((groups[name], member))
    # Log times have no year or zone. All that the judge needs of them is that the ranks had stood still.
    stated = max((t.ran or (t.work and t.work.timeout) or 0.0 for t in attempt.timeouts.values()), default=0.0)
    waited = max(stall_after, stated)
    times = [death.at for death in dead.values() if death.at is not None]
    ranks = {}
    for number in sorted(in_sight):
        rank = _rank(number, own[number], waited)
        if not rank.unfinished and (number in waiting or (number in lost and attempt.hung and number not in spoke)):
            rank = replace(rank, busy=number not in dead)
        if death := dead.get(number):
            later = min((death.at or 0.0) - min(times), waited / 2) if len(times) == len(dead) else 0.0
            rank = ended(rank, death.how, f"{death.detail} ({notes.place(death.source)})", at=later - waited)
        elif dead or (number in lost and not attempt.hung):
            rank = ended(rank, Ending.LOST_PEER if number in lost or rank.unfinished else Ending.TERMINATED, "", at=0.0)
        ranks[number] = rank

    named = tuple(own for own in named_ranks(attempt, members, missing) if own.ranks)
    world = World(
        least,
        ranks,
        {group.label: group for group in groups.values()},
        Coverage.UNLOGGED,
        set_aside=dict.fromkeys(missing, why) if (why := why_missing(attempt, members)) else {},
        sized=bool(size),
        notes=notes.all(),
        log=LogFacts(named, unnamed, members.first_to_time_out, timed=stated >= stall_after),
    )
    return with_doubts(world, ranks.keys(), hidden=any(not waits for waits, _ in attempt.hidden))


def _mentioned(attempt: Attempt, members: Members, in_sight: Collection[int]) -> Iterable[int]:
    reported = (rank for report in attempt.reports.values() for rank in report.ranks)
    in_groups = (member.tag.own_rank for group in members.groups.values() for member in group.values())
    return (*in_sight, *reported, *in_groups, *attempt.exits, *(rank for rank, _ in attempt.errors if rank is not None))


def _workers(attempt: Attempt) -> int:
    """How many ranks the launchers in the log had between them, at the least."""
    return sum({(own.at, own.process): own.workers for own in attempt.failures.values()}.values())


def _unnamed_waits(attempt: Attempt, members: Members) -> int:
    hidden = max((count for (waits, _), count in attempt.hidden.items() if waits), default=0)
    raised = endings.gave_up(attempt)
    told_by_torchrun = sum(rank is not None and error.rank is None for rank, error in raised.items())
    return hidden + max(max(attempt.gave_up_unmarked, None in raised and not members.gave_up) - told_by_torchrun, 0)


def ended(rank: Rank, how: Ending, detail: str, at: float) -> Rank:
    return replace(rank, probe=replace(rank.probe or Probe(), end=End(how, at, at, detail)))


def with_doubts(world: World, logged: Iterable[int], *, hidden: bool = False) -> World:
    """A log shows a rank's counters in the default group, and in others only once it times out there. So of several
    ranks that seem to wait in nothing, one may wait for another, in a group with a longer timeout.
    `hidden` says that Ray has left out such counters."""
    idle = sum(not rank.unfinished for rank in world.ranks.values())
    silent = world.size - len(world.ranks) if len(world.groups) > 1 or hidden else 0
    awaited = tuple({p.sequence for rank in world.ranks.values() for p in rank.pending.values()})
    ranks = dict(world.ranks)
    for number in logged:
        rank = ranks[number]
        unlogged = idle + silent > 1 and not (rank.unfinished or rank.end)
        ranks[number] = replace(rank, gaps=frozenset({Gap.UNLOGGED_GROUP} if unlogged else ()), unplaced=awaited)
    return replace(world, ranks=ranks)


def _group(name: str, members: dict[int, Member], size: int, muddled: bool) -> Group:
    """`muddled` where the lines of several groups cannot be told apart."""
    tag, works = next(iter(members.values())).tag, [member.work for member in members.values() if member.work]
    like_the_world = all(member.tag.own_rank == rank for rank, member in members.items())
    # After split_group one name can be several groups, which shows as two members with one number.
    one_group = len({member.tag.own_rank for member in members.values()}) == len(members)
    known = range(size) if name == DEFAULT else compact(sorted(members))
    comparable = (like_the_world or (tag.stated and one_group)) and not muddled
    comparable &= not any(work.op in _TRANSFERS for work in works)
    backend = backends.find(next((own.backend for own in members.values() if own.backend), backends.NCCL.name))
    return on_backend(Group(name or "unnamed", tag.description, known, True, comparable, name != DEFAULT), backend)


def _rank(number: int, own: list[tuple[Group, Member]], waited: float) -> Rank:
    positions = {g.label: position for g, member in own if g.comparable and (position := _position(member))}
    busy = any(member.waits and not (g.label in positions and positions[g.label].pending) for g, member in own)
    calls = {label: p.pending for label, p in positions.items() if p.pending and p.pending.call}
    groups = tuple(group for group, _ in own)
    return Rank(number, 0.0, waited, groups, positions, busy=busy, trace=_trace(calls, waited), sight=Sight.at(0.0))


def _position(member: Member) -> Position | None:
    enqueued, completed = (member.counters.enqueued, member.counters.completed) if member.counters else (None, None)
    if member.timeout or member.call:
        sequence, call, timeout = member.sequence, member.call, member.timeout
        if not 0 < sequence < _LARGEST_SEQUENCE:
            return None
        pending = Pending(sequence, call, sequence if call and call.synchronising else None)
        # The work that timed out need not be the oldest that is unfinished.
        completed = member.finished_at_most if completed is None else completed
        finished = sequence - 1 if completed is None else min(max(completed, 0), sequence - 1)
        # Lines with no time or no group may be of different attempts or groups, so they prove no GPU to be behind.
        confirmed = finished if timeout and timeout.at is not None and member.tag.name else 0
        stated = enqueued if enqueued and enqueued < _LARGEST_SEQUENCE else 0
        return Position(
            max(sequence, stated), finished, confirmed, 0, pending, member.work.timeout if member.work else None
        )
    if enqueued is None or completed is None or not 0 <= completed <= enqueued < _LARGEST_SEQUENCE:
        return None
    return Position(enqueued, completed, 0, 0, Pending(completed + 1) if completed < enqueued else None)


def _trace(pending: dict[str, Pending], waited: float) -> Trace | None:
    """One row for each call that timed out, by which members that called different things are found."""
    calls: list[Call] = [head.call for head in pending.values() if head.call]
    if not calls:
        return None
    return Trace(
        labels=tuple(pending),
        calls=tuple(calls),
        group=np.arange(len(calls), dtype=np.int16),
        call=np.arange(len(calls), dtype=np.int32),
        sequence=np.array([head.sequence for head in pending.values()], np.int64),
        created=np.full(len(calls), -waited),
        duration=np.full(len(calls), np.nan, np.float32),
        state=np.full(len(calls), EntryState.SCHEDULED, np.uint8),
        from_start=False,
        gapless=False,
    )
