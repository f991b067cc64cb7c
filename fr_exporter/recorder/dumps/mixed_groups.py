"""Renumbers the collectives of a group in which gloo and NCCL share one counter.

Such a dump has only the device's half, numbered in one sequence with the CPU's. The CPU's calls leave gaps, and where a
checkpoint's thread makes them, they fall at other places on each rank.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.dump import Dump
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Position, Rank


def close_gaps(dumps: list[Dump]) -> list[Dump]:
    """Numbers each such group's collectives without gaps, from a point that all its members' rings hold."""
    whole = [d.rank for d in dumps if d.recorder.hooked and d.rank.trace and d.rank.trace.gapless]
    numbers: dict[str, dict[int, NDArray[np.int64]]] = defaultdict(dict)
    for label in {label for dump in dumps if dump.recorder.hooked for label in dump.with_p2p}:
        for rank in whole:
            if rank.trace and len(own := rank.trace.sequence[rank.trace.rows(label)]):
                numbers[label][rank.rank] = own
    from_start = all(rank.trace and rank.trace.from_start for rank in whole)
    ranks = {rank.rank: rank for rank in whole}
    for label, members in numbers.items():
        if all(own[-1] - own[0] + 1 == len(own) and (own[0] == 1 or not from_start) for own in members.values()):
            continue
        start = 1 if from_start else max(int(own[0]) for own in members.values())
        for number, own in members.items():
            rank = _renumbered(ranks[number], label, own, start - int(np.searchsorted(own, start)))
            # A ring that has wrapped has lost the point at which the members' numbers were known to agree.
            ranks[number] = rank if from_start else replace(rank, gaps=rank.gaps | {Gap.SHARED_NUMBERS})
    return [replace(dump, rank=ranks[dump.rank.rank]) if dump.rank.rank in ranks else dump for dump in dumps]


def _renumbered(rank: Rank, label: str, old: NDArray[np.int64], first: int) -> Rank:
    def new(number: int) -> int:
        return number and first - 1 + int(np.searchsorted(old, number, side="right"))

    assert rank.trace
    sequence = rank.trace.sequence.copy()
    sequence[rank.trace.rows(label)] = np.arange(first, first + len(old))
    positions = dict(rank.positions)
    if own := positions.get(label):
        head = own.pending
        if head:
            later = head.first_synchronising
            head = head._replace(sequence=new(head.sequence), first_synchronising=later and new(later))
        counts = (new(number or 0) for number in (own.enqueued, own.completed, own.confirmed, own.synchronised))
        positions[label] = own._replace(**dict(zip(Position._fields, counts, strict=False)), pending=head)
    return replace(rank, positions=positions, trace=replace(rank.trace, sequence=sequence))
