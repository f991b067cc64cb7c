"""The time of a step, and what slowness costs."""

from collections.abc import Iterator

import numpy as np

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.speed import SPLIT_PARTS, Speed
from fr_exporter.model.text import clean

DURATION = Metric(
    "fr_step_duration_seconds",
    "histogram",
    WORLD,
    "Every step of the world, pauses included. Of its sidecars, only the one that sees rank 0 exports it.",
)
USUAL = Metric("fr_step_usual_seconds", "gauge", WORLD, "What a step of this job took when all was well.")
LOST = Metric("fr_step_lost_seconds_total", "counter", (*WORLD, "cause"), "Time that the job lost to each cause.")
SHARE = Metric(
    "fr_rank_step_share_ratio",
    "gauge",
    (*RANK, "part"),
    'The split of a rank\'s step, for at most the 16 ranks that stand out, and the median as `rank="median"`.',
)
COST = Metric(
    "fr_slowdown_info",
    "gauge",
    (*WORLD, "cause", "rank", "node", "where"),
    "The current costs, each with the share of a step that would be saved without it, for at most 16 of its ranks.",
)
SLOWED = Metric(
    "fr_world_slowdown_ratio",
    "gauge",
    (*WORLD, "cause", "where"),
    "The step's time over the usual, with the largest cost or `unknown`, while steps are lastingly slower than usual.",
)
DELAY = Metric(
    "fr_straggler_delay_seconds_total",
    "counter",
    RANK,
    "Waiting that this rank caused, not what it passed on. Ranks that are late together share the delay.",
)

_MOST_RANKS = 16


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    if (speed := job.speed) is None:
        return
    world = (job.name, job.label)
    if speed.counted_here:
        yield DURATION(world, speed.totals)
    if speed.usual_step_seconds is not None:
        yield USUAL(world, speed.usual_step_seconds)
    yield from (LOST((*world, cause.value), seconds) for cause, seconds in speed.lost_seconds.items())
    yield from (DELAY((*world, str(rank)), seconds) for rank, seconds in speed.delays.items())
    if job.is_running:
        yield from _current(job, speed)


def _current(job: WorldStatus, speed: Speed) -> Iterator[Sample]:
    world = (job.name, job.label)
    for cost in speed.costs:
        for rank in cost.ranks[:_MOST_RANKS] or (None,):
            probe = None if rank is None else job.world.probe_of(rank)
            place = ("" if rank is None else str(rank), (probe.node or probe.host) if probe else "")
            yield COST((*world, cost.cause.value, *place, clean(cost.where, 200)), cost.share)
    if speed.lastingly_slow and speed.usual_step_seconds:
        first = speed.first_cost
        reason = (first.cause.value, clean(first.where, 200)) if first else ("unknown", "")
        yield SLOWED((*world, *reason), speed.step_seconds / speed.usual_step_seconds)
    if split := speed.split:
        rows = {str(rank): split.shares[np.searchsorted(split.ranks, rank)] for rank in split.standing_out}
        for name, shares in (rows | {"median": np.median(split.shares, axis=0)}).items():
            for part, share in zip(SPLIT_PARTS, shares.tolist(), strict=True):
                if split.on_device or part != "host_code":  # without a GPU, it cannot be told from the work
                    yield SHARE((*world, name, part), share)
