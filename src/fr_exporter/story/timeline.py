"""The last collectives, rank by rank, around the one at which they part."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Call, EntryState
from fr_exporter.model.verdict import Cause
from fr_exporter.story.cast import Cast, Role, agreeing

MAX_TIMELINES = 3
MAX_LANES = 10
_BEFORE, _AFTER = 3, 2
_PEERS_TRIED = 16


class Step(NamedTuple):
    state: str  # finished, unfinished, called (and perhaps finished), different, missing or unknown
    call: Call | None = None  # where the ring still holds it
    place: str = ""  # its group and number, where the heading does not say


@dataclass(frozen=True)
class Lane:
    role: Role
    ranks: tuple[int, ...]
    steps: tuple[Step, ...]
    doing: str


@dataclass(frozen=True)
class Timeline:
    title: str
    headings: tuple[str, ...]
    parting: int | None  # an index of headings
    lanes: tuple[Lane, ...]
    left_out: int = 0  # members in sight that have no lane


def timelines(cast: Cast) -> list[Timeline]:
    chosen: dict[str, int | None] = {}
    for label, sequence in _partings(cast) or _widest_group(cast):
        chosen.setdefault(label, sequence)
    found = [_order(cast), *(_in_group(cast, *place) for place in list(chosen.items())[:MAX_TIMELINES])]
    return [timeline for timeline in found if timeline][:MAX_TIMELINES]


def _partings(cast: Cast) -> list[tuple[str, int]]:
    verdict = cast.verdict
    found = [(mismatch.group, mismatch.sequence) for mismatch in verdict.mismatches]
    found += [(c.group, c.sequence) for c in verdict.culprits if c.group and c.sequence]
    collectives = [(wait, wait.sequence) for wait in cast.waits if wait.sequence]
    if not verdict.mismatches:
        cycle = {number for number in (*cast.culprits, *cast.doubts) if cast.may_be_on_a_cycle(number)}
        found += [(wait.group, sequence) for wait, sequence in collectives if not cycle.isdisjoint(wait.awaited)][:2]
    return found or [(wait.group, sequence) for wait, sequence in collectives[:1]]


def _widest_group(cast: Cast) -> list[tuple[str, None]]:
    rank = next(iter(cast.world.ranks.values()), None) if cast.focus is None else cast.world.ranks[cast.focus]
    used = [label for label, position in rank.positions.items() if position.enqueued] if rank else []
    return [(max(used, key=lambda label: len(cast.world.groups[label].members or ())), None)] if used else []


def _in_group(cast: Cast, label: str, parting: int | None) -> Timeline | None:
    waits = [wait for wait in cast.waits if (wait.group, wait.sequence) == (label, parting)] if parting else []
    awaited, waiters = {n for wait in waits for n in wait.awaited}, {n for wait in waits for n in wait.waiters}
    members = [rank for rank in cast.world.members_in_sight(label) if label in rank.positions or rank.rank in awaited]
    furthest = max((rank.positions[label].enqueued for rank in members if label in rank.positions), default=0)
    if not furthest:
        return None
    last = max(min(parting + _AFTER, furthest), parting) if parting else furthest
    sequences = range(max((parting or last - _AFTER) - _BEFORE, 1), last + 1)
    mismatch = next((m for m in cast.verdict.mismatches if (m.group, m.sequence) == (label, parting)), None)
    side = {number: index for index, (_, ranks) in enumerate(mismatch.sides if mismatch else ()) for number in ranks}

    def step(rank: Rank, sequence: int) -> Step:
        position = rank.positions.get(label)
        if position is None or sequence > position.enqueued:
            return Step("missing" if position or sequence >= (parting or 0) else "unknown")
        call = call_of(rank, label, sequence)
        if sequence == parting and mismatch and rank.rank in side and (side[rank.rank] or not mismatch.majority):
            return Step("different", call)
        if sequence == parting and rank.rank in waiters:  # gloo shows one that failed as finished
            return Step("unfinished", call)
        if position.completed is None:
            return Step("called", call)
        return Step("unfinished" if sequence > position.completed else "finished", call)

    def doing(number: int) -> str:
        return "waits here" if number in waiters and cast.wait_of[number].group == label else cast.doing(number)

    def clip(sequence: int | None) -> int | None:
        return None if sequence is None else max(min(sequence, last), sequences.start - 1)

    alike: dict[Hashable, list[int]] = defaultdict(list)
    for rank in members:
        number, position = rank.rank, rank.positions.get(label)
        place = position and (clip(position.enqueued), clip(position.completed), side.get(number))
        alike[number == cast.focus, cast.role(number), place, doing(number)].append(number)
    classes = sorted(alike.values(), key=lambda ranks: (ranks[0] != cast.focus, cast.role(ranks[0]), -len(ranks)))
    shown = classes[:MAX_LANES]
    if (largest := max(classes, key=len)) not in shown:
        shown[-1] = largest  # what most members did is what the rest are compared with

    def lane(ranks: list[int]) -> Lane:
        steps = tuple(step(cast.world.ranks[ranks[0]], sequence) for sequence in sequences)
        return Lane(cast.role(ranks[0]), tuple(ranks), steps, agreeing(doing(ranks[0]), ranks))

    return Timeline(
        cast.group_name(label),
        tuple(f"#{sequence}" for sequence in sequences),
        sequences.index(parting) if parting else None,
        tuple(map(lane, shown)),
        len(members) - sum(map(len, shown)),
    )


def _order(cast: Cast) -> Timeline | None:
    """A deadlock shows in no one group. This sets the stray's calls, across groups, beside a peer's."""
    stray = next((c for c in cast.verdict.culprits if c.cause is Cause.DEADLOCK and c.group and c.sequence), None)
    if stray is None:
        return None
    rank = cast.world.ranks[stray.rank]
    shared = sorted(rank.pending, key=lambda label: len(cast.world.groups[label].members or ()))
    for label in dict.fromkeys([*(w.group for w in cast.waits if stray.rank in w.awaited and w.sequence), *shared]):
        since = rank.positions[label].completed if label in rank.positions else None
        peers = [peer for peer in cast.world.members_in_sight(label) if cast.role(peer.rank) > Role.SUSPECT]
        for peer in peers[:_PEERS_TRIED] if since else ():
            own, theirs = (list(_calls_from(cast, r, label, since or 0)) for r in (rank, peer))
            pairs = enumerate(zip(own, theirs, strict=False))
            if parting := next((index for index, (a, b) in pairs if a.place != b.place), None):
                own[parting] = own[parting]._replace(state="different")
                shown = range(max(parting - _BEFORE, 0), min(parting + _AFTER + 1, max(len(own), len(theirs))))
                lanes = tuple(
                    Lane(cast.role(n), (n,), tuple(steps[i] if i < len(steps) else Step("missing") for i in shown), "")
                    for n, steps in ((rank.rank, own), (peer.rank, theirs))
                )
                return Timeline("each rank's own order, across groups", ("",) * len(shown), shown.index(parting), lanes)
    return None


def _calls_from(cast: Cast, rank: Rank, label: str, sequence: int) -> Iterator[Step]:
    trace = rank.trace
    first = trace.row(label, sequence) if trace and trace.gapless else None
    if trace and first is not None:
        for row in range(first, len(trace)):
            if trace.sequence[row] and (group := trace.labels[trace.group[row]]) not in rank.background:
                state = "finished" if trace.state[row] == EntryState.FINISHED else "unfinished"
                yield Step(state, trace.calls[trace.call[row]], f"{cast.kind(group)} #{trace.sequence[row]}")


def call_of(rank: Rank, label: str, sequence: int) -> Call | None:
    row = rank.trace.row(label, sequence) if rank.trace else None
    return rank.trace.calls[rank.trace.call[row]] if rank.trace and row is not None else None
