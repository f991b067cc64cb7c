"""What traced steps say of each rank: how its step is split, and how much waiting it caused."""

import numpy as np

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.table import Floats, StepTable, lower_median
from fr_exporter.analysis.speed.what_if import StepModel
from fr_exporter.model.speed import Split

MOST_STANDING_OUT = 16


def split_of(table: StepTable, parts: Floats, waiting: Floats, policy: SpeedPolicy, *, on_device: bool) -> Split:
    """`parts` is by step, rank and part, for steps with the layout of `table`."""
    seconds = np.column_stack([parts.mean(axis=0), waiting])
    shares = seconds / np.maximum(seconds.sum(axis=1, keepdims=True), 1e-9)
    busy, slowest = parts.sum(axis=2), np.zeros(len(shares))
    typical = np.tile(lower_median(shares), (len(shares), 1))
    for members in table.members:
        own = busy[:, members]
        clear = own.max(axis=1) - lower_median(own, axis=1) >= policy.least_share * table.seconds
        slowest[members] = np.bincount(own.argmax(axis=1)[clear], minlength=len(members)) / len(own)
        if len(members) > 1:  # no rank stands out for being in a heavy stage
            typical[members] = lower_median(shares[members])
    unusual = (shares - typical)[:, :-1].max(axis=1)
    first = np.argsort(-unusual, kind="stable")[:MOST_STANDING_OUT]
    standing_out = table.ranks[first[unusual[first] >= policy.least_share]]
    return Split(table.ranks, table.stages, shares, slowest, tuple(standing_out.tolist()), on_device)


def delays_of(model: StepModel, policy: SpeedPolicy) -> dict[int, float]:
    """The time that the step would have saved, had no rank been busy for longer than its role's middle one. It is
    shared among the latest ranks. One that only passes a delay on was waiting and not busy, and so gets none."""
    table = model.table
    busy = table.busy.sum(axis=(1, 2), dtype=np.float64)
    late, typical = np.zeros_like(busy), table.busy.copy()
    for members in table.members:
        middle = members[np.argsort(busy[members], kind="stable")[(len(members) - 1) // 2]]
        late[members] = busy[members] - busy[middle]
        typical[members[late[members] > 0]] = table.busy[middle]
    if late.max() < policy.least_delay * table.seconds or not late.max():
        return {}
    delay = max(model.actual - model.seconds(typical), 0.0)
    latest = np.argsort(-late)[:MOST_STANDING_OUT]
    latest = latest[late[latest] >= late.max() / 2]
    return dict(zip(table.ranks[latest].tolist(), (delay * late[latest] / late[latest].sum()).tolist(), strict=True))
