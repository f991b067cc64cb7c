"""How long a pipeline's step takes, from the time that each of its stages is busy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fr_exporter.analysis.speed.table import Floats

_HALVINGS = 12
_JITTER_A_SPREAD = 1.25  # a stage's turn holds parts of two microbatches, and its neighbour's holds a third


class Stages(NamedTuple):
    work: Floats  # of each stage's slowest rank
    transfers: Floats  # that end each stage's step
    stalls: Floats  # what waits for the host add to each stage
    host: float  # the most that waits for the host can add
    spread: float  # the standard deviation of the work among a stage's replicas


class Pipeline(NamedTuple):
    """A step lasts for the slowest stage's work, and for one microbatch of each stage before it. What else it includes
    depends on the schedule, and is fitted to the time that the step really took."""

    bubble: float  # the share of an earlier stage's work that counts
    host: float = 0.0  # from 0 for the least that the host's waits can cost, to 1 for the most
    jitter: float = 0.0  # times the spread: unequal microbatches make neighbours wait for each other in turn
    drain: float = 0.0  # how far a later stage counts as an earlier one does: 1 in GPipe, and less in 1F1B

    def seconds(self, stages: Stages) -> float:
        """Waits for the host cost least between two steps, and most if nothing hides them."""
        least = self._cycle(stages, stages.transfers + stages.stalls)
        return least + self.host * max(self._cycle(stages, stages.transfers) + stages.host - least, 0.0)

    def _cycle(self, stages: Stages, between: Floats) -> float:
        """A later stage ends its step early and begins the next one late, so the bubble hides some of `between`."""
        firsts = {0, int(between.argmax())}
        return max(self._passes(stages.work[n:], stages.spread) + float(between[n]) for n in firsts)

    def _passes(self, work: Floats, spread: float) -> float:
        up_to = np.cumsum(work)
        paths = work + self.bubble * (up_to - work + self.drain * (up_to[-1] - up_to))
        second, longest = np.sort(np.append(paths, 0.0))[-2:].tolist()
        return float(longest + _mean_excess(longest - second, self.jitter * spread))


def fitted(stages: Stages, microbatches: int, seconds: float) -> Pipeline:
    """Each term in turn takes as much of what is left of the step as it can."""
    count = max(microbatches, 1)
    limits = {"bubble": 1 / count, "host": 1.0, "jitter": _JITTER_A_SPREAD * math.sqrt(count), "drain": 1.0}
    pipeline = Pipeline(0.0)
    seconds = max(seconds, pipeline.seconds(stages))  # or noise would rule out a hidden bubble
    for term, limit in limits.items():

        def fits(value: float, known: Pipeline = pipeline, term: str = term) -> bool:
            return known._replace(**{term: value}).seconds(stages) <= seconds

        pipeline = pipeline._replace(**{term: (value := _largest(fits, limit))})
        if value < limit:
            break
    return pipeline


def _largest(fits: Callable[[float], bool], limit: float) -> float:
    if fits(limit):
        return limit
    low, high = 0.0, limit
    for _ in range(_HALVINGS):
        low, high = ((low + high) / 2, high) if fits((low + high) / 2) else (low, (low + high) / 2)
    return low


def _mean_excess(lead: float, deviation: float) -> float:
    """By how much the larger of two normal variables exceeds the one that leads in the mean."""
    if deviation <= 0:
        return 0.0
    z = lead / deviation
    return deviation * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)
