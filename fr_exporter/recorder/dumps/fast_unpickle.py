"""Decodes a long pickled dump quickly, by reusing the layout of entries that repeat.

PyTorch's pickler writes each string once and shares no entry, so the entries of a training loop are the same few runs
of bytes, apart from their counters and times. Those numbers are lifted out with numpy. What is left of an entry is its
shape, and the unpickler reads only the first entry of each shape. Anything unexpected is left to it altogether.
"""

import functools
import itertools
import pickle
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.recorder.dumps.decode import decode
from fr_exporter.recorder.refusal import Refused

Entry = dict[str, Any]

_DURATION = "duration_ms"  # the only one that is not whole
_VARYING = (
    *("record_id", "collective_seq_id", "p2p_seq_id", "op_id", "time_created_ns", _DURATION),
    *("time_discovered_started_ns", "time_discovered_completed_ns"),
)
_FEWEST = 400  # entries, below which numpy's overhead outweighs what is saved
_LONGEST_PLAIN_ENTRY = 512  # bytes, without frames
_FIRST_FRAMES_BYTES = 1 << 15
_WIDTHS = np.zeros(256, np.int64)  # of a number, by its opcode; LONG1 states its own
_WIDTHS[list(pickle.BININT1 + pickle.BININT2 + pickle.BININT + pickle.BINFLOAT)] = 1, 2, 4, 8


class _Lifted(NamedTuple):
    values: NDArray[Any]  # by row
    present: NDArray[np.bool_]  # False where the row's shape holds the value, or has none


class Entries(Sequence[Entry]):
    """Stands for the list of entries, and builds one when it is asked for."""

    def __init__(self, shapes: list[Entry], shape: NDArray[np.intp], lifted: dict[str, _Lifted]) -> None:
        self.shapes = shapes
        self.shape = shape  # of each row
        self._lifted = lifted
        self._built: dict[int, Entry] = {}

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, row: Any) -> Any:
        if row not in self._built:
            own = {key: values.item(row) for key, (values, present) in self._lifted.items() if present[row]}
            self._built[row] = self.shapes[self.shape[row]] | own
        return self._built[row]

    def completed(self, key: str, by_shape: NDArray[Any]) -> NDArray[Any]:
        """One field of every row, given that field of every shape."""
        lifted, spread = self._lifted.get(key), by_shape[self.shape]
        return spread if lifted is None else np.where(lifted.present, lifted.values, spread)


def shapes_of(entries: Sequence[Entry]) -> Sequence[Entry]:
    return entries.shapes if isinstance(entries, Entries) else entries


def by_row(entries: Sequence[Entry], by_shape: NDArray[Any], key: str = "") -> NDArray[Any]:
    """From a column of `shapes_of(entries)`, which is the field `key` where it is one, to that of all the entries."""
    return entries.completed(key, by_shape) if isinstance(entries, Entries) else by_shape


def decode_by_shape(data: bytes, fewest: int = _FEWEST) -> dict[str, Any] | None:
    """What `decode` would give, with Entries for the list. None where that cannot be done."""
    if not data.startswith(b"\x80\x02") or (first := data.find(_text("record_id"))) < 0:
        return None
    # A large job's lists of members come first, and are most of a short dump. So the searches begin after them.
    references = {key: reference for key in _VARYING if (reference := _reference(data, key, first))}
    opening = _reference(data, "frames", max(first - _FIRST_FRAMES_BYTES, 0)) or references.get("record_id")
    if not opening or len({own[0] for own in references.values()}) != 1:
        return None
    boundary = pickle.EMPTY_DICT + pickle.MARK + opening
    if len(data) - first < _LONGEST_PLAIN_ENTRY * fewest and data.count(boundary, first) + 1 < fewest:
        return None
    blanked = bytearray(data[first:] + bytes(16))  # so that eight bytes can be read anywhere
    numbers = _lift(blanked, references)
    pieces = bytes(blanked[:-16]).split(boundary)
    if len(pieces) < fewest:
        return None
    index: dict[bytes, int] = defaultdict(itertools.count().__next__)
    shape = np.fromiter(map(index.__getitem__, pieces), np.intp, len(pieces))
    ends = np.cumsum(np.fromiter(map(len, pieces), np.intp, len(pieces)) + len(boundary))
    examples = np.unique(shape, return_index=True)[1]
    spans = zip(examples.tolist(), (ends[examples] + first - len(boundary)).tolist(), strict=True)
    try:
        raw = decode(data[:first] + boundary.join([data[end - len(pieces[row]) : end] for row, end in spans]))
    except (Refused, MemoryError):
        return None
    shapes = raw.get("entries") if isinstance(raw, dict) else None
    if not isinstance(shapes, list) or len(shapes) != len(examples) or {*map(type, shapes)} != {dict}:
        return None
    lifted = {}
    for key, (places, values) in numbers.items():
        rows = np.searchsorted(ends, places)
        lifted[key] = own = _Lifted(np.zeros(len(shape), values.dtype), np.zeros(len(shape), np.bool_))
        own.values[rows], own.present[rows] = values, True
        # The bytes of a size can look like a key and its number. The unpickler has the last word on each shape.
        checked = zip(shapes, own.values[examples].tolist(), own.present[examples].tolist(), strict=True)
        if own.present.sum() != len(rows) or any(present and entry.get(key) != v for entry, v, present in checked):
            return None
    return {**raw, "entries": Entries(shapes, shape, lifted)}


def _text(key: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(key)) + key.encode()


def _reference(data: bytes, key: str, start: int) -> bytes | None:
    """The bytes by which the pickle repeats a key, once it has spelt it out."""
    end = data.find(text := _text(key), start) + len(text)
    stored = data[end : end + 5]
    if end < len(text) or len(stored) < 5:
        return None
    return {pickle.BINPUT: pickle.BINGET + stored[1:2], pickle.LONG_BINPUT: pickle.LONG_BINGET + stored[1:]}.get(
        stored[:1]
    )


def _lift(buffer: bytearray, references: dict[str, bytes]) -> dict[str, tuple[NDArray[np.intp], NDArray[Any]]]:
    """Finds each number that follows one of the keys, and zeroes it in `buffer`. By key: where they were, and what."""
    octets = np.frombuffer(buffer, np.uint8)
    words = np.ndarray((len(buffer) - 7,), "<u8", buffer, strides=(1,))  # the eight bytes from each offset
    opcode, length = next((own[0], len(own)) for own in references.values())
    is_key = functools.reduce(np.logical_or, (octets[1:-15] == own[1] for own in references.values()))
    places = np.flatnonzero(is_key & (octets[:-16] == opcode))
    kind = octets[1:][places]
    code = octets[places + length]
    is_long = code == pickle.LONG1[0]
    start = places + length + 1 + is_long
    width = np.where(is_long, octets[start - 1], _WIDTHS[code])
    is_number = (width > 0) & (width <= 8)
    end = np.where(is_number, start + width, 0)
    is_number[1:] &= places[1:] >= np.maximum.accumulate(end)[:-1]  # or else it is a part of the number before it

    numbers = {}
    for key, reference in references.items():
        own = np.flatnonzero(is_number & (kind == reference[1]) & ((code == pickle.BINFLOAT[0]) == (key == _DURATION)))
        if length > 2:
            own = own[words[places[own] + 1].astype(np.uint32) == int.from_bytes(reference[1:], "little")]
        at, spare = start[own], (64 - 8 * width[own]).astype(np.uint64)
        word = words[at]
        unsigned = (high := word << spare) >> spare
        words[at] = word ^ unsigned
        if key == _DURATION:
            numbers[key] = at, word.view(">f8").astype(np.float64)
        else:
            signed = high.view(np.int64) >> spare.view(np.int64)
            numbers[key] = at, np.where(is_long[own] | (width[own] == 4), signed, unsigned.view(np.int64))
    return numbers
