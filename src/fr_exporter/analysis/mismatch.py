"""Members that called different things at one sequence number."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from operator import attrgetter

import numpy as np

from fr_exporter.analysis.aligned import align
from fr_exporter.analysis.waits import describe
from fr_exporter.model.rank import NEARLY_TIMED_OUT, Rank
from fr_exporter.model.trace import EntryState, Signature, Trace
from fr_exporter.model.verdict import Cause, Culprit, Doubt, Mismatch
from fr_exporter.model.world import World


def find_mismatches(world: World, ranks: Collection[Rank]) -> list[Mismatch]:
    """The first in each group, earliest first: what follows one is its consequence."""
    aligned = align(ranks)
    if aligned is None:
        return []
    _, signature = aligned.numbered(attrgetter("signature"))
    any_member = np.zeros(aligned.slots, np.int32)
    any_member[aligned.slot] = signature
    differs = np.zeros(aligned.slots, np.bool_)
    differs[aligned.slot[any_member[aligned.slot] != signature]] = True
    differs[0] = False
    slots = np.flatnonzero(differs)
    rows = np.flatnonzero(differs[aligned.slot])
    rows = rows[np.argsort(aligned.slot[rows], kind="stable")]
    bounds: list[int] = np.searchsorted(aligned.slot[rows], np.append(slots, aligned.slots)).tolist()
    first: dict[str, tuple[float, Mismatch]] = {}
    places = zip(aligned.group_of(slots).tolist(), aligned.sequence_of(slots).tolist(), strict=True)
    for (group, sequence), (start, end) in zip(places, pairwise(bounds), strict=True):
        label = aligned.labels[group]
        if label not in first:
            owners = zip(aligned.owner_of(rows[start:end]).tolist(), rows[start:end].tolist(), strict=True)
            callers = {aligned.ranks[o]: row - int(aligned.ends[o]) + len(aligned.traces[o]) for o, row in owners}
            if found := _mismatch(world, label, sequence, callers):
                first[label] = found
    return [mismatch for _, mismatch in sorted(first.values(), key=lambda found: found[0])]


def _mismatch(world: World, label: str, sequence: int, callers: dict[int, int]) -> tuple[float, Mismatch] | None:
    sides: dict[Signature, list[int]] = defaultdict(list)
    times, blocking = [], False
    for number, row in callers.items():
        rank = world.ranks[number]
        assert rank.trace
        if not _follows_a_timeout(rank, rank.trace, row):
            sides[rank.trace.calls[rank.trace.call[row]].signature].append(number)
            times.append(float(rank.trace.created[row]))
            blocking = blocking or rank.trace.state[row] < EntryState.FINISHED
    if len(sides) < 2:
        return None
    ordered = sorted(
        ((s, tuple(sorted(ranks))) for s, ranks in sides.items()), key=lambda side: (-len(side[1]), side[1])
    )
    majority = 2 * len(ordered[0][1]) > len(world.groups[label].members or ())
    return min(times), Mismatch(label, sequence, tuple(ordered), majority, bool(blocking))


def _follows_a_timeout(rank: Rank, trace: Trace, row: int) -> bool:
    """A rank that waited out a timeout and then ran its error handling is out of step through no fault of its own."""
    before = rank.positions.get(trace.labels[trace.group[row - 1]]) if row else None
    return bool(
        before and before.timeout and trace.created[row] - trace.created[row - 1] >= NEARLY_TIMED_OUT * before.timeout
    )


def blame_mismatches(world: World, mismatches: Collection[Mismatch]) -> Iterator[Culprit | Doubt]:
    disturbed: dict[int, tuple[str, int]] = {}  # ranks that took part in an earlier mismatch
    for mismatch in mismatches:
        label, sequence = mismatch.group, mismatch.sequence
        (usual, agreeing), *others = mismatch.sides
        what = describe(world, label, sequence, "collective")
        if not mismatch.majority:
            sides = " and ".join(str(signature) for signature, _ in mismatch.sides[:3])
            tied = tuple(sorted(rank for _, ranks in mismatch.sides for rank in ranks))
            yield Doubt(tied, f"one side of {sides} at {what}, and no side has a majority")
        for signature, ranks in others if mismatch.majority else ():
            evidence = f"called {signature} as {what}, where {len(agreeing)} peers called {usual}"
            for rank in ranks:
                if rank in disturbed and _came_right_after(world.ranks[rank], disturbed[rank], (label, sequence)):
                    yield Doubt((rank,), f"{evidence}, right after a mismatch in another group")
                else:
                    yield Culprit(rank, Cause.MISMATCH, evidence, label, sequence)
        disturbed |= {rank: (label, sequence) for _, ranks in mismatch.sides for rank in ranks}


def _came_right_after(rank: Rank, earlier: tuple[str, int], later: tuple[str, int]) -> bool:
    """Gloo retires the earlier one if it failed, and the rank's error handling may be what it called next."""
    assert rank.trace
    row = rank.trace.row(*earlier)
    return row is not None and rank.trace.state[row] == EntryState.FINISHED and rank.trace.row(*later) == row + 1
