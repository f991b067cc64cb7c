"""Keeps a world's speed between observations, and logs each change in it."""

import logging

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.tracker import SpeedState, update
from fr_exporter.model.observation import Observation
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.speed import Speed, Unexplained
from fr_exporter.report import speed as words

log = logging.getLogger(__name__)

_QUIET_SECONDS = 10.0  # between two lines about one world


class SpeedTracker:
    def __init__(self, policy: SpeedPolicy) -> None:
        self._policy = policy
        self._state = SpeedState()
        self._fault = ""

    def update(self, seen: Observation, *, anew: bool = False) -> Speed | None:
        """Never raises. After a fault of its own it starts afresh, and the world's verdict is not affected."""
        try:
            state = SpeedState() if anew else self._state
            if (seen.steps or state.speed) and seen.world.ranks:
                now = max(rank.sight.latest for rank in seen.world.ranks.values())
                state = update(state, seen.steps, seen.world.size, self._policy, now)
            self._state = state
        except Exception as error:
            if repr(error) != self._fault:
                log.exception("cannot assess speed", extra={"fields": {"training_job": seen.name, "world": seen.label}})
            self._fault = repr(error)
            newest = max(seen.steps, key=lambda report: report.last, default=None)
            self._state = SpeedState(newest.source, newest.last) if newest else SpeedState()
        return self._state.speed


class SpeedLog:
    """A line when a job's speed becomes worth a look, when its cause changes, and when it no longer is."""

    def __init__(self) -> None:
        self._logged: dict[object, tuple[object, float]] = {}

    def note(self, snapshot: Snapshot) -> None:
        before, self._logged = self._logged, {}
        for job in snapshot.jobs:
            said, at = self._logged[job.key] = before.get(job.key, (None, 0.0))
            speed = job.speed
            if not (speed and job.is_running) or speed.unexplained is Unexplained.MEASURING:
                continue
            first = speed.first_cost
            news = (speed.slowed_since is None, first and (first.cause, first.ranks)) if words.leads(job) else None
            if news != said and snapshot.taken_at - at >= _QUIET_SECONDS:
                self._logged[job.key] = (news, snapshot.taken_at)
                fields = {"namespace": job.namespace} if job.namespace else {}
                fields |= {"training_job": job.name, "world": job.label, "summary": words.sentences(job, speed)}
                log.log(logging.WARNING if speed.is_degraded else logging.INFO, "speed", extra={"fields": fields})
