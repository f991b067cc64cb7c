"""One traced step of all the ranks in sight, as arrays."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.steps import Part, StepTrace, TimedLine

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
BUSY_PARTS = Part.PEERS  # the parts before it are a rank's own doing


class Transfers(NamedTuple):
    """For each group whose members are all in sight: what its collectives took without the waiting for peers."""

    labels: Ints  # rising
    seconds: Floats
    kinds: Ints  # equal for groups that do the same


@dataclass(frozen=True, slots=True, eq=False)
class StepTable:
    step: int
    seconds: float
    ranks: Ints  # rising; the first axis of what follows
    roles: Ints  # numbered in the order of their first ranks
    stages: Ints
    microbatches: int
    opaque: bool
    busy: NDArray[np.float32]  # by rank, segment and part
    waiting: Floats
    groups: Ints  # by rank and slot: the label, or -1
    partners: NDArray[np.int32]  # by rank and slot: equal for a group's members of one role
    waits_in: NDArray[np.bool_]  # by rank, segment and slot
    transfers: Transfers
    descriptions: dict[int, str]  # by kind of group
    lines: dict[Part, dict[int, tuple[TimedLine, ...]]]  # by the index of a rank

    @property
    def layout(self) -> bytes:
        return self.ranks.tobytes() + self.roles.tobytes()

    def by_slot(self, seconds: Floats) -> Floats:
        """Lays out a time for each group of `transfers` by rank and slot."""
        labels = self.transfers.labels
        group = np.searchsorted(labels, self.groups)
        known = np.append(labels, -2)[group] == self.groups
        return np.asarray(np.append(seconds, 0.0)[group] * known)

    @property
    def members(self) -> list[Ints]:
        """The indices of each role's ranks."""
        return np.split(np.argsort(self.roles, kind="stable"), np.cumsum(np.bincount(self.roles))[:-1])


def lower_median(values: NDArray[np.floating], axis: int = 0) -> Floats:
    """Of two ranks, the faster is the measure."""
    middle = (values.shape[axis] - 1) // 2
    return np.asarray(np.take(np.partition(values, middle, axis), middle, axis), np.float64)


def table_of(traces: Sequence[StepTrace]) -> StepTable:
    traces = sorted(traces, key=lambda trace: trace.rank)
    places = _places_in_the_pipeline(traces)
    by_role: dict[object, list[int]] = defaultdict(list)
    for index, (trace, place) in enumerate(zip(traces, places, strict=True)):
        by_role[trace.role, place, len(trace.groups), len(trace.segments)].append(index)
    slots = max(len(trace.groups) for trace in traces)
    blocks = [
        np.frombuffer(b"".join(traces[index].segments for index in indices), "<f4").reshape(
            len(indices), -1, len(Part) + len(traces[indices[0]].groups)
        )
        for indices in by_role.values()
    ]
    times = np.full((len(traces), max(block.shape[1] for block in blocks), len(Part) + slots), np.nan, np.float32)
    roles, groups = np.zeros(len(traces), np.int64), np.full((len(traces), slots), -1, np.int64)
    sizes = np.zeros_like(groups)
    descriptions: dict[int, str] = {}
    for role, (indices, block) in enumerate(zip(by_role.values(), blocks, strict=True)):
        own = traces[indices[0]].groups
        times[indices, : block.shape[1], : block.shape[2]] = block
        roles[indices] = role
        if own:
            groups[indices, : len(own)] = [[group.label for group in traces[index].groups] for index in indices]
            sizes[indices, : len(own)] = [group.size for group in own]
        descriptions |= {role * slots + slot: group.description for slot, group in enumerate(own)}
    waits_in, times = ~np.isnan(times[:, :, len(Part) :]), np.nan_to_num(times)
    busy, waiting = times[:, :, :BUSY_PARTS].copy(), times[:, :, BUSY_PARTS:].sum(axis=(1, 2), dtype=np.float64)

    for indices in by_role.values():
        if traces[indices[0]].opaque:  # the rank that waited least shows the most that the work can be
            work = busy[indices, :, Part.WORK].sum(axis=1)
            busy[indices, :, Part.WORK] *= (work.min() / np.maximum(work, 1e-9))[:, None]
            waiting[indices] += work - work.min()

    _, numbers = np.unique(groups, return_inverse=True)
    _, partners = np.unique(numbers.reshape(groups.shape) * len(by_role) + roles[:, None], return_inverse=True)
    return StepTable(
        step=traces[0].step,
        seconds=float(np.mean([trace.seconds for trace in traces])),
        ranks=np.array([trace.rank for trace in traces], np.int64),
        roles=roles,
        stages=np.array([stage for stage, _ in places], np.int64),
        microbatches=max(trace.microbatches for trace in traces),
        opaque=any(trace.opaque for trace in traces),
        busy=busy,
        waiting=waiting,
        groups=groups,
        partners=partners.reshape(groups.shape).astype(np.int32),
        waits_in=waits_in,
        transfers=_transfers(groups, sizes, roles, times[:, :, len(Part) :]),
        descriptions=descriptions,
        lines={
            Part.LOADER: {index: trace.loader_lines for index, trace in enumerate(traces) if trace.loader_lines},
            Part.HOST: {index: trace.host_lines for index, trace in enumerate(traces) if trace.host_lines},
        },
    )


def _places_in_the_pipeline(traces: Sequence[StepTrace]) -> list[tuple[int, object]]:
    """Each rank's stage, and what it is counted from. Where the first stage is out of sight, two ranks are known to be
    in the same stage only if they count from members of the same group."""
    by_rank = {trace.rank: trace for trace in traces}
    places: dict[int, tuple[int, object]] = {}
    for trace in traces:
        chain: dict[int, None] = {}
        while trace.rank not in places and trace.rank not in chain and trace.upstream in by_rank:
            chain[trace.rank] = None
            trace = by_rank[trace.upstream]
        origin = None if trace.upstream is None else trace.groups[0].label if trace.groups else -1 - trace.rank
        stage, origin = places.setdefault(trace.rank, (0, origin))  # type: ignore[assignment]
        for distance, rank in enumerate(reversed(chain), 1):
            places.setdefault(rank, (stage + distance, origin))
    return [places[trace.rank] for trace in traces]


def _transfers(groups: Ints, sizes: Ints, roles: Ints, waits: NDArray[np.float32]) -> Transfers:
    """The member that waits least in a collective came last, and waited for the transfer alone."""
    rank, slot = np.nonzero(groups >= 0)
    labels, first, group, seen = np.unique(
        groups[rank, slot], return_index=True, return_inverse=True, return_counts=True
    )
    own = waits[rank, :, slot]
    least = np.full((len(labels), waits.shape[1]), np.inf, np.float32)
    np.minimum.at(least, group, own)
    # Members with different roles do not have the same segments, so only their totals can be compared.
    least_total = np.full(len(labels), np.inf, np.float32)
    np.minimum.at(least_total, group, own.sum(axis=1))
    mixed = np.bincount(group, roles[rank] != roles[rank[first]][group], len(labels)) > 0
    seconds = np.where(mixed, least_total, least.sum(axis=1)).astype(np.float64)
    whole = (seen == sizes[rank, slot][first]) & (seen > 1)
    kinds = (roles[rank] * groups.shape[1] + slot)[first]
    return Transfers(labels[whole], seconds[whole], kinds[whole])
