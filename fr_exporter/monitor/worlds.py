"""Keeps each world's state between observations, and is the only caller of `analysis.step`."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fr_exporter.analysis import Policy, WorldState, step
from fr_exporter.analysis.attempts import began_again
from fr_exporter.analysis.history import Assessment, unobserved
from fr_exporter.analysis.latecomers import with_latecomers
from fr_exporter.analysis.timings import accumulate
from fr_exporter.model.incident import WorldKey
from fr_exporter.model.observation import Observation
from fr_exporter.model.snapshot import View, WorldStatus
from fr_exporter.model.timings import Timings
from fr_exporter.monitor.speed import SpeedTracker

log = logging.getLogger(__name__)

# Given a job's name and namespace: the lines at which it has stood still and resumed, each with its longest time.
PauseSource = Callable[[tuple[str, str]], Mapping[str, float]]


class WorldTracker:
    def __init__(self, policy: Policy, pauses: PauseSource = lambda owner: {}) -> None:
        self._policy, self._pauses = policy, pauses
        self._last: tuple[Observation, WorldStatus] | None = None
        self._state = WorldState()
        self._timings = Timings()
        self._speed = SpeedTracker(policy.speed)
        self.fault = ""  # of the exporter's own, in the last update

    def update(self, seen: Observation) -> WorldStatus:
        """Never raises: a world that cannot be judged is treated as out of sight."""
        before, job = self._last or (None, None)
        if job and seen is before:
            return job
        shown = Assessment(job.world, job.verdict) if job else None
        anew = False
        try:
            if anew := bool(before and began_again(before, seen)):
                self._timings = replace(self._timings, compared_up_to={}, timed_up_to={})
            if not (shown and before and seen.world is before.world and not self.fault):
                now = max((rank.sight.latest for rank in seen.world.ranks.values()), default=0.0)
                pauses = self._pauses((seen.name, seen.namespace))
                self._state, shown = step(self._state, seen, self._policy, now, pauses)
            if seen.samples != (before.samples if before else 0):
                self._timings = accumulate(seen.sampled or seen.world, self._timings)
            self.fault = ""
        except Exception as error:
            if repr(error) != self.fault:
                log.exception("cannot judge", extra={"fields": {"training_job": seen.name, "world": seen.label}})
            self.fault = repr(error)
            shown = unobserved(seen.world, "the exporter failed to judge it, and its log says why", shown)
        job = WorldStatus(
            seen.name,
            seen.label,
            seen.source,
            *shown,
            self._timings,
            seen.attempt,
            seen.started_at,
            seen.folder,
            seen.namespace,
            speed=self._speed.update(seen, anew=anew),
        )
        self._last = seen, job
        return job


@dataclass(frozen=True)
class FeedResult:
    view: View
    jobs: tuple[WorldStatus, ...] = ()  # one for each of the view's observations
    faults: int = 0

    def gone_stale(self, why: str) -> "FeedResult":
        shown = (unobserved(job.world, why, Assessment(job.world, job.verdict)) for job in self.jobs)
        jobs = (replace(job, world=now.world, verdict=now.verdict) for job, now in zip(self.jobs, shown, strict=True))
        return replace(self, jobs=tuple(jobs))


class FeedTracker:
    """The worlds of one feed."""

    def __init__(self, policy: Policy, pauses: PauseSource = lambda owner: {}) -> None:
        self._policy, self._pauses = policy, pauses
        self._worlds: dict[tuple[str, WorldKey], WorldTracker] = {}

    def judge(self, view: View) -> FeedResult:
        view = replace(view, observations=with_latecomers(view.observations))
        known, keys = self._worlds, [(seen.source, seen.key) for seen in view.observations]
        self._worlds = {key: known.get(key) or WorldTracker(self._policy, self._pauses) for key in keys}
        jobs = tuple(self._worlds[key].update(seen) for key, seen in zip(keys, view.observations, strict=True))
        return FeedResult(view, jobs, sum(bool(world.fault) for world in self._worlds.values()))
