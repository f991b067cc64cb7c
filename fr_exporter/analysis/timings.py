"""Counts the durations of collectives and the skew of their members' arrivals, from the recorder's entries."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.aligned import Aligned, align
from fr_exporter.model.histogram import Histogram
from fr_exporter.model.timings import Kind, Timings
from fr_exporter.model.trace import EntryState
from fr_exporter.model.world import World

BOUNDS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 60.0)
MAX_KINDS = 24
_OTHER = ("other", "other")

Floats = NDArray[np.float64]


def accumulate(world: World, before: Timings) -> Timings:
    """Adds the collectives that `before` has not counted."""
    aligned = align([rank for rank in world.ranks.values() if rank.trace and rank.trace.gapless])
    if aligned is None:
        return before
    finished = aligned.column(attrgetter("state")) == EntryState.FINISHED
    duration = aligned.column(attrgetter("duration"))
    ops, op = aligned.numbered(attrgetter("op"))
    described = [world.groups[label].description or "unnamed" if label else "" for label in aligned.labels]
    descriptions = list(dict.fromkeys(described))
    kinds = [(name, description) for description in descriptions for name in ops]
    group_of_slot = aligned.group_of(np.arange(aligned.slots))
    kind = np.array([descriptions.index(d) * len(ops) for d in described], np.int32)[group_of_slot][aligned.slot] + op

    timed, timed_up_to = _newly_timed(aligned, finished & ~np.isnan(duration), before.timed_up_to)
    totals = replace(
        before, durations=_observe(before.durations, kinds, kind[timed], duration[timed]), timed_up_to=timed_up_to
    )

    # A collective is compared once every member in sight shows it as finished.
    holders = Counter(label for trace in aligned.traces for label in trace.labels)
    in_sight = np.array([holders[label] for label in aligned.labels])[group_of_slot]
    whole = np.bincount(aligned.slot[finished], minlength=aligned.slots) == in_sight
    whole[0] = False
    sequence = aligned.sequence_of(np.arange(aligned.slots))
    counted = np.array([before.compared_up_to.get(label, 0) for label in aligned.labels])
    fresh = whole & (in_sight > 1) & (sequence > counted[group_of_slot])
    if not fresh.any():
        return totals

    early = _earliness(aligned, duration)
    if any(trace.lasted is not None for trace in aligned.traces):
        least = _least_durations(aligned, early)
        bounded = fresh[aligned.slot] & np.isnan(duration) & (least > 0)
        totals = replace(totals, durations=_observe(totals.durations, kinds, kind[bounded], least[bounded]))
    skew = np.zeros(aligned.slots)
    np.maximum.at(skew, aligned.slot, early)
    kind_of_slot = np.zeros(aligned.slots, np.int32)
    kind_of_slot[aligned.slot] = kind

    reached = counted.copy()
    np.maximum.at(reached, group_of_slot[fresh], sequence[fresh])
    return replace(
        totals,
        skews=_observe(before.skews, kinds, kind_of_slot[fresh], skew[fresh]),
        compared=before.compared + int(fresh.sum()),
        missed=before.missed + sum((reached - counted).tolist()) - int(fresh.sum()),
        compared_up_to={**before.compared_up_to, **dict(zip(aligned.labels, reached.tolist(), strict=True))},
    )


def _least_durations(aligned: Aligned, early: Floats) -> Floats:
    """Without timing, by row. When its end was noticed would mostly measure the noticing, so this is a lower bound:
    it was unfinished until shortly before that, and until the last member had called it."""
    kinds, synchronising = aligned.numbered(attrgetter("synchronising"))
    least: Floats = np.maximum(aligned.column(attrgetter("surely_lasted")), early * np.array(kinds)[synchronising])
    return least


def _newly_timed(
    aligned: Aligned, timed: NDArray[np.bool_], up_to: Mapping[tuple[int, str], int]
) -> tuple[NDArray[np.bool_], Mapping[tuple[int, str], int]]:
    timed &= aligned.slot > 0
    if not timed.any():
        return timed, up_to
    reached = dict(up_to)
    for number, trace, own in zip(aligned.ranks, aligned.traces, np.split(timed, aligned.ends[:-1]), strict=True):
        marks = np.array([up_to.get((number, label), 0) for label in trace.labels], np.int64)
        own &= trace.sequence > marks[trace.group]
        np.maximum.at(marks, trace.group[own], trace.sequence[own])
        reached.update(zip(((number, label) for label in trace.labels), marks.tolist(), strict=True))
    return timed, reached


def _earliness(aligned: Aligned, duration: NDArray[Any]) -> Floats:
    """By row: how much earlier than the last member it arrived."""
    slot, created = aligned.slot, aligned.column(attrgetter("created"))
    latest = np.full(aligned.slots, -np.inf)
    np.maximum.at(latest, slot, created)
    early: Floats = latest[slot] - created
    if not np.isnan(duration).all():  # the last to arrive has the shortest duration, on whatever clock
        shortest = np.full(aligned.slots, np.inf)
        with np.errstate(invalid="ignore"):
            np.minimum.at(shortest, slot, duration.astype(np.float64))
        on_gpu = duration - shortest[slot]
        timed = ~np.isnan(on_gpu)
        early[timed] = on_gpu[timed]
    early[slot == 0] = 0.0
    return early


def _observe(
    before: Mapping[Kind, Histogram], kinds: list[Kind], kind: NDArray[Any], seconds: NDArray[Any]
) -> Mapping[Kind, Histogram]:
    histograms = dict(before)
    buckets = np.searchsorted(BOUNDS, seconds, side="left")
    present, index = np.unique(kind, return_inverse=True)
    counts = np.bincount(index * (len(BOUNDS) + 1) + buckets, minlength=len(present) * (len(BOUNDS) + 1))
    totals = np.bincount(index, seconds, len(present)).tolist()
    for number, row, total in zip(present.tolist(), counts.reshape(-1, len(BOUNDS) + 1).tolist(), totals, strict=True):
        key = kinds[number] if kinds[number] in histograms or len(histograms) < MAX_KINDS else _OTHER
        added = Histogram(BOUNDS, tuple(row), total)
        histograms[key] = histograms[key] + added if key in histograms else added
    return histograms
