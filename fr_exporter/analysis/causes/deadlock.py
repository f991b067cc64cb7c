"""Finds deadlocks: cycles of waits, and the rank whose order of calls differs from its peers'."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from fr_exporter.analysis.cycles import closed_cycles
from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.proof import is_blocked
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Cause, Culprit, Doubt, Reason, Verdict, Wait
from fr_exporter.model.world import World

Path = tuple[tuple[object, ...], ...]
_CANDIDATES = 8


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    """Skips any cycle that leads to a culprit or suspect, since that rank explains it."""
    among_calls = list(_on_cycles(situation, situation.lasting, found.ranks))
    yield from among_calls
    if not (among_calls or found.ranks):
        yield from _on_cycles(situation, _queue_waits(situation.world, situation.lasting), ())


def _on_cycles(situation: Situation, waits: Collection[Wait], explained: Collection[int]) -> Iterator[Finding]:
    world = situation.world
    for cycle in closed_cycles(waits, explained):
        on_cycle = [w for w in waits if not cycle.isdisjoint(w.waiters) and not cycle.isdisjoint(w.awaited)]
        collectives = sorted(
            (w for w in on_cycle if w.sequence), key=lambda w: -len(world.groups[w.group].members or ())
        )
        strays = next(filter(None, (_left_the_order(world, wait, cycle) for wait in collectives)), None)
        strays = strays or _in_the_minority(world, collectives, cycle)
        if not strays:
            reason = "on a cycle of waits, with no majority to say who left the order"
            yield Doubt(tuple(sorted(cycle)), Reason.TIE, reason, Cause.DEADLOCK)
        for number in sorted(strays):
            own = next(wait for wait in on_cycle if number in wait.waiters)
            owed = next(wait for wait in on_cycle if number in wait.awaited)
            called, skipped = (describe(world, w.group, w.sequence, w.op) for w in (own, owed))
            evidence = f"called {called} before {skipped}, unlike its peers"
            if world.ranks[number].sight.watched and not situation.seen_during(owed, number):
                yield Doubt((number,), Reason.SEEN_TOO_EARLY, f"{evidence}, but has not been seen since they stopped")
            else:
                yield Culprit(number, Cause.DEADLOCK, evidence, own.group, own.sequence)


def all_are_blocked(world: World, verdict: Verdict, culprit: Culprit) -> bool:
    return all(is_blocked(world.ranks[number]) for wait in verdict.waits for number in wait.waiters)


def _queue_waits(world: World, waits: Collection[Wait]) -> list[Wait]:
    """The waits among the GPUs' queues. A CPU that runs ahead has called both ops of a wrong order, so no rank waits
    for a call. But each GPU sits in its oldest op, and waits for the members that have something else first."""
    narrowed = []
    for wait in waits:
        if wait.sequence and world.groups[wait.group].on_device:
            pending = ((number, world.ranks[number].positions[wait.group].pending) for number in wait.waiters)
            heads = tuple(number for number, head in pending if head and head.oldest)
            members = {rank.rank for rank in world.members_in_sight(wait.group)}
            if heads:
                narrowed.append(replace(wait, waiters=heads, awaited=tuple(sorted(members.difference(heads)))))
    return narrowed


def _left_the_order(world: World, wait: Wait, cycle: set[int]) -> set[int]:
    """The ranks whose calls since the group's previous collective differ from the majority's. A vote on where ranks
    wait would instead blame the partner that waits for such a rank in a smaller group."""
    assert wait.sequence
    members = world.members_in_sight(wait.group)
    size = len(world.groups[wait.group].members or ())
    paths = {rank.rank: _path(world, rank, wait.group, wait.sequence) for rank in members}
    votes = Counter(path for path in paths.values() if path is not None)
    if not votes or any(paths.get(number) is None for number in cycle & paths.keys()):
        return set()
    behind = {rank.rank for rank in members if rank.positions.get(wait.group, (0,))[0] < wait.sequence}

    def leaving(usual: Path) -> set[int]:
        """The ranks whose calls differ from `usual`. One that has not reached the collective need only match its
        start."""
        return {n for n, p in paths.items() if p is not None and p != (usual[: len(p)] if n in behind else usual)}

    strays = min((leaving(path) for path, _ in votes.most_common(_CANDIDATES)), key=len)
    if 2 * (votes.total() - len(strays)) <= size or not strays < cycle:
        return set()
    # Pipeline stages differ by right: a stray must have kept the order the time before, where that can be seen.
    before = {rank.rank: _path(world, rank, wait.group, wait.sequence - 1) for rank in members if wait.sequence > 1}
    habit = Counter(path for number, path in before.items() if path is not None and number not in strays)
    if habit and any(before[number] not in (None, habit.most_common(1)[0][0]) for number in strays):
        return set()
    return strays


def _path(world: World, rank: Rank, label: str, sequence: int) -> Path | None:
    """What the rank called after the group's collective before `sequence`, up to that one or to the trace's end."""
    trace = rank.trace
    if trace is None or not trace.gapless:
        return None
    previous = trace.row(label, sequence - 1)
    if previous is None and not (sequence == 1 and trace.from_start):
        return None
    end = trace.row(label, sequence)
    rows = range(0 if previous is None else previous + 1, len(trace) if end is None else end)
    steps = ((world.groups[trace.labels[trace.group[row]]], trace.calls[trace.call[row]]) for row in rows)
    return tuple(
        (group.description, len(group.members or ()), call.op)
        for group, call in steps
        if not call.p2p and group.label not in rank.background
    )


def _in_the_minority(world: World, waits: list[Wait], cycle: set[int]) -> set[int]:
    """The ranks that the majority waits for. This needs no history, but only works between groups with the same
    members."""
    if len(waits) < 2 or len({world.groups[wait.group].members for wait in waits}) > 1:
        return set()
    largest = max(waits, key=lambda wait: len(wait.waiters))
    majority = 2 * len(largest.waiters) > len(world.groups[largest.group].members or ())
    return cycle & set(largest.awaited) if majority else set()
