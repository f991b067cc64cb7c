"""Builds timelines of the last collectives, rank by rank, around the one at which the ranks differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import EntryState
from fr_exporter.model.verdict import Activity, Cause
from fr_exporter.report.grammar import agreeing, past
from fr_exporter.report.p2p_timeline import transfers
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.timeline_rows import AFTER, BEFORE, MAX_LANES, Lane, LaneCell, Timeline, call_of

MAX_TIMELINES = 3
_PEERS_TRIED = 16


def timelines(roles: Roles) -> list[Timeline]:
    chosen: dict[str, int | None] = {}
    for label, sequence in _partings(roles) or _widest_group(roles):
        chosen.setdefault(label, sequence)
    found = [_order(roles), *(_in_group(roles, *place) for place in list(chosen.items())[:MAX_TIMELINES])]
    sent = [timeline] if (timeline := transfers(roles)) else []
    return [timeline for timeline in found if timeline][: MAX_TIMELINES - len(sent)] + sent


def _partings(roles: Roles) -> list[tuple[str, int]]:
    verdict = roles.verdict
    found = [(mismatch.group, mismatch.sequence) for mismatch in verdict.mismatches]
    found += [(c.group, c.sequence) for c in verdict.culprits if c.group and c.sequence]
    collectives = [(wait, wait.sequence) for wait in roles.waits if wait.sequence]
    if not verdict.mismatches:
        cycle = {number for number in (*roles.culprits, *roles.doubts) if roles.may_be_on_a_cycle(number)}
        found += [(wait.group, sequence) for wait, sequence in collectives if not cycle.isdisjoint(wait.awaited)][:2]
    return found or [(wait.group, sequence) for wait, sequence in collectives[:1]]


def _widest_group(roles: Roles) -> list[tuple[str, None]]:
    """The largest group, unless ranks wait in something else. Its last collective may then be hours old."""
    ranks = roles.world.ranks
    if not ranks or roles.waits or (roles.verdict.waiting and not roles.over):
        return []
    rank = ranks[roles.focus if roles.focus is not None and roles.focus in ranks else min(ranks)]
    used = [label for label, position in rank.positions.items() if position.enqueued]
    return [(max(used, key=lambda label: len(roles.world.groups[label].members or ())), None)] if used else []


def _in_group(roles: Roles, label: str, parting: int | None) -> Timeline | None:
    waits = [wait for wait in roles.waits if (wait.group, wait.sequence) == (label, parting)] if parting else []
    awaited, waiters = {n for wait in waits for n in wait.awaited}, {n for wait in waits for n in wait.waiters}
    members = [rank for rank in roles.world.members_in_sight(label) if label in rank.positions or rank.rank in awaited]
    furthest = roles.certainty.furthest[label]
    if not furthest or not members:
        return None
    running = not parting and all(_runs(roles, rank) for rank in members)
    last = max(min(parting + AFTER, furthest), parting) if parting else furthest
    last = _last_sampled(roles, label, members) if running else last
    sequences = range(max((parting or last - AFTER) - BEFORE, 1), last + 1)
    mismatch = next((m for m in roles.verdict.mismatches if (m.group, m.sequence) == (label, parting)), None)
    side = {number: index for index, (_, ranks) in enumerate(mismatch.sides if mismatch else ()) for number in ranks}

    def state(rank: Rank, sequence: int) -> str:
        if running:  # each is read at a moment of its own, so any difference between them would be chance
            return "called"
        if sequence == parting and mismatch and rank.rank in side and (side[rank.rank] or not mismatch.majority):
            return "different"
        if sequence == parting and rank.rank in waiters:  # gloo shows one that failed as finished
            return "unfinished"
        if label not in rank.positions and sequence < (parting or 0):
            return "unknown"
        return roles.certainty.state(rank, label, sequence)

    def doing(number: int) -> str:
        if number in waiters and roles.wait_of[number].group == label:
            return past("waits here", roles.ended([number]))
        return roles.doing(number)

    alike: dict[Hashable, list[int]] = defaultdict(list)
    for rank in members:
        number, states = rank.rank, tuple(state(rank, sequence) for sequence in sequences)
        alike[number == roles.focus, roles.role(number), states, side.get(number), doing(number)].append(number)
    classes = sorted(alike.values(), key=lambda ranks: (ranks[0] != roles.focus, roles.role(ranks[0]), -len(ranks)))
    shown = classes[:MAX_LANES]
    if (largest := max(classes, key=len)) not in shown:
        shown[-1] = largest  # what most members did is what the rest are compared with

    def lane(ranks: list[int]) -> Lane:
        rank = roles.world.ranks[ranks[0]]
        steps = tuple(LaneCell(state(rank, sequence), call_of(rank, label, sequence)) for sequence in sequences)
        return Lane(roles.role(ranks[0]), tuple(ranks), steps, agreeing(doing(ranks[0]), ranks))

    lanes = tuple(map(lane, shown))
    if not parting and not any(step.call for lane in lanes for step in lane.steps):
        return None
    return Timeline(
        roles.group_name(label) + (", as last sampled" if running else ""),
        tuple(f"#{sequence}" for sequence in sequences),
        sequences.index(parting) if parting else None,
        lanes,
        len(members) - sum(map(len, shown)),
    )


def _runs(roles: Roles, rank: Rank) -> bool:
    running = rank.sight.watched and roles.verdict.activity.get(rank.rank) is Activity.RUNNING
    return running and not roles.certainty.current(rank)


def _last_sampled(roles: Roles, label: str, members: list[Rank]) -> int:
    """The last collective that a sample names and that all were seen to call."""
    last = min(roles.certainty.called(rank, label) for rank in members)
    trace = members[0].trace
    return min([last, *(trace.sequence[trace.rows(label)[-1:]].tolist() if trace else ())])


def _order(roles: Roles) -> Timeline | None:
    """The timeline of a deadlock, which sets the culprit's calls across groups beside a peer's."""
    stray = next((c for c in roles.verdict.culprits if c.cause is Cause.DEADLOCK and c.group and c.sequence), None)
    if stray is None:
        return None
    rank = roles.world.ranks[stray.rank]
    shared = sorted(rank.pending, key=lambda label: len(roles.world.groups[label].members or ()))
    for label in dict.fromkeys([*(w.group for w in roles.waits if stray.rank in w.awaited and w.sequence), *shared]):
        since = rank.positions[label].completed if label in rank.positions else None
        peers = [peer for peer in roles.world.members_in_sight(label) if roles.role(peer.rank) > Role.SUSPECT]
        for peer in peers[:_PEERS_TRIED] if since else ():
            own, theirs = (list(_calls_from(roles, r, label, since or 0)) for r in (rank, peer))
            pairs = enumerate(zip(own, theirs, strict=False))
            if parting := next((index for index, (a, b) in pairs if a.place != b.place), None):
                own[parting] = own[parting]._replace(state="different")
                shown = range(max(parting - BEFORE, 0), min(parting + AFTER + 1, max(len(own), len(theirs))))
                lanes = tuple(
                    Lane(
                        roles.role(n),
                        (n,),
                        tuple(steps[i] if i < len(steps) else LaneCell("missing") for i in shown),
                        "",
                    )
                    for n, steps in ((rank.rank, own), (peer.rank, theirs))
                )
                return Timeline("each rank's own order, across groups", ("",) * len(shown), shown.index(parting), lanes)
    return None


def _calls_from(roles: Roles, rank: Rank, label: str, sequence: int) -> Iterator[LaneCell]:
    trace = rank.trace
    first = trace.row(label, sequence) if trace and trace.gapless else None
    if trace and first is not None:
        for row in range(first, len(trace)):
            if trace.sequence[row] and (group := trace.labels[trace.group[row]]) not in rank.background:
                state = "finished" if trace.state[row] == EntryState.FINISHED else "unfinished"
                yield LaneCell(state, trace.calls[trace.call[row]], f"{roles.kind(group)} #{trace.sequence[row]}")
