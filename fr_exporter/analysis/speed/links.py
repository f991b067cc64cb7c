"""Which groups' transfers take longer than they did, or than those of like groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.table import StepTable, lower_median
from fr_exporter.analysis.speed.usual import Profile


class SlowLinks(NamedTuple):
    transfers: dict[int, float]  # by group, the median step's
    seconds: float = 0.0  # that they add to a step
    ranks: tuple[int, ...] = ()
    where: str = ""
    excess: Mapping[int, float] = MappingProxyType({})  # by slow group


def find_slow_links(tables: Sequence[StepTable], slack: float, past: Profile | None, policy: SpeedPolicy) -> SlowLinks:
    """`slack` is the part of a step that no rank's being busy explains. All members of a group can wait together for a
    rank in another group, which looks like a transfer, so a link is charged no more than the slack."""
    table = tables[-1]
    alike = [own.transfers.seconds for own in tables if np.array_equal(own.transfers.labels, table.transfers.labels)]
    if len(alike) < len(tables) / 2:  # the last step called other groups than most do
        return find_slow_links(tables[:-1], slack, past, policy)
    labels, kinds, seconds = table.transfers.labels, table.transfers.kinds, np.median(alike, axis=0)
    transfers = dict(zip(labels.tolist(), seconds.tolist(), strict=True))
    expected = seconds.copy()
    for kind in np.unique(kinds):
        expected[kinds == kind] = np.minimum(seconds[kinds == kind], lower_median(seconds[kinds == kind]))
    if past:
        expected = np.minimum(expected, [past.transfers.get(label, np.inf) for label in transfers])
    excess = (seconds - expected) * (seconds > policy.slow_link * expected)
    if not excess.any():
        return SlowLinks(transfers)

    added, usual = (table.by_slot(own).sum(axis=1).max() for own in (excess, expected))
    slow = excess >= excess.max() / 3
    common = table.ranks[table.by_slot(slow.astype(np.float64)).sum(axis=1) == slow.sum()]
    by_description: dict[str, int] = defaultdict(int)
    for kind in kinds[slow].tolist():
        by_description[table.descriptions[kind] or "unnamed"] += 1
    where = ", ".join(name if count == 1 else f"{count} {name} groups" for name, count in by_description.items())
    ranks = tuple(common.tolist()) if slow.sum() > 1 and len(common) == 1 else ()
    if not ranks and slow.sum() == 1 and len(common) < len(table.ranks):
        where += f" of rank {common[0]}"
    by_group = dict(zip(labels[excess > 0].tolist(), excess[excess > 0].tolist(), strict=True))
    return SlowLinks(transfers, float(np.clip(slack - usual, 0.0, added)), ranks, where, by_group)
