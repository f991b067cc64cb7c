"""Builds a Call from an entry's name, sizes and dtypes."""

import functools
import marshal
import math
import re
import sys
from collections.abc import Sequence

from fr_exporter.model.text import clean
from fr_exporter.model.trace import Call, Signature

CLOSING = "coalesced"  # the entry that ends a batch and alone carries its state

_TRANSFER = re.compile(r"(send|recv)(?: +[0-9]+ *(?:->|<-) *([0-9]{1,9}))?")
_SYNCHRONISING = re.compile(r"all_?reduce|all_?gather|reduce_?scatter|barrier", re.IGNORECASE)
# Members' sizes are compared only for ops known to need equal ones. The list forms of all-gather and reduce-scatter
# may be uneven, and an op that is new to us may be too.
_EVEN = {
    "all_reduce",
    "allreduce_coalesced",
    "broadcast",
    "reduce",
    "_all_gather_base",
    "all_gather_into_tensor_coalesced",
    "_reduce_scatter_base",
    "reduce_scatter_tensor_coalesced",
}
# Off the root, gather and scatter record none.
_ONE_DTYPE = _EVEN | {"all_gather", "reduce_scatter", "all_to_all", "all_to_all_single"}


@functools.lru_cache(maxsize=1 << 14)
def call_from_key(key: bytes) -> Call:
    """Builds a Call from its marshalled fields. The bytes are our own, and the cheapest hashable form of lists."""
    return call_of(*marshal.loads(key))


def call_of(
    name: str, inputs: Sequence[Sequence[int]], outputs: Sequence[Sequence[int]], dtypes: Sequence[str]
) -> Call:
    op = name.rpartition(":")[2]
    if transfer := _TRANSFER.match(op):
        op, peer = transfer[1], int(transfer[2]) if transfer[2] else None
    else:
        op, peer = clean(op, 64) or "collective", None
    # Only inputs: what a rank passes decides the bytes on the wire, and backends record outputs in different forms.
    elements = _abridged([str(_elements(shape)) for shape in inputs]) if op in _EVEN else ""
    kinds = _abridged(list(dict.fromkeys(dtypes))) if op in _ONE_DTYPE else ""
    signature = Signature(sys.intern(op), elements, sys.intern(kinds))
    synchronising = bool(_SYNCHRONISING.search(op))
    return Call(signature, _shapes(inputs), _shapes(outputs), synchronising, bool(transfer), peer)


def _elements(shape: Sequence[int]) -> int:
    if len(shape) > 64 or not all(type(size) is int for size in shape):
        raise TypeError("a tensor's sizes are not a short list of whole numbers")
    return math.prod(shape)


def _shapes(shapes: Sequence[Sequence[int]]) -> str:
    return _abridged([str(shape).replace(" ", "") for shape in shapes])


def _abridged(parts: list[str]) -> str:
    return clean(",".join(parts), 64)
