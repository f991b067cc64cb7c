"""The waiting that each rank caused, from when its GPU reached each collective."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.gpu import Arrivals
from fr_exporter.model.rank import Rank
from fr_exporter.model.timings import Timings
from fr_exporter.model.world import World

_NOISE = 1.4  # three standard deviations of the difference of two arrivals, in units of their resolution
_FEWEST_BLOCKS = 4


class _Lateness(NamedTuple):
    """Of one group's members in sight."""

    ranks: list[int]
    shares: list[float]  # of the time that the others waited for it; 0 where that is within the noise
    seconds: list[float]  # likewise, over the collectives that had not been counted
    waited: list[float]  # for the last member, over the same collectives, and be it noise
    waiting: list[float]  # the share of the time that it may have waited, as far as the clocks can be off
    up_to: int


def add_delays(world: World, before: Timings) -> Timings:
    """A rank that arrives after the middle one of its group is charged the difference, in the group where that is
    most, less what it waited itself. If it may wait about as much as it is late, it only passes the delay on."""
    members: dict[str, list[Rank]] = defaultdict(list)
    for rank in world.ranks.values():
        for label in rank.arrivals.keys() & world.groups.keys():
            members[label].append(rank)
    # Ranks report at different moments, and a rank's lateness must be weighed against its waits of the same time.
    horizon = min((max(own.at for own in r.arrivals.values()) for r in world.ranks.values() if r.arrivals), default=0)
    measured = {
        label: found
        for label, ranks in members.items()
        if (found := _compare(label, ranks, before.arrived_up_to.get(label, 0), horizon))
    }
    whole = {label for label, ranks in members.items() if len(ranks) == len(world.groups[label].members or ())}
    shares: dict[int, float] = defaultdict(float)
    charges: dict[int, float] = {}
    for label, found in measured.items():
        for number, share, seconds in zip(found.ranks, found.shares, found.seconds, strict=True):
            shares[number] = max(shares[number], share)
            if whole.issuperset(world.ranks[number].arrivals.keys() - {label}):  # or it may have waited out of sight
                charges[number] = max(charges.get(number, 0.0), seconds)
    waiting: dict[int, float] = defaultdict(float)
    for found in measured.values():
        for number, waited, share in zip(found.ranks, found.waited, found.waiting, strict=True):
            waiting[number] += share
            if number in charges:
                passes_on = waiting[number] >= shares[number] / 2
                charges[number] = 0.0 if passes_on else max(charges[number] - waited, 0.0)
    return replace(
        before,
        delays={**before.delays, **{n: before.delays.get(n, 0.0) + charge for n, charge in charges.items()}},
        arrived_up_to={**before.arrived_up_to, **{label: found.up_to for label, found in measured.items()}},
    )


def _compare(label: str, ranks: list[Rank], counted: int, horizon: float) -> _Lateness | None:
    arrivals = [rank.arrivals[label] for rank in ranks]
    stride = max(own.stride for own in arrivals)
    if len(ranks) < 2 or any(own.stride < 1 or stride % own.stride for own in arrivals):
        return None
    first = max(-(-own.first * own.stride // stride) for own in arrivals)
    end = min((own.first + len(own.times)) * own.stride // stride for own in arrivals)
    if end <= first:
        return None
    times = np.array([_blocks(own, stride, first, end) + (own.at - horizon) for own in arrivals])
    middles = times.max(axis=0)  # a block that runs past the horizon would be counted in some groups and not in others
    times = times[:, : np.count_nonzero(middles + np.diff(middles, prepend=middles[0]) <= 0)]
    end = first + times.shape[1]
    if end - first < _FEWEST_BLOCKS:
        return None
    span = float(np.ptp(times.max(axis=0))) * (end - first) / (end - first - 1)
    if not 0 < span < math.inf:
        return None

    calls, resolution = (end - first) * stride, max(max(own.resolution for own in arrivals), 1e-6)
    on_one_clock = len({rank.sight for rank in ranks}) == 1
    clocks = 0.0 if on_one_clock else 2 * max(rank.sight.error for rank in ranks)
    noise = clocks + _NOISE * resolution / math.sqrt(max(min(calls, span / resolution), 1.0))
    # With nothing fresh, a group still shows who waits in it, and so only passes on what it is late by in another.
    fresh = times[:, max(-(-counted // stride) - first, 0) :]
    means, totals = times.mean(axis=1), fresh.sum(axis=1) * stride
    late = _behind(means)
    seconds = np.clip(_behind(totals), 0.0, span) * (late > noise)
    return _Lateness(
        [rank.rank for rank in ranks],
        (np.minimum(late * calls / span, 1.0) * (late > noise)).tolist(),
        seconds.tolist(),
        (totals.max() - totals).tolist(),
        (np.maximum(_ahead_of_the_others(means) + clocks, 0.0) * calls / span).tolist(),
        max(end * stride, counted),
    )


def _blocks(own: Arrivals, stride: int, first: int, end: int) -> NDArray[np.float64]:
    merged = stride // own.stride
    times = np.array(own.times[first * merged - own.first : end * merged - own.first])
    return np.asarray(times.reshape(-1, merged).mean(axis=1))


def _behind(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """The middle one; in a group of two, the earlier."""
    return np.asarray(times - np.sort(times)[(len(times) - 1) // 2])


def _ahead_of_the_others(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of the last among them, and so negative for the last of all."""
    second, last = np.sort(times)[-2:]
    return np.asarray(np.where(times == last, second, last) - times)
