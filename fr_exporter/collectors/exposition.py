"""Encodes a snapshot as Prometheus text or OpenMetrics.

prometheus-client encodes everything but the lines of large gauges and counters. It takes 12 µs for one, which is ten
seconds for a job of 16,384 ranks. A test holds these lines equal to its own, byte for byte.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from prometheus_client.core import Metric as Family
from prometheus_client.utils import floatToGoString

from fr_exporter.collectors.metric import Metric, Sample
from fr_exporter.collectors.registry import family, samples
from fr_exporter.model.snapshot import Snapshot

LARGE = 32
_END = b"# EOF\n"


@dataclass(frozen=True)
class _One:
    family: Family

    def collect(self) -> Iterator[Family]:
        yield self.family


def expose(snapshot: Snapshot, encode: Callable[[Any], bytes], large: int = LARGE) -> bytes:
    """`encode` is one of prometheus-client's encoders."""
    parts, ending = [], b""
    escape, number = functools.cache(_escape), functools.cache(floatToGoString)
    for metric, own in samples(snapshot).items():
        direct = len(own) >= large and metric.kind != "histogram" and len(metric.labels) > 1
        text = encode(_One(family(metric, [] if direct else own)))
        ending = _END if text.endswith(_END) else b""
        parts.append(text.removesuffix(_END))
        if direct:
            parts.append("".join(_lines(metric, own, escape, number)).encode())
    return b"".join([*parts, ending])


def _lines(
    metric: Metric, own: list[Sample], escape: Callable[[str], str], number: Callable[[Any], str]
) -> Iterator[str]:
    names = sorted(metric.labels)
    in_order = itemgetter(*map(metric.labels.index, names))
    template = metric.name + "{" + ",".join(f'{name}="%s"' for name in names) + "} %s\n"
    for _, labels, value, extra in own:
        if extra or "" in labels:
            named = sorted((*zip(metric.labels, labels, strict=True), *extra))
            pairs = ",".join(f'{name}="{escape(text)}"' for name, text in named if text)
            yield f"{metric.name}{{{pairs}}} {number(value)}\n"
        else:
            yield template % (*map(escape, in_order(labels)), number(value))


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
