"""Lines up the traces of a group's members by sequence number, since `record_id` is each rank's own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Call, Trace

_SPARSEST = 64  # sequence numbers per entry, beyond which a group's oldest are left out


@dataclass(frozen=True)
class Aligned:
    """The traces of many ranks end to end. Rows with the same `slot` are one collective, which spares a sort."""

    ranks: list[int]
    traces: list[Trace]
    ends: NDArray[np.int64]  # of each trace's rows
    labels: list[str]
    slot: NDArray[np.int32]  # by row; 0 for a row that cannot be matched
    first_slot: NDArray[np.int64]  # by group, and one more for the end
    first_sequence: NDArray[np.int64]  # by group

    @property
    def slots(self) -> int:
        return int(self.first_slot[-1])

    def column(self, pick: Callable[[Trace], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([pick(trace) for trace in self.traces])

    def numbered(self, key: Callable[[Call], Any]) -> tuple[list[Any], NDArray[np.int32]]:
        """The distinct keys of the calls, and each row's index among them."""
        index: dict[Any, int] = {}
        tables: dict[int, NDArray[np.int32]] = {}  # ranks often share one table of calls
        for trace in self.traces:
            if id(trace.calls) not in tables:
                tables[id(trace.calls)] = np.array(
                    [index.setdefault(key(c), len(index)) for c in trace.calls], np.int32
                )
        return list(index), self.column(lambda trace: tables[id(trace.calls)][trace.call])

    def group_of(self, slots: NDArray[Any]) -> NDArray[np.intp]:
        return np.searchsorted(self.first_slot, slots, side="right") - 1

    def sequence_of(self, slots: NDArray[Any]) -> NDArray[np.int64]:
        groups = self.group_of(slots)
        return np.asarray(slots - self.first_slot[groups] + self.first_sequence[groups], np.int64)

    def owner_of(self, rows: NDArray[Any]) -> NDArray[np.intp]:
        return np.searchsorted(self.ends, rows, side="right")


def align(ranks: Collection[Rank]) -> Aligned | None:
    traced = [(rank, rank.trace) for rank in ranks if rank.trace]
    if not traced:
        return None
    ids: dict[str, int] = {"": 0}  # the first takes the rows that cannot be matched

    def groups(rank: Rank, trace: Trace) -> NDArray[np.int32]:
        table = [ids.setdefault(label if label in rank.positions else "", len(ids)) for label in trace.labels]
        return np.array(table, np.int32)[trace.group]

    group = np.concatenate([groups(rank, trace) for rank, trace in traced])
    sequence = np.concatenate([trace.sequence for _, trace in traced])
    group[sequence <= 0] = 0
    lowest, highest = np.full(len(ids), np.iinfo(np.int64).max), np.zeros(len(ids), np.int64)
    np.minimum.at(lowest, group, sequence)
    np.maximum.at(highest, group, sequence)
    counts = np.bincount(group, minlength=len(ids))
    lowest = np.minimum(np.maximum(lowest, highest - np.minimum(_SPARSEST * counts, counts + (1 << 16))), highest)
    lowest[0] = highest[0] = 0
    first_slot = np.r_[0, np.cumsum(highest - lowest + 1)]
    sequence -= lowest[group]
    unmatched = (group == 0) | (sequence < 0)
    sequence += first_slot[group]
    sequence[unmatched] = 0
    return Aligned(
        [rank.rank for rank, _ in traced],
        [trace for _, trace in traced],
        np.cumsum([len(trace) for _, trace in traced]),
        list(ids),
        sequence.astype(np.int32),
        first_slot,
        lowest,
    )
