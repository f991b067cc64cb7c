"""Declares a metric once, for both the exposition and the reference page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fr_exporter.model.histogram import Histogram

JOB = ("training_job",)
WORLD = (*JOB, "world")
RANK = (*WORLD, "rank")


class _Unknown(str):
    """An empty label value that is written out, so that Prometheus does not fill in the scrape target's own."""

    def __bool__(self) -> bool:
        return True


UNKNOWN = _Unknown()


@dataclass(frozen=True, eq=False)
class Metric:
    name: str  # as scraped, `_total` included
    kind: Literal["gauge", "counter", "histogram"]
    labels: tuple[str, ...]
    help: str

    def __call__(self, labels: tuple[str, ...], value: float | Histogram) -> "Sample":
        return Sample(self, labels, value)


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[str, ...]  # an empty value leaves its label out, unless it is UNKNOWN
    value: float | Histogram
    extra: tuple[tuple[str, str], ...] = ()  # labels beyond the declared ones


def relayed(samples: Iterable[Sample], namespace: str) -> Iterator[Sample]:
    """Adds a hub's labels: the job's namespace, and `scope`, by which the rules tell a hub's series from a
    sidecar's."""
    extra = (("namespace", namespace), ("scope", "job"))
    return (sample._replace(extra=extra) for sample in samples)
