"""What one dump file says of one rank, before it is compared with the other files of its world."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fr_exporter.backends import UNNAMED, Backend
from fr_exporter.model.rank import Rank


class Origin(NamedTuple):
    """The job and the moment that a probe's snapshot came from."""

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


class DumpSet(NamedTuple):
    """All that a world was assembled from, for a hub to assemble it again with other pods' dumps."""

    dumps: tuple[Dump, ...]
    unreadable: Mapping[int, str]  # by rank: why its file was refused
    given_size: int = 0
