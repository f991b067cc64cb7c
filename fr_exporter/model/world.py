"""The ranks and groups of one process-group world, as one source sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fr_exporter.model.log_facts import LogFacts
from fr_exporter.model.rank import Group, Probe, Rank
from fr_exporter.model.sight import Coverage


@dataclass(frozen=True, slots=True, eq=False)
class World:
    """The ranks in sight of one `init_process_group`. Ranks are only ever compared within a world."""

    size: int
    ranks: Mapping[int, Rank]  # by rising rank
    groups: Mapping[str, Group]
    coverage: Coverage = Coverage.MISSING
    set_aside: Mapping[int, str] = field(default_factory=dict)  # ranks out of sight for a reason of their own
    last_known: Mapping[int, Probe] = field(default_factory=dict)  # where ranks ran that have gone out of sight
    sized: bool = True  # False where nothing states the size, so that `size` is only the least it can be
    unanswering: frozenset[int] = frozenset()  # ranks out of sight whose host did not even refuse a connection
    awaited_actors: tuple[str, ...] = ()  # that a weight sync of its job has not heard from
    notes: tuple[str, ...] = ()  # sentences on how it was put together, and what else its files say
    log: LogFacts | None = None
    sidecars: Mapping[int, str] = field(default_factory=dict)  # in a hub, while ranks stand still: each one's address

    @property
    def is_fragment(self) -> bool:
        """Whether this exporter is meant to see only some of its ranks."""
        return self.coverage is Coverage.OUT_OF_SCOPE and len(self.ranks) < self.size

    @property
    def watched(self) -> bool:
        """Its ranks are looked at again and again, unlike those of dumps and logs."""
        return any(rank.sight.watched for rank in self.ranks.values())

    @property
    def ended_at(self) -> float | None:
        """When the last rank in sight ended, if all have."""
        if not all(rank.end for rank in self.ranks.values()):
            return None
        return max((rank.end.latest for rank in self.ranks.values() if rank.end), default=None)

    def probe_of(self, number: int) -> Probe | None:
        return (self.ranks[number].probe if number in self.ranks else None) or self.last_known.get(number)

    def members_in_sight(self, label: str) -> list[Rank]:
        members = self.groups[label].members or ()
        if isinstance(members, range) and len(members) > len(self.ranks):
            return [rank for number, rank in self.ranks.items() if number in members]
        return [self.ranks[number] for number in members if number in self.ranks]
