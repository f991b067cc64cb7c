"""The steps that describe a world now: about the last minute's, and none from before the last change of its pace."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.table import Floats, Ints, table_of
from fr_exporter.analysis.speed.what_if import StepModel, stalls_of
from fr_exporter.model.steps import Column, Part, StepReport, StepTrace

_COLLECTIONS_IN_TURN = 3  # the log has the longest of a step, and ranks can hold it up one after another


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    numbers: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # of the log's rows
    log: Floats = field(default_factory=lambda: np.zeros((0, len(Column))))
    traced: tuple[StepModel, ...] = ()
    steady_seconds: float = 0.0  # since the last change
    first_step: int = 0  # likewise

    def regular(self, policy: SpeedPolicy) -> NDArray[np.bool_]:
        """Which rows are steps of training alone. A rare long step is an evaluation or a checkpoint, unless garbage
        collection or the wait for its usual batches made it long."""
        regular: NDArray[np.bool_] = self.log[:, Column.PAUSED] == 0
        if not regular.any():
            return regular
        seconds, collection, loader, batches = self.log[:, : Column.PAUSED].T
        more_batches = batches > np.median(batches[regular])
        rest = seconds - _COLLECTIONS_IN_TURN * collection - stalls_of(self.log)[:, -1] - loader * ~more_batches
        long = regular & (rest > policy.pause * np.median(seconds[regular]))
        rare = long.sum() <= max(policy.most_pauses * regular.sum(), 1)
        return regular & ~long if rare else regular

    def may_be_changing(self, regular: NDArray[np.bool_], policy: SpeedPolicy) -> bool:
        """Whether the last steps have another pace, but are still too few to tell that it lasts."""
        seconds = self.log[regular, Column.SECONDS]
        index = _change(np.log(np.maximum(seconds, 1e-6)), 1, policy)
        return index > 0 and (
            len(seconds) - index < policy.fewest_steps or seconds[index:].sum() < policy.change_seconds
        )

    def comparable(self, regular: NDArray[np.bool_]) -> list[StepModel]:
        """The traced steps that are regular, and in which the ranks had their commonest roles."""
        pauses = set(self.numbers[~regular].tolist())
        models = [model for model in self.traced if model.table.step not in pauses]
        layouts = [model.table.layout for model in models]
        commonest = max(reversed(layouts), key=Counter(layouts).__getitem__, default=None)
        return [model for model, layout in zip(models, layouts, strict=True) if layout == commonest]


def extended(window: Window, report: StepReport, policy: SpeedPolicy) -> Window:
    """`report` has only steps that are new."""
    rows = report.rows
    by_step: dict[int, list[StepTrace]] = defaultdict(list)
    for trace in report.traces:
        by_step[trace.step].append(trace)
    numbers = np.concatenate([window.numbers, np.arange(report.last - len(rows), report.last) + 1])
    log = np.concatenate([window.log, rows])
    new, stalls = [], stalls_of(log)
    for table in (table_of(by_step[step]) for step in sorted(by_step)):
        new.append(
            StepModel(table, next(iter(stalls[numbers == table.step]), np.array([table.seconds, 0.0, 0.0, 0.0])))
        )
    steady_seconds = window.steady_seconds + float(rows[:, Column.SECONDS].sum())
    window = Window(numbers, log, (*window.traced, *new), steady_seconds, window.first_step)
    while (step := _change_of_pace(window, policy) or _change_of_split(window, policy)) is not None:
        kept = window.numbers >= step
        traced = tuple(model for model in window.traced if model.table.step >= step)
        log = window.log[kept]
        window = Window(window.numbers[kept], log, traced, float(log[:, Column.SECONDS].sum()), step)
    return window


def trimmed(window: Window, policy: SpeedPolicy) -> Window:
    """Pauses do not count towards the minute, or a long checkpoint would push out all the steps around it."""
    regular = window.regular(policy)
    ages = np.cumsum((window.log[:, Column.SECONDS] * regular)[::-1])
    count = min(max(int(np.searchsorted(ages, policy.window_seconds)) + 1, policy.window_traces), policy.most_steps)
    numbers, log = window.numbers[-count:], window.log[-count:]
    recent = sum(model.table.step >= numbers[0] for model in window.traced) if len(numbers) else 0
    traced = window.traced[-min(max(recent, policy.window_traces), policy.most_traces) :]
    # A pause that leaves the log can no longer be told from a step.
    forgotten = set(window.numbers[:-count][~regular[:-count]].tolist())
    return replace(window, numbers=numbers, log=log, traced=tuple(m for m in traced if m.table.step not in forgotten))


def _change_of_pace(window: Window, policy: SpeedPolicy) -> int | None:
    unpaused = window.log[:, Column.PAUSED] == 0
    numbers, seconds = window.numbers[unpaused], window.log[unpaused, Column.SECONDS]
    if len(seconds) <= policy.fewest_steps:
        return None
    # A median of three drops a lone long step, and keeps the edge of a lasting change.
    logarithms = np.log(np.maximum(seconds, 1e-6))
    padded = np.pad(logarithms, 1, "reflect")
    smooth = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    index = _change(smooth, policy.fewest_steps, policy)
    if not index or seconds[index:].sum() < policy.change_seconds:
        return None
    # It also drops most of a job's stalls, and then a few in a row would pass for another pace. So count them again.
    levels = smooth[:index].mean(), smooth[index:].mean()
    before, after = np.split(np.clip(logarithms, min(levels), max(levels)), [index])
    variance = (before.var() * index + after.var() * len(after)) / (len(seconds) - 2) * (1 / index + 1 / len(after))
    return int(numbers[index]) if (after.mean() - before.mean()) ** 2 >= policy.change_errors**2 * variance else None


def _change_of_split(window: Window, policy: SpeedPolicy) -> int | None:
    """One cost can take another's place, and leave the step as long as it was."""
    tables = [model.table for model in window.comparable(window.regular(policy))]
    if len(tables) <= policy.fewest_traces:
        return None
    largest = [
        (*table.busy.sum(axis=1).max(axis=0), table.busy[:, :, Part.WORK].sum(axis=1).min(), table.waiting.min())
        for table in tables
    ]
    shares = np.array(largest, np.float64) / max(float(np.mean([table.seconds for table in tables])), 1e-9)
    index = max(_change(series, policy.fewest_traces, policy) for series in shares.T)
    return tables[index].step if index >= policy.fewest_traces else None


def _change(series: Floats, fewest_after: int, policy: SpeedPolicy) -> int:
    """Where the series moves to another level, by the t statistic of its best split. 0 if nowhere, or too lately."""
    count, before = len(series), np.arange(1, len(series))
    centred = series - series.mean()
    weights = before * (count - before) / count
    differences = np.cumsum(centred)[:-1] / weights
    best = int(np.argmax(between := differences**2 * weights))
    variance = max((centred**2).sum() - between[best], 0.0) / (count - 2)
    is_change = abs(differences[best]) >= policy.change and between[best] >= policy.change_errors**2 * variance
    return best + 1 if is_change and count - best - 1 >= fewest_after else 0
