"""Encodes and decodes the step timings in /api/v1/view.

A hub asks for them with `steps=WORLD.SOURCE.LAST`, and decodes them apart from the rest, so that a fault in them costs
no verdict. The structs of `model/steps.py` are their schema.
"""

import logging
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from fr_exporter.model.steps import Column, Part, StepReport, merge_reports
from fr_exporter.model.text import clean

log = logging.getLogger(__name__)

_CURSOR = re.compile(r"(?:^|&)steps=([0-9]{1,10})\.([0-9]{1,10})\.([0-9]{1,16})")
_FLOAT_BYTES = 4
_decode = msgspec.msgpack.Decoder(StepReport).decode


class Cursor(NamedTuple):
    world: int
    source: int = 0  # the checksum of its name
    last: int = 0  # the last step that the hub has

    def __str__(self) -> str:
        return f"steps={'.'.join(map(str, self))}"


def source_id(source: str) -> int:
    return zlib.crc32(source.encode(errors="replace"))


def cursors(query: str) -> dict[int, Cursor]:
    return {int(found[0]): Cursor(*map(int, found)) for found in _CURSOR.findall(query)}


def encode_steps(reports: Sequence[StepReport], cursor: Cursor) -> bytes:
    """Empty where there are none."""
    source = next((report.source for report in reports if source_id(report.source) == cursor.source), "")
    try:
        report = merge_reports(reports, source, cursor.last)
    except Exception:
        log.exception("cannot merge the ranks' steps")
        return b""
    return msgspec.msgpack.encode(report) if report else b""


def decode_steps(raw: msgspec.Raw | bytes) -> StepReport:
    """Raises ValueError."""
    report = _decode(raw)
    if len(report.log) % (len(Column) * _FLOAT_BYTES) or len(report.totals.counts) != len(report.totals.bounds) + 1:
        raise ValueError("the log of steps or their histogram is cut short")
    for trace in report.traces:
        if not trace.segments or len(trace.segments) % ((len(Part) + len(trace.groups)) * _FLOAT_BYTES):
            raise ValueError(f"the trace of step {trace.step} is cut short")
    return msgspec.structs.replace(report, source=clean(report.source, 32))
