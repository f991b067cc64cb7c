"""What a world's steps were like when all was well."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.table import Floats

_MOST_PACES = 256
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """The split of some steps, in seconds, for later ones to be compared with."""

    layout: bytes
    work: Floats  # by rank
    noise: float  # the standard deviation of a rank's work against its peers'
    transfers: Mapping[int, float]  # by group
    slack: float  # the part of the step that no rank's being busy explains
    lines: Mapping[str, float]  # the host's time at each line, on the mean rank


class Pace(NamedTuple):
    """Of the regular steps in the window."""

    seconds: float
    deviation: float
    steps: int
    first_step: int  # since it last changed
    steady_seconds: float  # likewise
    last_step: int


@dataclass(frozen=True, slots=True, eq=False)
class Usual:
    paces: tuple[Pace, ...] = ()  # whenever it was seen to be usual
    seconds: float = 0.0  # for how long it has been
    provisional: tuple[Pace, ...] = ()  # of its first steps, each of which took the place of the one before
    profile: Profile | None = None
    profiles: int = 0  # that went into it

    @property
    def step_seconds(self) -> float | None:
        return statistics.median(pace.seconds for pace in self.paces) if self.paces else None

    def is_exceeded(self, pace: Pace, factor: float, policy: SpeedPolicy) -> bool:
        if self.step_seconds is None or self.is_provisional(pace, policy):
            return False
        return pace.seconds - 2 * pace.deviation / math.sqrt(pace.steps) > self.step_seconds * factor

    def is_provisional(self, pace: Pace, policy: SpeedPolicy) -> bool:
        """A job's first steps may by chance have none of the stalls that it will always have."""
        unchanged = bool(self.paces) and pace.first_step == self.paces[0].first_step
        return unchanged and self.paces[-1].last_step - pace.first_step < policy.first_steps

    def before_change(self, step: int) -> "Usual":
        """A change is found some steps after it began, and those must not count as usual."""
        if not self.paces or not self.paces[-1].first_step < step <= self.paces[-1].last_step:
            return self
        kept, earlier = (tuple(p for p in own if p.last_step < step) for own in (self.paces, self.provisional))
        return replace(self, paces=kept or earlier[-1:] or self.provisional[:1] or self.paces[:1])


def learned(usual: Usual, pace: Pace, profile: Profile | None, elapsed: float, policy: SpeedPolicy) -> Usual:
    """Takes in `elapsed` seconds of steps at that pace, unless it is unusual. A quicker pace becomes the usual one once
    it has been steady for a while, since the job has shown that it can keep it."""
    if usual.is_provisional(pace, policy):
        usual = replace(usual, paces=(), provisional=(*usual.provisional, *usual.paces))
    if (known := usual.step_seconds) is not None:
        chance = 2 * statistics.median(own.deviation for own in usual.paces) / math.sqrt(pace.steps)
        if pace.seconds > known * policy.recovery + chance:
            return usual
        if pace.seconds + chance < known / policy.slowdown:
            if pace.steady_seconds < min(usual.seconds, policy.window_seconds):
                return usual
            usual = Usual()
    paces = (*usual.paces[:: 1 + (len(usual.paces) >= _MOST_PACES)], pace)
    usual = replace(usual, paces=paces, seconds=usual.seconds + elapsed)
    if profile is None:
        return usual
    if usual.profile is None or usual.profile.layout != profile.layout:
        return replace(usual, profile=profile, profiles=1)
    weight = max(1 / (usual.profiles + 1), _LEAST_WEIGHT)
    return replace(usual, profile=_blended(usual.profile, profile, weight), profiles=usual.profiles + 1)


def _blended(old: Profile, new: Profile, weight: float) -> Profile:
    def mean(before: float, now: float) -> float:
        return before + (now - before) * weight

    return Profile(
        new.layout,
        old.work + (new.work - old.work) * weight,
        mean(old.noise, new.noise),
        {label: mean(old.transfers.get(label, seconds), seconds) for label, seconds in new.transfers.items()},
        mean(old.slack, new.slack),
        {line: mean(old.lines.get(line, 0.0), seconds) for line, seconds in new.lines.items()},
    )
