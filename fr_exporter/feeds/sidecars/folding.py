"""Chooses the sidecars whose detail the hub fetches when a large world stands still. The other ranks are folded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from fr_exporter.feeds.sidecars.sidecar_state import SidecarState, WorldShard
from fr_exporter.model.rank import Members

MOST_SIDECARS = 256  # of a world whose detail is always fetched whole


class Folding:
    """In a hang nearly all ranks only wait. So the hub first looks at those that stand still without waiting, and at
    members of their groups, where the chain of waits begins. It fetches the rest only if the verdict asks for it."""

    def __init__(self) -> None:
        self._chosen: set[SidecarState] | None = set()  # None for all
        self._followed: set[SidecarState] = set()  # their ranks' groups have been chosen from

    def follow(self, shards: Sequence[WorldShard], odd: Sequence[WorldShard], *, all_still: bool) -> None:
        """`odd` are those of `shards` that have a rank which has failed, or stands still and does not just wait."""
        no_lead = len(odd) > MOST_SIDECARS // 2 or (all_still and not odd and not self._chosen)
        if self._chosen is None or len(shards) <= MOST_SIDECARS or no_lead:
            self.unfold()
            return
        self._chosen |= {shard.sidecar for shard in odd}
        if new := [shard for shard in odd if shard.detail and shard.sidecar not in self._followed]:
            self._followed |= {shard.sidecar for shard in new}
            home = {pulse.rank: shard.sidecar for shard in shards for pulse in shard.part.pulses}
            most = len(self._chosen) + MOST_SIDECARS // 2
            for sidecar in filter(None, map(home.get, _peers(new))):
                if len(self._chosen) < most:
                    self._chosen.add(sidecar)

    def unfold(self) -> None:
        self._chosen = None

    def folds(self, shard: WorldShard) -> bool:
        return self._chosen is not None and shard.sidecar not in self._chosen


def _peers(shards: Iterable[WorldShard]) -> Iterator[int]:
    """A member of each of the odd ranks' groups in turn, so that small groups are taken whole."""
    odd = (rank for shard in shards for rank in (shard.detail or {}).values() if rank.rank not in shard.waiting)
    groups = dict.fromkeys(group.members for rank in odd for group in rank.groups if group.members)
    turns = zip_longest(*map(_spread, groups))
    return (number for number in chain.from_iterable(turns) if number is not None)


def _spread(members: Members) -> list[int]:
    """Some members, in an order that covers the whole group early."""
    some = members[:: max(len(members) // MOST_SIDECARS, 1)]
    return [some[index] for index in sorted(range(len(some)), key=lambda index: f"{index:016b}"[::-1])]
