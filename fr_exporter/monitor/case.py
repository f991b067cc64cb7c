"""One world over time. This is the only caller of `judge`, and the only place that holds a verdict."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

from fr_exporter.analysis.meetings import with_meetings
from fr_exporter.analysis.timings import accumulate
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import NEARLY_TIMED_OUT, Rank
from fr_exporter.model.sight import Gap
from fr_exporter.model.snapshot import Job
from fr_exporter.model.timings import Timings
from fr_exporter.model.verdict import Activity, State, Verdict
from fr_exporter.model.world import World
from fr_exporter.monitor.endings import before_the_fall, first_fall, with_ends_settled

log = logging.getLogger(__name__)

_AFTERMATH_SECONDS = 5.0
_STUCK = (Activity.IDLE, Activity.SILENT)


class Ruling(NamedTuple):
    """A verdict speaks of groups, ranks and calls, so it is never parted from the world that it was given on."""

    world: World
    verdict: Verdict


class Case:
    def __init__(self, stall_after: float) -> None:
        self._stall_after = stall_after
        self._last: tuple[Observation, Job] | None = None
        self._timings = Timings()
        self._hang: Ruling | None = None
        self._hung_at = 0.0  # when its culprits were last seen stuck, with no rank fallen
        self._eased_at: float | None = None  # when they were first seen not to be
        self._alike: tuple[Ruling, float] | None = None  # a standstill with no suspect, and when it was last seen
        self.fault = ""  # of the exporter's own, in the last update

    def update(self, seen: Observation) -> Job:
        """Never raises: a world that cannot be judged has no data."""
        before, job = self._last or (None, None)
        if job and seen is before:
            return job
        try:
            if before and _began_again(before, seen):
                self._hang = None
                self._timings = replace(self._timings, compared_up_to={}, timed_up_to={}, arrived_up_to={})
            unchanged = job and before and seen.world is before.world and not self.fault
            ruling = Ruling(job.world, job.verdict) if job and unchanged else self._rule(seen.world)
            if seen.samples != (before.samples if before else 0):
                self._timings = accumulate(seen.sampled or seen.world, self._timings)
            self.fault = ""
        except Exception as error:
            if repr(error) != self.fault:
                log.exception("cannot judge", extra={"fields": {"training_job": seen.name, "world": seen.label}})
            self.fault = repr(error)
            ruling = blind(seen.world, "the exporter failed to judge it, and its log says why")
        job = Job(
            seen.name,
            seen.label,
            seen.source,
            *ruling,
            self._timings,
            seen.attempt,
            seen.started_at,
            seen.folder,
            seen.namespace,
        )
        self._last = seen, job
        return job

    def _rule(self, world: World) -> Ruling:
        if world.gap is Gap.UNREACHABLE and not world.ranks:
            return blind(world, next(iter(world.set_aside.values()), "no sidecar reports it"))
        world, fell_at = with_meetings(world), first_fall(world)
        world = world if fell_at is None else with_ends_settled(world, fell_at)
        ruling = Ruling(world, judge(world, self._stall_after))
        if not any(rank.sight.watched for rank in world.ranks.values()):
            return ruling
        now = max(rank.sight.latest for rank in world.ranks.values())
        if fell_at is not None:
            return self._after_a_fall(ruling, fell_at, now)
        return self._as_a_standstill_ends(self._while_all_stand(ruling, now), now)

    def _as_a_standstill_ends(self, ruling: Ruling, now: float) -> Ruling:
        """Ranks leave it one by one, and the first to do so is no suspect unless the others stay."""
        verdict = ruling.verdict
        if verdict.standstill and verdict.suspects and self._alike:
            alike, seen_at = self._alike
            stood = alike.verdict.standstill.ranks if alike.verdict.standstill else ()
            if now - seen_at < self._stall_after and set(verdict.suspects).issubset(stood):
                return _held(alike, ruling)
        self._alike = (ruling, now) if verdict.standstill and not verdict.suspects else None
        return ruling

    def _while_all_stand(self, ruling: Ruling, now: float) -> Ruling:
        """Peers can catch their timeouts and wait no longer. The hang is not over while its culprit is still stuck."""
        hang = self._hang
        if ruling.verdict.culprits:
            self._hang, self._hung_at, self._eased_at = ruling, now, None
        elif hang and now - self._hung_at < self._stall_after and _still_stuck(hang.verdict, ruling):
            self._hung_at = now
            return _held(hang, ruling)
        elif hang:
            self._eased_at = self._eased_at or now
            # A wait that times out looks like one step of progress, so after one it takes a later step too.
            after = self._eased_at + 1.0 if _may_have_timed_out(hang, self._eased_at - self._hung_at) else -math.inf
            self._hang = None if _resumed(hang.verdict, ruling, after) else hang
        return ruling

    def _after_a_fall(self, ruling: Ruling, fell_at: float, now: float) -> Ruling:
        """A hang ends in a timeout or a kill, and the order in which ranks then fall says nothing of its cause."""
        if any(_runs(rank, now - fell_at - _AFTERMATH_SECONDS) for rank in ruling.world.ranks.values()):
            self._hang = None
            return ruling
        if self._hang and self._eased_at and _moved(self._hang.verdict, ruling.world, self._hung_at, fell_at):
            self._hang = None  # the news of that came together with the fall
        if self._hang is None or fell_at - self._hung_at > _AFTERMATH_SECONDS:
            self._hang, self._hung_at = self._hang_before(ruling.world, fell_at), fell_at
        if self._hang is None:
            return ruling
        activity = {n: Activity.FAILED if a is Activity.DEAD else a for n, a in ruling.verdict.activity.items()}
        return _held(self._hang, ruling._replace(verdict=replace(ruling.verdict, activity=activity)))

    def _hang_before(self, world: World, fell_at: float) -> Ruling | None:
        """For an exporter that was not there to see it."""
        world = before_the_fall(world)
        verdict = judge(world, self._stall_after)
        lasted = any(wait.since + self._stall_after <= fell_at for wait in verdict.waits)
        stuck_by_then = all(
            (rank := world.ranks[c.rank]).seen_at - rank.idle_seconds + self._stall_after <= fell_at
            for c in verdict.culprits
        )
        return Ruling(world, verdict) if verdict.culprits and lasted and stuck_by_then else None


def blind(world: World, why: str) -> Ruling:
    """With no ranks, since what they last said is no longer known to be true."""
    return Ruling(World(world.size, {}, {}, world.gap), Verdict(State.NO_DATA, blind=why))


def _held(hang: Ruling, current: Ruling) -> Ruling:
    """The hang's calls and stacks stay as they were. Whether each process lives, and since when it stands, is news."""
    ranks, activity = dict(hang.world.ranks), dict(hang.verdict.activity)
    for number in ranks.keys() & current.world.ranks.keys():
        now = current.world.ranks[number]
        news = replace(ranks[number], seen_at=now.seen_at, idle_seconds=now.idle_seconds, sight=now.sight)
        ranks[number], activity[number] = replace(news, probe=now.probe), current.verdict.activity[number]
    return Ruling(replace(hang.world, ranks=ranks), replace(hang.verdict, activity=activity))


def _still_stuck(hang: Verdict, current: Ruling) -> bool:
    return all(
        hang.activity[c.rank] in _STUCK and current.verdict.activity.get(c.rank) in _STUCK for c in hang.culprits
    )


def _may_have_timed_out(hang: Ruling, seconds_later: float) -> bool:
    waiters = (rank for rank in hang.world.ranks.values() if rank.unfinished)
    return any(rank.idle_seconds + seconds_later >= NEARLY_TIMED_OUT * (rank.timeout or 0.0) for rank in waiters)


def _resumed(hang: Verdict, current: Ruling, after: float) -> bool:
    for culprit in hang.culprits:
        rank, runs = (
            current.world.ranks.get(culprit.rank),
            current.verdict.activity.get(culprit.rank) is Activity.RUNNING,
        )
        if rank and runs and (hang.activity[culprit.rank] in _STUCK or rank.seen_at - rank.idle_seconds > after):
            return True
    return False


def _moved(hang: Verdict, world: World, after: float, before: float) -> bool:
    stuck = (world.ranks.get(c.rank) for c in hang.culprits if hang.activity[c.rank] in _STUCK)
    return any(rank and after < rank.seen_at - rank.idle_seconds < before for rank in stuck)


def _runs(rank: Rank, within: float) -> bool:
    heard = rank.probe is not None and rank.probe.silent_seconds < 1.0
    return heard and rank.end is None and rank.idle_seconds < min(within, 1.0)


def _began_again(before: Observation, seen: Observation) -> bool:
    """A new run under the same label counts from its own beginning, on top of the old totals."""
    if seen.started_at and before.started_at:
        return seen.started_at > before.started_at
    return any(
        label in rank.positions and rank.positions[label].enqueued < position.enqueued
        for number, rank in seen.world.ranks.items()
        if (earlier := before.world.ranks.get(number)) and earlier is not rank
        for label, position in earlier.positions.items()
    )
