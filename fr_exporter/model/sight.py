"""The types for when a rank was last observed, and for which ranks a source is meant to cover."""

from enum import Enum
from typing import NamedTuple


class Sight(NamedTuple):
    """The interval, on this exporter's clock, in which a rank was looked at."""

    earliest: float
    latest: float
    watched: bool = False  # it is looked at again and again, whereas a dump shows one moment that has passed

    @classmethod
    def at(cls, moment: float, *, watched: bool = False) -> "Sight":
        return cls(moment, moment, watched)

    @property
    def error(self) -> float:
        """How far off any of the rank's times can be on this exporter's clock."""
        return (self.latest - self.earliest) / 2


class Coverage(Enum):
    """What a source is meant to cover, which says what it means that a rank of the world is not in it."""

    MISSING = "missing"  # there should be a dump of every rank
    OUT_OF_SCOPE = "out_of_scope"  # the exporter is meant to see only its own pod
    UNREACHABLE = "unreachable"  # the exporter is meant to see the whole job
    UNLOGGED = "unlogged"  # the log has no line of theirs, which is normal for a rank that did not time out
