"""The rows and cells of a timeline, which shows ranks' calls side by side."""

from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Call
from fr_exporter.report.roles import Role

MAX_LANES = 10
BEFORE, AFTER = 3, 2  # steps around the parting


class LaneCell(NamedTuple):
    state: str  # finished, unfinished, called (and perhaps finished), different, missing, unknown, or empty for no step
    call: Call | None = None  # where the ring still holds it
    place: str = ""  # its group and number, or its peer, where the heading does not say


@dataclass(frozen=True)
class Lane:
    role: Role
    ranks: tuple[int, ...]
    steps: tuple[LaneCell, ...]
    doing: str


@dataclass(frozen=True)
class Timeline:
    title: str
    headings: tuple[str, ...]
    parting: int | None  # an index of headings
    lanes: tuple[Lane, ...]
    left_out: int = 0  # members in sight that have no lane


def call_of(rank: Rank, label: str, sequence: int) -> Call | None:
    row = rank.trace.row(label, sequence) if rank.trace else None
    return rank.trace.calls[rank.trace.call[row]] if rank.trace and row is not None else None
