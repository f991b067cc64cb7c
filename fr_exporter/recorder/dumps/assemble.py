"""Puts the dumps of one world together, and corrects each by what the others show."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fr_exporter import backends
from fr_exporter.backends import NCCL, Backend
from fr_exporter.model.dump import Dump
from fr_exporter.model.rank import Group, Position, Rank
from fr_exporter.model.world import World
from fr_exporter.recorder.dumps.copies import with_believable_times
from fr_exporter.recorder.dumps.mixed_groups import close_gaps
from fr_exporter.recorder.dumps.torchcomms import match_up
from fr_exporter.recorder.groups import DEFAULT, compact, on_backend

_CLOCK_SLACK = 5.0  # between hosts' clocks and a file server's
_QUICKEST_RESTART = 120.0  # entries closer than this may differ by a host's clock alone
_LONGEST_TIMEOUT = 1800.0  # where the format has none


def assemble(dumps: Collection[Dump], unreadable: Mapping[int, str], given_size: int = 0) -> World:
    """`dumps` has one per rank. `unreadable` gives the reason for each rank whose file was refused."""
    dumps, notes = with_believable_times(dumps)
    set_aside = {rank: f"its dump is unreadable ({reason})" for rank, reason in unreadable.items()}
    set_aside |= {
        d.rank.rank: "its recorder is off, or it has created no communicator" for d in dumps if not d.recording
    }
    left_over = _left_over([dump for dump in dumps if dump.recording])
    set_aside |= dict.fromkeys(left_over, "its dump is older than the others', or from an earlier attempt")
    usable = sorted((d for d in dumps if d.recording and d.rank.rank not in left_over), key=lambda d: d.rank.rank)

    # A snapshot has any number of recorders, and labels each one's groups itself.
    backend = next((d.recorder for d in usable if d.recorder.name and not d.origin), None) or _in_snapshots(usable)
    usable = close_gaps([written_by(dump, backend) for dump in usable])
    usable = match_up(usable)
    stated = max((dump.size for dump in usable if dump.recorder.states_members), default=0) or given_size
    size = stated or _least_size(usable, set_aside)
    size = max(size, 1 + usable[-1].rank.rank if usable else 0)
    groups = merge_groups((dump.rank for dump in usable), size)
    seen = [dump.rank.rank for dump in usable]
    if not (stated or backend.states_members) and (whole := _round_up(size, groups, seen)) != size:
        size, groups = whole, merge_groups((dump.rank for dump in usable), whole)

    with_p2p = frozenset().union(*(dump.with_p2p for dump in usable))
    incomparable = {label for label, group in groups.items() if not group.comparable}
    ranks = {dump.rank.rank: _correct(dump, with_p2p, incomparable) for dump in usable}
    set_aside = {rank: why for rank, why in set_aside.items() if rank not in ranks and rank < size}
    world = World(size, ranks, groups, set_aside=set_aside, sized=bool(stated), notes=notes)
    snapshots = any(dump.origin for dump in usable)  # beside those, a dump shows only one of the rank's recorders
    return place_at_zero(world, {dump.rank.rank for dump in usable if dump.complete and not snapshots})


def _in_snapshots(dumps: list[Dump]) -> Backend:
    groups = (group for dump in dumps if dump.origin for group in dump.rank.groups if group.on_device)
    return next((backends.find(group.label.partition(":")[0]) for group in groups), NCCL)


def _least_size(dumps: list[Dump], set_aside: Collection[int]) -> int:
    """The least size that the dumps prove, for gloo or a job that never used its default group."""
    members = {group.members for dump in dumps for group in dump.rank.groups if group.members}
    highest = (own[-1] if isinstance(own, range) else max(own) for own in members)
    return max([1 + max([*set_aside, *highest], default=-1), *(dump.size for dump in dumps)])


def merge_groups(ranks: Iterable[Rank], size: int) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    users = defaultdict(list)
    for rank in ranks:
        for group in rank.groups:
            known = groups.setdefault(group.label, group)
            if group.members is None:
                users[group.label].append(rank.rank)
            if known is not group and known != group:
                conflict = None not in (known.members, group.members) and known.members != group.members
                comparable = known.comparable and group.comparable and not conflict
                groups[group.label] = known._replace(members=known.members or group.members, comparable=comparable)
    for label, numbers in users.items():
        if groups[label].members is None and groups[label].comparable:
            default = label.endswith(f":{DEFAULT}")
            members = range(size) if default else compact(numbers)
            groups[label] = groups[label]._replace(members=members, inferred=not default)
    return groups


def place_at_zero(world: World, complete: Collection[int]) -> World:
    """Gives position 0 to members that have called nothing, even if their own dump has never heard of the group."""
    added: dict[int, dict[str, Position]] = defaultdict(dict)
    for label, group in world.groups.items():
        members = world.members_in_sight(label) if group.comparable else []
        unplaced = [rank for rank in members if label not in rank.positions]
        if len(unplaced) < len(members):
            for rank in unplaced:
                if rank.rank in complete and not rank.unplaced and not _has_twin(world, rank, group):
                    added[rank.rank][label] = Position(0, 0)
    changed = {n: replace(world.ranks[n], positions={**world.ranks[n].positions, **more}) for n, more in added.items()}
    return replace(world, ranks={**world.ranks, **changed})


def _has_twin(world: World, rank: Rank, group: Group) -> bool:
    """Whether the rank may know this group by another name, as after `split_group`."""
    return group.label not in {own.label for own in rank.groups} and any(
        own.members == group.members
        and not all(own.label in peer.positions for peer in world.members_in_sight(own.label))
        for own in rank.groups
    )


def _left_over(dumps: list[Dump]) -> set[int]:
    """The ranks whose file is from an earlier attempt: it ends before the newest dump begins."""
    traced = [dump for dump in dumps if dump.rank.trace]
    if not traced:
        return set()
    newest = max(traced, key=lambda dump: dump.rank.seen_at - dump.rank.idle_seconds)
    assert newest.rank.trace
    begins = float(newest.rank.trace.created[0]) - _CLOCK_SLACK
    # Copying resets file times, so also go by the entries: nobody waits for much longer than the timeout.
    timeouts = [position.timeout or _LONGEST_TIMEOUT for position in newest.rank.positions.values()]
    patience = _QUICKEST_RESTART if newest.rank.trace.whole else 2 * max(timeouts, default=_LONGEST_TIMEOUT)
    return {
        dump.rank.rank
        for dump in dumps
        if dump.rank.seen_at < min(begins, newest.rank.seen_at - _CLOCK_SLACK)
        or (dump.rank.trace and dump.rank.trace.created[-1] < begins - patience and _shares_a_group(dump, newest))
        or (dump.recorder.states_members and dump.size and newest.size and dump.size != newest.size)
    }


def _shares_a_group(dump: Dump, other: Dump) -> bool:
    return not dump.rank.positions.keys().isdisjoint(other.rank.positions)


def written_by(dump: Dump, backend: Backend) -> Dump:
    """Relabels a dump that has no entry to name its recorder, and so was read as the older NCCL backend's."""
    if dump.recorder.name or backend == NCCL:
        return dump
    groups = {g.label: on_backend(g._replace(label=g.label.partition(":")[2]), backend) for g in dump.rank.groups}
    positions = {groups[guess].label: position for guess, position in dump.rank.positions.items()}
    unplaced = dump.rank.unplaced
    if backend.hooked:  # which counts from 0, and says of no call whether it was a collective
        positions = {label: _from_one(position) for label, position in positions.items()}
        unplaced = tuple(counter + 1 for counter in unplaced)
    rank = replace(dump.rank, groups=tuple(groups.values()), positions=positions, unplaced=unplaced)
    return replace(dump, rank=rank, recorder=backend, counted=frozenset(groups[g].label for g in dump.counted))


def _from_one(position: Position) -> Position:
    pending = position.pending and position.pending._replace(sequence=position.pending.sequence + 1)
    return Position(position.enqueued + 1, (position.completed or 0) + 1, pending=pending)


def _round_up(size: int, groups: Mapping[str, Group], seen: list[int]) -> int:
    """Rounds the size up to a whole mesh. Gloo states no size, so this is the only sign of a missing last rank."""
    subgroups = [group.members for group in groups.values() if group.inferred and group.members]
    widest = max((len(members) for members in subgroups if len(members) < size), default=1)
    in_a_mesh = len(subgroups) > 1 and set(seen) <= {rank for members in subgroups for rank in members}
    return widest * math.ceil(size / widest) if in_a_mesh and len(seen) == size else size


def _correct(dump: Dump, with_p2p: frozenset[str], incomparable: set[str]) -> Rank:
    """Drops positions that rest on counters alone, in groups where any member is seen to send or receive."""
    rank = dump.rank
    dropped = (dump.counted & with_p2p) | (incomparable & rank.positions.keys())
    if not dropped:
        return rank
    return replace(
        rank,
        positions={label: position for label, position in rank.positions.items() if label not in dropped},
        unplaced=(*rank.unplaced, *(rank.positions[label].enqueued for label in sorted(dropped))),
        busy=rank.busy or not dropped.isdisjoint(rank.pending),
    )
