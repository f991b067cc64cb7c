"""One world seen through its workers' control planes. It sees less than a probe, and says so in its ranks' gaps."""

from collections.abc import Mapping
from dataclasses import replace

from fr_exporter.backends import Backend
from fr_exporter.feeds.control.worker import PollResult
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.world import World
from fr_exporter.recorder.dumps.assemble import assemble


class PolledWorld:
    def __init__(self) -> None:
        self._pure: set[str] = set()  # groups whose entries have shown no send or receive
        self._mixed: set[str] = set()

    def observe(self, sightings: Mapping[int, PollResult], silent: Mapping[int, str], clock_zero: float) -> World:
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
        backends = {dump.recorder for dump in dumps}
        ranks = {n: replace(r, gaps=r.gaps | self._transfer_gaps(r, backends)) for n, r in world.ranks.items()}
        return replace(world, ranks=ranks, coverage=Coverage.OUT_OF_SCOPE, set_aside=set_aside)

    def _rank(self, sighting: PollResult, clock_zero: float) -> Rank:
        rank, (frames, hidden_wait, gaps) = sighting.dump.rank, sighting.whereabouts
        rank = replace(
            rank,
            seen_at=clock_zero + sighting.asked_at,
            sight=Sight.at(clock_zero + sighting.asked_at, watched=True),
            idle_seconds=max(sighting.asked_at - sighting.still_since, 0.0),  # only what was seen, never since
            stack=frames,
            hidden_wait=hidden_wait,
            # Until it is known, the group may be a mixed one, of which polling sees only the device's half.
            gaps=rank.gaps | gaps | ({Gap.SHARED_NUMBERS} if sighting.mixed is not False else set()),
        )
        if sighting.exact:
            return rank
        # A counter follows sends and receives too, so it is a position only in a group known to have none.
        placed = {g: p for g, p in rank.positions.items() if g in self._pure and g not in self._mixed}
        unplaced = (*rank.unplaced, *(p.enqueued for g, p in rank.positions.items() if g not in placed))
        return replace(rank, positions=placed, unplaced=unplaced, busy=rank.unfinished)

    def _transfer_gaps(self, rank: Rank, backends: set[Backend]) -> set[Gap]:
        """On gloo, `irecv(...).wait()` leaves neither an entry nor a frame. On nccl2, no answer names the release,
        which may be one that shows a batch as finished at once."""
        if rank.unfinished:
            return set()
        if not all(backend.records_transfers for backend in backends):
            return {Gap.POLLED_TRANSFER, Gap.UNRECORDED_TRANSFER} if self._mixed else {Gap.POLLED_TRANSFER}
        pure = self._pure - self._mixed
        sends = rank.unplaced or any(p.enqueued and label not in pure for label, p in rank.positions.items())
        return {Gap.POLLED_TRANSFER} if sends and any(backend.blind_to_batches_in for backend in backends) else set()
