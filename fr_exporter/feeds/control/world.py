"""One world seen through its workers' control planes. It sees less than a probe, and so doubts more."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fr_exporter.feeds.control.worker import Sighting
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Gap, Sight
from fr_exporter.model.world import World
from fr_exporter.recorder.dumps.assemble import assemble


class PolledWorld:
    def __init__(self) -> None:
        self._pure: set[str] = set()  # groups whose entries have shown no send or receive
        self._mixed: set[str] = set()

    def observe(self, sightings: Mapping[int, Sighting], silent: Mapping[int, str], clock_zero: float) -> World:
        """`clock_zero` is the time on the wall at which the monotonic clock read 0."""
        for sighting in sightings.values():
            if sighting.exact and sighting.dump.rank.trace:
                self._pure.update(sighting.dump.rank.trace.labels)
                self._mixed |= sighting.dump.with_p2p
        dumps = [
            replace(s.dump, rank=self._rank(s, clock_zero), complete=s.exact and s.dump.complete)
            for s in sightings.values()
        ]
        world = assemble(dumps, silent)
        set_aside = {number: silent.get(number, why) for number, why in world.set_aside.items()}
        world = replace(world, gap=Gap.OUT_OF_SCOPE, set_aside=set_aside)
        if not all(dump.recorder.records_transfers for dump in dumps):
            return self._allow_for_receives(world)
        return self._allow_for_batches(world) if any(dump.recorder.blind_to_batches_in for dump in dumps) else world

    def _rank(self, sighting: Sighting, clock_zero: float) -> Rank:
        rank, (frames, hidden_wait) = sighting.dump.rank, sighting.whereabouts
        rank = replace(
            rank,
            seen_at=clock_zero + sighting.asked_at,
            sight=Sight.at(clock_zero + sighting.asked_at, watched=True),
            idle_seconds=max(sighting.asked_at - sighting.still_since, 0.0),  # only what was seen, never since
            stack=frames,
            hidden_wait=hidden_wait or (HiddenWait.GRAPH_REPLAY if rank.partial else None),
        )
        if sighting.exact:
            return rank
        # A counter follows sends and receives too, so it is a position only in a group known to have none.
        placed = {g: p for g, p in rank.positions.items() if g in self._pure and g not in self._mixed}
        unplaced = (*rank.unplaced, *(p.enqueued for g, p in rank.positions.items() if g not in placed))
        return replace(rank, positions=placed, unplaced=unplaced, busy=rank.unfinished)

    def _allow_for_receives(self, world: World) -> World:
        """`irecv(...).wait()` leaves neither an entry nor a frame. A rank is clear of it only where the job has not
        been seen to send, and every other rank is seen to wait in a collective."""
        free = [rank for rank in world.ranks.values() if not rank.unfinished]
        alone = len(free) == 1 and len(world.ranks) == world.size
        return world if alone and not self._mixed else _doubt(world, free)

    def _allow_for_batches(self, world: World) -> World:
        """No answer names the release, which may be one that shows a batch as finished at once. A rank is clear of
        that where every other rank is seen to wait, or where all the groups that it has used hold only collectives."""
        free = [rank for rank in world.ranks.values() if not rank.unfinished]
        if len(free) == 1 and len(world.ranks) == world.size:
            return world
        pure = self._pure - self._mixed
        sending = (r for r in free if r.unplaced or any(p.enqueued and g not in pure for g, p in r.positions.items()))
        return _doubt(world, sending)


def _doubt(world: World, ranks: Iterable[Rank]) -> World:
    doubted = {r.rank: replace(r, hidden_wait=r.hidden_wait or HiddenWait.POLLED_TRANSFER) for r in ranks}
    return replace(world, ranks={**world.ranks, **doubted})
