"""Finds the sequence numbers at which members called different things."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from operator import attrgetter

import numpy as np

from fr_exporter.analysis.aligned import align
from fr_exporter.analysis.policy import Policy
from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import EntryState, Signature, Trace
from fr_exporter.model.verdict import Mismatch
from fr_exporter.model.world import World


def find_mismatches(world: World, ranks: Collection[Rank], policy: Policy) -> list[Mismatch]:
    """The first mismatch of each group, earliest first. Later ones are consequences."""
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
            if found := _mismatch(world, label, sequence, callers, policy):
                first[label] = found
    return [mismatch for _, mismatch in sorted(first.values(), key=lambda found: found[0])]


def _mismatch(
    world: World, label: str, sequence: int, callers: dict[int, int], policy: Policy
) -> tuple[float, Mismatch] | None:
    sides: dict[Signature, list[int]] = defaultdict(list)
    times, blocking = [], False
    for number, row in callers.items():
        rank = world.ranks[number]
        assert rank.trace
        if not _follows_a_timeout(rank, rank.trace, row, policy):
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


def _follows_a_timeout(rank: Rank, trace: Trace, row: int, policy: Policy) -> bool:
    """Whether the call came after a timeout. Error handling puts a rank out of step through no fault of its own."""
    before = rank.positions.get(trace.labels[trace.group[row - 1]]) if row else None
    timeout = before.timeout if before else None
    return bool(timeout and trace.created[row] - trace.created[row - 1] >= policy.nearly_timed_out * timeout)
