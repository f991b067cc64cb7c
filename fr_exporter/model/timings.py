"""The types for a world's collective durations, arrival skew and straggler time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fr_exporter.model.histogram import Histogram

Kind = tuple[str, str]  # op, group description


@dataclass(frozen=True, slots=True)
class Timings:
    """A world's totals so far, and how far they have counted, so that an entry seen twice counts once."""

    durations: Mapping[Kind, Histogram] = field(default_factory=dict)
    skews: Mapping[Kind, Histogram] = field(default_factory=dict)
    compared: int = 0  # collectives whose members were compared
    missed: int = 0  # collectives that left a ring before they could be
    compared_up_to: Mapping[str, int] = field(default_factory=dict)  # by group
    timed_up_to: Mapping[tuple[int, str], int] = field(default_factory=dict)  # by rank and group
