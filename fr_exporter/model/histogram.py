"""Counts of durations, by bucket."""

from bisect import bisect_left
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Histogram:
    bounds: tuple[float, ...]  # upper bounds, without +Inf
    counts: tuple[int, ...]  # per bucket, not cumulative; one more than `bounds`
    total: float

    def __add__(self, other: "Histogram") -> "Histogram":
        if self.bounds != other.bounds:
            finer = max(self.bounds, other.bounds, key=len)
            if not set(finer).issuperset(self.bounds + other.bounds):
                raise ValueError("histograms with unrelated buckets cannot be added")
            return self.with_bounds(finer) + other.with_bounds(finer)
        counts = tuple(a + b for a, b in zip(self.counts, other.counts, strict=True))
        return Histogram(self.bounds, counts, self.total + other.total)

    def with_bounds(self, bounds: tuple[float, ...]) -> "Histogram":
        """Each bucket's count goes to the new bucket that holds its upper bound, so shared bounds stay exact."""
        counts = [0] * len(bounds) + [self.counts[-1]]
        for bound, count in zip(self.bounds, self.counts, strict=False):
            counts[bisect_left(bounds, bound)] += count
        return Histogram(bounds, tuple(counts), self.total)
