"""What one file says of one rank."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fr_exporter.backends import Backend
from fr_exporter.model.rank import Rank
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.dumps.document import UNNAMED
from fr_exporter.stats.layout import TIMING_FOLDER

MAX_FRAMES = 48
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/(?!site-packages|dist-packages)|^<frozen ")


class Origin(NamedTuple):
    """Of a snapshot that the probe took."""

    job: str
    world: str
    attempt: str
    progress: int  # the probe's count of changes when it was taken
    taken_at: float


@dataclass(frozen=True, slots=True, eq=False)
class Dump:
    """A rank as one file shows it, with what its world's other files may yet correct."""

    rank: Rank
    size: int = 0  # of the world, where stated
    replica: int = 0
    recorder: Backend = UNNAMED  # where no entry says, labels carry a guess
    recording: bool = True
    links: Mapping[tuple[str, int], str] = field(default_factory=dict)  # backend and pg_id: group name
    counted: frozenset[str] = frozenset()  # groups placed by their counters alone
    with_p2p: frozenset[str] = frozenset()  # groups whose counters count more than their collectives
    complete: bool = False  # a group that has no position has never been called
    origin: Origin | None = None


def read_frames(frames: Sequence[Mapping[str, Any]]) -> tuple[Frame, ...]:
    return tuple(
        frame(str(own.get("name", "?")), str(own.get("filename", "?")), int(own.get("line", 0)), own.get("standard"))
        for own in frames[:MAX_FRAMES]
        if TIMING_FOLDER not in str(own.get("filename"))
    )


def frame(function: str, file: str, line: int, standard: object = None) -> Frame:
    """A probe says which frames are in the standard library. Otherwise the path must tell."""
    standard = _STANDARD_LIBRARY.search(file) if standard is None else standard
    return Frame(clean(function), clean(file, 256), line, bool(standard))
