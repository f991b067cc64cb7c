"""Finds the ranks and the source line behind the time that is lost to Python or to the DataLoader."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fr_exporter.analysis.speed.table import Floats, Ints, StepTable, lower_median
from fr_exporter.model.steps import Part

_FEWEST_STALLS = 3
_MOST_RANKS_READ = 64  # for their lines


def ranks_at_fault(seconds: Floats) -> Ints:
    """From a part's seconds by step and rank: the indices of the few ranks that cause most of it, time and again."""
    excess = np.maximum(seconds - lower_median(seconds, axis=1)[:, None], 0.0)
    means = excess.mean(axis=0)
    stalls = (excess > excess.max(axis=0) / 3).sum(axis=0)
    few = np.flatnonzero((means > means.max() / 3) & (stalls >= _FEWEST_STALLS))
    if not 0 < len(few) <= seconds.shape[1] / 2:
        return few[:0]
    return few if excess[:, few].max(axis=1).sum() >= 0.6 * seconds.max(axis=1).sum() else few[:0]


def seconds_by_line(tables: Sequence[StepTable], part: Part, indices: Ints) -> dict[str, float]:
    """For the mean step of the mean rank among `indices`."""
    chosen = indices[:: -(-len(indices) // _MOST_RANKS_READ)].tolist() if len(indices) else []
    seconds: dict[str, float] = defaultdict(float)
    for table in tables:
        for index in chosen:
            for line in table.lines[part].get(index, ()):
                name = f"{line.function} ({line.file.rpartition('/')[2]}:{line.line})"
                seconds[name] += line.seconds / len(tables) / len(chosen)
    return dict(seconds)


def line_that_grew(seconds: dict[str, float], before: dict[str, float]) -> str:
    return max(seconds, key=lambda line: seconds[line] - before.get(line, 0.0), default="")
