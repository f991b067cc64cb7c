"""Which ranks take longer over their work than their peers do, step after step."""

import math
from typing import NamedTuple

import numpy as np

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.table import Floats, Ints, lower_median
from fr_exporter.analysis.speed.usual import Profile


class SlowRanks(NamedTuple):
    excess: Floats  # seconds a step, by rank; 0 for a rank that is not proved slow
    noise: float
    suspected: bool  # some rank is later than chance is likely to make it, though not in every step


def find_slow_ranks(
    work: Floats, waiting: Floats, roles: list[Ints], step_seconds: float, past: Profile | None, policy: SpeedPolicy
) -> SlowRanks:
    """`work` is by step and rank, and `waiting` is each rank's mean."""
    steps, means = len(work), work.mean(axis=0)
    excess, noises, suspected = np.zeros_like(means), [0.0], False
    for members in roles:
        if len(members) > 1:
            own, level = work[:, members], float(lower_median(means[members]))
            if past:  # most of a role can be slow, as long as one member is still as quick as they all were
                level = min(level, max(means[members].min(), float(lower_median(past.work[members]))))
            peers = own[:, means[members] <= level * (1 + 1e-9)].mean(axis=1, keepdims=True)
            residuals = own - own.mean(axis=0) - own.mean(axis=1, keepdims=True) + own.mean()
            freedom, others = (steps - 1) * (len(members) - 1), members
        elif past and len(means) > 1:  # alone in its role, so it is compared with its own past
            own, others = work[:, members], np.flatnonzero(np.arange(len(means)) != members[0])
            growth = work[:, others].sum(axis=1, keepdims=True) / max(past.work[others].sum(), 1e-9)
            peers = past.work[members] * np.maximum(growth, 1.0)
            level, residuals, freedom = float(peers.mean()), own - peers - (own - peers).mean(), steps - 1
        else:
            continue
        noises.append(noise := math.sqrt(float((residuals**2).sum()) / freedom))
        # The second factor widens the bound where few steps were there to estimate the noise from.
        errors = (policy.slow_rank_errors + math.sqrt(2 * math.log(len(means)))) * (1 + 8 / freedom)
        chance = errors * max(noise, past.noise if past else 0.0) * math.sqrt(2 / steps)
        late = means[members] - level
        steady = (own - peers > late / 3).mean(axis=0) >= policy.slow_rank_steps
        # A wait that has no stamps looks like work. So a rank is slow only if some other is seen to wait.
        is_awaited = waiting[others].max() >= policy.least_delay * step_seconds
        slow = is_awaited & steady & (late > max(chance, policy.least_share * step_seconds))
        excess[members[slow]] = late[slow]
        suspected |= bool((~slow & (late > max(chance / 2, policy.least_share * step_seconds))).any())
    return SlowRanks(excess, max(noises), suspected)
