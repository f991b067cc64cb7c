"""Lays out the page's two pictures of speed: the step's time over the job's life, and the split of a step by rank."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.speed import SPLIT_PARTS, Speed, Split
from fr_exporter.report.rank_ranges import named
from fr_exporter.report.speed import seconds
from fr_exporter.report.summary import duration

WIDTH, HEIGHT = 1000, 100  # of either picture's own coordinates
MOST_COLUMNS = 128
MOST_STAGES = 16
_LEAST_SHOWN = 0.005  # of a step
_ALIKE = 0.03  # likewise


class Trend(NamedTuple):
    points: str  # of an SVG polyline
    usual: float | None  # its height
    top: str  # the seconds at the top
    span: str


class ChartColumn(NamedTuple):
    """One rank, or of a run of ranks the one that is busy for longest."""

    rank: int
    title: str
    parts: list[tuple[str, float, float]]  # name, top and height
    slowest: float  # how often one of its ranks is the stage's slowest


class ChartRow(NamedTuple):
    name: str
    ranks: str
    columns: list[ChartColumn]


def trend(speed: Speed) -> Trend | None:
    if len(speed.history) < 2:
        return None
    times, steps = np.array(speed.history).T
    usual, span = speed.usual_step_seconds, max(float(times[-1] - times[0]), 1e-9)
    top = 1.15 * max(float(steps.max()), usual or 0.0, 1e-9)
    places = zip((times - times[0]) / span * WIDTH, (1 - steps / top) * HEIGHT, strict=True)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return Trend(points, usual and round((1 - usual / top) * HEIGHT, 1), seconds(top), duration(span))


def part_names(split: Split) -> dict[str, str]:
    """Of the parts that some rank has."""
    work = "GPU work" if split.on_device else "compute and other code"
    names = (work, "DataLoader", "garbage collection", "host code", "waiting for peers")
    most = split.shares.max(axis=0)
    return {part: name for part, name, own in zip(SPLIT_PARTS, names, most, strict=True) if own >= _LEAST_SHOWN}


def rows(split: Split) -> list[ChartRow]:
    """One for each stage, with its replicas side by side. Where there are too many, neighbours share a row."""
    count = int(split.stages.max()) + 1
    found = []
    for stages in np.array_split(np.arange(count), min(count, MOST_STAGES)):
        members = np.flatnonzero(np.isin(split.stages, stages))
        name = "" if count == 1 else f"stage {stages[0]}" if len(stages) == 1 else f"stages {stages[0]}-{stages[-1]}"
        if len(members):
            runs = np.array_split(members, min(len(members), MOST_COLUMNS))
            found.append(
                ChartRow(name, named(split.ranks[members].tolist(), 24), [_column(split, run) for run in runs])
            )
    return found


def listed(split: Split) -> list[tuple[str, dict[str, float]]]:
    """The shares of the ranks that stand out, with like ones in one row, and after them those of their stage's median
    rank."""
    indices, found = np.searchsorted(split.ranks, split.standing_out), []
    for stage in np.unique(split.stages[indices]).tolist() if len(indices) else [None]:
        left = indices[split.stages[indices] == stage]
        while len(left):
            alike = np.abs(split.shares[left] - split.shares[left[0]]).max(axis=1) <= _ALIKE
            found.append((named(split.ranks[left[alike]].tolist()), split.shares[left[alike]].mean(axis=0)))
            left = left[~alike]
        peers = split.shares[split.stages == stage]
        if 1 < len(peers) < len(split.shares):
            found.append((f"the median of stage {stage}", np.median(peers, axis=0)))
        else:
            found.append(("the median rank", np.median(split.shares, axis=0)))
    return [(name, dict(zip(SPLIT_PARTS, shares.tolist(), strict=True))) for name, shares in found]


def _column(split: Split, run: NDArray[np.intp]) -> ChartColumn:
    index = run[split.shares[run, -1].argmin()]
    rank, shares, names = int(split.ranks[index]), split.shares[index], part_names(split)
    heights, tops = (shares * HEIGHT).round(1).tolist(), (HEIGHT - np.cumsum(shares) * HEIGHT).round(1).tolist()
    busy = [part for part in zip(SPLIT_PARTS[:-1], tops, heights, strict=False) if part[2] >= 1]
    among = f", the busiest of {named(split.ranks[run].tolist(), 24)}" if len(run) > 1 else ""
    title = f"rank {rank}{among}: {', '.join(f'{names[name]} {height / HEIGHT:.0%}' for name, _, height in busy)}"
    if slowest := float(split.slowest[run].sum()):
        title += f"; the slowest in {slowest:.0%} of the steps"
    return ChartColumn(rank, title, busy, min(slowest, 1.0))
