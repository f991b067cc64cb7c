"""The types for what one rank's Flight Recorder holds, stored as columns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    standard: bool = False  # in Python's standard library

    def __str__(self) -> str:
        return f"{self.function} ({self.file.rpartition('/')[2]}:{self.line})"


class Signature(NamedTuple):
    """What must agree between the members of a collective. A field that may differ by rank is empty."""

    op: str
    elements: str
    dtypes: str

    def __str__(self) -> str:
        details = " ".join(filter(None, (self.elements, self.dtypes)))
        return f"{self.op}({details})" if details else self.op


class Call(NamedTuple):
    """The arguments of an entry. A job repeats a few of them, so a trace stores each once."""

    signature: Signature
    inputs: str  # shapes, for people
    outputs: str
    synchronising: bool  # no member can finish it before all have started it
    p2p: bool = False
    peer: int | None = None  # of a send or receive, as a rank in the group

    @property
    def op(self) -> str:
        return self.signature.op


class EntryState(IntEnum):
    SCHEDULED = 0
    STARTED = 1
    FINISHED = 2
    CAPTURED = 3  # in a CUDA graph: never finishes in the recorder, and never counts as unfinished


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    """One row per collective, send or receive, oldest first. Coalesced collectives are one row."""

    labels: tuple[str, ...]
    calls: tuple[Call, ...]
    group: NDArray[np.int16]  # index into `labels`
    call: NDArray[np.int32]  # index into `calls`
    sequence: NDArray[np.int64]  # the group's collective number; 0 for a send or receive
    created: NDArray[np.float64]  # the CPU's enqueue time on the host's wall clock
    duration: NDArray[np.float32]  # GPU seconds, waiting for peers included; NaN without timing
    state: NDArray[np.uint8]
    from_start: bool  # the ring has not wrapped
    gapless: bool  # finished entries are there too
    lasted: NDArray[np.float32] | None = None  # seconds after its call for which it was surely unfinished, or NaN
    sites: tuple[tuple[Frame, ...], ...] = ()  # where calls came from: the script's line, after what it has called
    site: NDArray[np.int16] | None = None  # index into `sites`; None where no entry has frames

    def __len__(self) -> int:
        return len(self.group)

    @property
    def whole(self) -> bool:
        """Whether it holds every call that the rank has made."""
        return self.from_start and self.gapless

    @property
    def surely_lasted(self) -> NDArray[np.float32]:
        return np.full(len(self), np.nan, np.float32) if self.lasted is None else self.lasted

    def rows(self, label: str) -> NDArray[np.intp]:
        """The rows of one group's collectives, by rising sequence number."""
        if label not in self.labels:
            return np.empty(0, np.intp)
        return np.flatnonzero((self.group == self.labels.index(label)) & (self.sequence > 0))

    def row(self, label: str, sequence: int) -> int | None:
        rows = self.rows(label)
        found = rows[self.sequence[rows] == sequence]
        return int(found[0]) if len(found) else None

    def site_of(self, label: str, sequence: int) -> tuple[Frame, ...]:
        row = None if self.site is None else self.row(label, sequence)
        return () if self.site is None or row is None else self.sites[self.site[row]]
