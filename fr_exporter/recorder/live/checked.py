"""Checks what a stats file holds against msgspec types. Any language can write one, so nothing is taken on trust."""

import struct
from typing import Annotated, Any, TypeVar

import msgspec

from fr_exporter.stats.records import BOUNDS

T = TypeVar("T")

# What reading a document of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError, struct.error)

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=2.0**63)]  # far from where sums would overflow
Name = Annotated[str, msgspec.Meta(min_length=1)]
Buckets = Annotated[tuple[Count, ...], msgspec.Meta(min_length=len(BOUNDS) + 1, max_length=len(BOUNDS) + 1)]


def checked(value: Any, kind: type[T]) -> T:
    """Raises ValueError, which names the field. A key of `value` that is null counts as absent, and 3.0 as a count.

    `value` comes from `json.loads` or a pickle. msgspec's own JSON decoder would refuse the lone surrogates that Python
    puts in the name of a file that is not UTF-8."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item is not None}
    return msgspec.convert(value, kind, strict=False)
