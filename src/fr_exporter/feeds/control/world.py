"""One world seen through its workers' control planes. It sees less than a probe, and so doubts more."""

from collections.abc import Mapping
from dataclasses import replace

from fr_exporter.analysis.verdict import judge
from fr_exporter.feeds.control.worker import Sighting
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.sight import Gap, Sight
from fr_exporter.model.verdict import Activity, Doubt, State, Verdict
from fr_exporter.model.world import World
from fr_exporter.recorder.assemble import assemble
from fr_exporter.recorder.groups import GLOO

_UNCONFIRMED = "there is evidence against it, and its worker is being asked again"


class PolledWorld:
    def __init__(self, stall_after: float) -> None:
        self._stall_after = stall_after
        self._pure: set[str] = set()  # groups whose entries have shown no send or receive
        self._mixed: set[str] = set()
        self._named_at: dict[int, float] = {}

    def update(
        self, sightings: Mapping[int, Sighting], silent: Mapping[int, str], now: float, clock: float
    ) -> tuple[World, Verdict]:
        for sighting in sightings.values():
            if sighting.exact and sighting.dump.rank.trace:
                self._pure.update(sighting.dump.rank.trace.labels)
                self._mixed |= sighting.dump.with_p2p
        dumps = [
            replace(s.dump, rank=self._rank(s, now), complete=s.exact and s.dump.complete) for s in sightings.values()
        ]
        world = assemble(dumps, silent)
        world = replace(
            world, gap=Gap.OUT_OF_SCOPE, set_aside={n: silent.get(n, why) for n, why in world.set_aside.items()}
        )
        if any(dump.backend == GLOO for dump in dumps):
            world = self._allow_for_receives(world)
        return world, self._confirmed(judge(world, self._stall_after), sightings, clock)

    def _rank(self, sighting: Sighting, now: float) -> Rank:
        rank, (frames, hidden_wait) = sighting.dump.rank, sighting.whereabouts
        rank = replace(
            rank,
            seen_at=now,
            sight=Sight.at(now, watched=True),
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
        if len(free) == 1 and len(world.ranks) == world.size and not self._mixed:
            return world
        doubted = {
            rank.rank: replace(rank, hidden_wait=rank.hidden_wait or HiddenWait.POLLED_TRANSFER) for rank in free
        }
        return replace(world, ranks={**world.ranks, **doubted})

    def _confirmed(self, verdict: Verdict, sightings: Mapping[int, Sighting], clock: float) -> Verdict:
        """Workers answer at different moments, and a rank may have moved on since its own answer."""
        self._named_at = {culprit.rank: self._named_at.get(culprit.rank, clock) for culprit in verdict.culprits}
        fresh = tuple(number for number, at in self._named_at.items() if sightings[number].asked_at <= at)
        if not fresh:
            return verdict
        culprits = tuple(culprit for culprit in verdict.culprits if culprit.rank not in fresh)
        state = State.DESYNC if culprits or verdict.mismatches else State.STALLED
        # The rules across pods blame an idle rank by themselves.
        activity = {**verdict.activity, **{n: Activity.BLOCKED for n in fresh if verdict.activity[n] is Activity.IDLE}}
        doubts = (*verdict.doubts, Doubt(fresh, _UNCONFIRMED))
        return replace(verdict, state=state, culprits=culprits, doubts=doubts, activity=activity)
