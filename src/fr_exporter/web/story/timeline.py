"""A group's last collectives, member by member, around the one at which they part."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Call
from fr_exporter.web.story.cast import Cast, Role, agreeing

MAX_TIMELINES = 3
MAX_LANES = 10
_BEFORE, _AFTER = 4, 2


class Step(NamedTuple):
    state: str  # finished, unfinished, called (and perhaps finished), different or missing
    call: Call | None  # where the ring still holds it


@dataclass(frozen=True)
class Lane:
    role: Role
    ranks: tuple[int, ...]
    steps: tuple[Step, ...]
    doing: str


@dataclass(frozen=True)
class Timeline:
    group: str
    sequences: range
    parting: int | None
    lanes: tuple[Lane, ...]
    left_out: int  # members in sight that have no lane


def timelines(cast: Cast) -> list[Timeline]:
    """Of the groups that the evidence is in, or else of the widest."""
    verdict = cast.verdict
    partings = [(mismatch.group, mismatch.sequence) for mismatch in verdict.mismatches]
    partings += [(c.group, c.sequence) for c in verdict.culprits if c.group and c.sequence]
    cycle = {number for number in (*cast.culprits, *cast.doubts) if cast.may_be_on_a_cycle(number)}
    collectives = [(wait, wait.sequence) for wait in cast.waits if wait.sequence]
    if not verdict.mismatches:
        owed = (c for c in collectives if not cycle.isdisjoint(c[0].awaited))
        partings += [(wait.group, sequence) for wait, sequence in owed][:1]
    partings = partings or [(wait.group, sequence) for wait, sequence in collectives[:1]]
    chosen: dict[str, int | None] = {}
    for label, sequence in partings:
        chosen.setdefault(label, sequence)
    if not chosen:
        some = next(iter(cast.world.ranks.values()), None) if cast.focus is None else cast.world.ranks[cast.focus]
        used = [label for label, position in some.positions.items() if position.enqueued] if some else []
        used.sort(key=lambda label: -len(cast.world.groups[label].members or ()))
        chosen = dict.fromkeys(used[:1])
    found = (_timeline(cast, label, parting) for label, parting in list(chosen.items())[:MAX_TIMELINES])
    return [timeline for timeline in found if timeline]


def _timeline(cast: Cast, label: str, parting: int | None) -> Timeline | None:
    members = [rank for rank in cast.world.members_in_sight(label) if label in rank.positions]
    if not members:
        return None
    furthest = max(parting or 0, *(rank.positions[label].enqueued for rank in members))
    last = min(parting + _AFTER, furthest) if parting else furthest
    sequences = range(max(last - _BEFORE - _AFTER if parting is None else parting - _BEFORE, 1), last + 1)
    mismatch = next((m for m in cast.verdict.mismatches if (m.group, m.sequence) == (label, parting)), None)
    side = {number: index for index, (_, ranks) in enumerate(mismatch.sides if mismatch else ()) for number in ranks}
    odd = {number for number, index in side.items() if index or (mismatch and not mismatch.majority)}
    failed = {n for wait in cast.waits if wait.retired and wait.group == label for n in wait.waiters}

    def clip(sequence: int | None) -> int | None:
        return None if sequence is None else max(min(sequence, last), sequences.start - 1)

    alike: dict[Hashable, list[int]] = defaultdict(list)
    for rank in members:
        number, position = rank.rank, rank.positions[label]
        place = (clip(position.enqueued), clip(position.completed), side.get(number))
        alike[number == cast.focus, cast.role(number), place, cast.doing(number)].append(number)
    classes = sorted(alike.values(), key=lambda ranks: (ranks[0] != cast.focus, cast.role(ranks[0]), -len(ranks)))
    shown = classes[:MAX_LANES]
    if len(classes) > MAX_LANES and (largest := max(classes, key=len)) not in shown:
        shown[-1] = largest  # what most members did is what the rest are compared with

    def lane(ranks: list[int]) -> Lane:
        rank = cast.world.ranks[ranks[0]]
        steps = (
            _step(rank, label, sequence, sequence == parting and rank.rank in odd, rank.rank in failed)
            for sequence in sequences
        )
        return Lane(cast.role(rank.rank), tuple(ranks), tuple(steps), agreeing(cast.doing(rank.rank), ranks))

    lanes = tuple(map(lane, shown))
    return Timeline(cast.group_name(label), sequences, parting, lanes, len(members) - sum(map(len, shown)))


def _step(rank: Rank, label: str, sequence: int, differs: bool, last_failed: bool) -> Step:
    position = rank.positions[label]
    if sequence > position.enqueued:
        return Step("missing", None)
    call = call_of(rank, label, sequence)
    if differs:
        return Step("different", call)
    if position.completed is None:
        return Step("called", call)
    unfinished = sequence > position.completed or (last_failed and sequence == position.enqueued)
    return Step("unfinished" if unfinished else "finished", call)


def call_of(rank: Rank, label: str, sequence: int) -> Call | None:
    row = rank.trace.row(label, sequence) if rank.trace else None
    return rank.trace.calls[rank.trace.call[row]] if rank.trace and row is not None else None
