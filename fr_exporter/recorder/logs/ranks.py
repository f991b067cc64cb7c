"""From one attempt's log to ranks, which the same judge weighs as those of dumps."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from fr_exporter.backends import NCCL
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import End, Ending, Group, Pending, Position, Probe, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.trace import Call, EntryState, Trace
from fr_exporter.model.world import World
from fr_exporter.recorder.calls import call_of
from fr_exporter.recorder.groups import DEFAULT, compact, on_backend
from fr_exporter.recorder.logs import errors as log_errors
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.lines import Counters, Tag, Timeout, Work

_OPS = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "_ALLGATHER_BASE": "_all_gather_base",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all",
}
_TRANSFERS = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")  # their numbers are each rank's own
_LARGEST_SEQUENCE = 1 << 40  # above it is a counter that was never set
_GUESSED = "This log gives each rank's number in its group alone. They are taken to be ranks of the default group."


@dataclass
class Member:
    """What one rank says of one group."""

    tag: Tag
    timeout: Timeout | None = None
    counters: Counters | None = None

    @property
    def work(self) -> Work | None:
        return self.timeout.work if self.timeout else None

    @property
    def waits(self) -> bool:
        return bool(self.timeout or (self.counters and self.counters.enqueued > self.counters.completed >= 0))


@dataclass
class Reports:
    groups: dict[str, dict[int, Member]] = field(default_factory=lambda: defaultdict(dict))  # by name, then by rank
    guessed: bool = False
    first_to_time_out: int | None = None


def reports_of(attempt: Attempt) -> Reports:
    reports = Reports()
    timeouts = sorted(attempt.timeouts.values(), key=lambda timeout: math.inf if timeout.at is None else timeout.at)
    # An earlier attempt's signal can be left in the store, and counters from before a wait say nothing of it.
    waiting_by = min((timeout.at - timeout.ran / 2 for timeout in timeouts if timeout.at is not None), default=0.0)
    counters = [own for own in attempt.counters.values() if own.at is None or own.at >= waiting_by]
    events: list[Timeout | Counters] = [*timeouts, *counters]
    ranked = any(event.rank is not None for event in events)
    for event in events:
        tag, rank = event.tag, event.rank
        if rank is None and tag.name != DEFAULT and ranked:
            continue
        reports.guessed |= rank is None and tag.name != DEFAULT
        rank = tag.own_rank if rank is None else rank
        member = reports.groups[tag.name].setdefault(rank, Member(tag))
        if isinstance(event, Counters):
            member.counters = event
        else:
            member.timeout = member.timeout or event
            reports.first_to_time_out = rank if reports.first_to_time_out is None else reports.first_to_time_out
    return reports


def world_of(attempt: Attempt, stall_after: float, size: int = 0) -> World:
    reports, fallen = reports_of(attempt), log_errors.went_first(attempt)
    spoke = {rank for members in reports.groups.values() for rank in members}
    signallers = (counters.signaller for counters in attempt.counters.values() if counters.signaller is not None)
    erred = (rank for rank, _ in attempt.errors if rank is not None)
    least = max(size, 1 + max([*spoke, *signallers, *erred, *attempt.exits], default=-1))
    groups = {name: _group(name, members, least) for name, members in reports.groups.items()}
    # Log times have no year or zone. All that the judge needs of them is that the ranks had stood still.
    waited = max([stall_after, *(timeout.ran for timeout in attempt.timeouts.values())])
    own: dict[int, list[tuple[Group, Member]]] = defaultdict(list)
    muddled = reports.guessed and attempt.many_groups
    for name, members in reports.groups.items():
        sends = any(member.work and member.work.op in _TRANSFERS for member in members.values())
        groups[name] = groups[name]._replace(comparable=groups[name].comparable and not (sends or muddled))
        for number, member in members.items():
            own[number].append((groups[name], member))
    victims = log_errors.lost_a_peer(attempt)
    in_sight = spoke | victims | fallen.keys() | (attempt.exits.keys() if fallen else set())
    ranks = {number: _rank(number, own[number], waited) for number in sorted(in_sight)}
    for number, rank in ranks.items():
        if number in fallen:
            ranks[number] = ended(rank, *fallen[number], at=-waited)
        elif fallen or (number in victims and not attempt.hung):
            stopped = number not in victims and not rank.unfinished
            ranks[number] = ended(rank, Ending.TERMINATED if stopped else Ending.LOST_PEER, "", at=0.0)
        elif number not in spoke:
            ranks[number] = replace(rank, busy=True)
    notes = (*log_errors.notes(attempt, reports.first_to_time_out), *[_GUESSED] * reports.guessed)
    labelled = {group.label: group for group in groups.values()}
    world = World(least, ranks, labelled, Coverage.UNLOGGED, sized=bool(size), notes=notes)
    return with_doubts(world, ranks.keys())


def ended(rank: Rank, how: Ending, detail: str, at: float) -> Rank:
    return replace(rank, probe=replace(rank.probe or Probe(), end=End(how, at, at, detail)))


def with_doubts(world: World, logged: Iterable[int]) -> World:
    """A log shows a rank's counters in the default group, and in others only once it times out there. So of several
    ranks that seem to wait in nothing, one may wait for another, in a group with a longer timeout."""
    idle = sum(not rank.unfinished for rank in world.ranks.values())
    silent = world.size - len(world.ranks) if len(world.groups) > 1 else 0
    awaited = tuple({p.sequence for rank in world.ranks.values() for p in rank.pending.values()})
    ranks = dict(world.ranks)
    for number in logged:
        rank = ranks[number]
        unlogged = idle + silent > 1 and not (rank.unfinished or rank.end)
        ranks[number] = replace(rank, gaps=frozenset({Gap.UNLOGGED_GROUP} if unlogged else ()), unplaced=awaited)
    return replace(world, ranks=ranks)


def _group(name: str, members: dict[int, Member], size: int) -> Group:
    tag = next(iter(members.values())).tag
    like_the_world = all(member.tag.own_rank == rank for rank, member in members.items())
    # After split_group one name can be several groups, which shows as two members with one number.
    one_group = len({member.tag.own_rank for member in members.values()}) == len(members)
    known = range(size) if name == DEFAULT else compact(sorted(members))
    comparable = like_the_world or (tag.stated and one_group)
    return on_backend(Group(name or "unnamed", tag.description, known, True, comparable, name != DEFAULT), NCCL)


def _rank(number: int, own: list[tuple[Group, Member]], waited: float) -> Rank:
    positions = {g.label: position for g, member in own if g.comparable and (position := _position(member))}
    busy = any(member.waits and not (g.label in positions and positions[g.label].pending) for g, member in own)
    calls = {
        group.label: position.pending
        for group, member in own
        if (position := positions.get(group.label)) and position.pending and position.pending.call
    }
    groups = tuple(group for group, _ in own)
    return Rank(number, 0.0, waited, groups, positions, busy=busy, trace=_trace(calls, waited), sight=Sight.at(0.0))


def _position(member: Member) -> Position | None:
    work, counters = member.work, member.counters
    if member.timeout:
        if not work or not 0 < work.sequence < _LARGEST_SEQUENCE:
            return None
        call = call_of(_OPS.get(work.op, work.op.lower()), [list(work.elements[:1])], [list(work.elements[1:])], [])
        pending = Pending(work.sequence, call, work.sequence if call.synchronising else None)
        stated = counters.enqueued if counters and counters.enqueued < _LARGEST_SEQUENCE else 0
        # Lines with no time or no group may be of different attempts or groups, so they prove no GPU to be behind.
        confirmed = work.sequence - 1 if member.timeout.at is not None and member.tag.name else 0
        return Position(max(work.sequence, stated), work.sequence - 1, confirmed, 0, pending, work.timeout)
    if not counters or not 0 <= counters.completed <= counters.enqueued < _LARGEST_SEQUENCE:
        return None
    head = Pending(counters.completed + 1) if counters.completed < counters.enqueued else None
    return Position(counters.enqueued, counters.completed, 0, 0, head)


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
