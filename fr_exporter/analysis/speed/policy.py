"""Every tolerance of the analysis of speed, with its reason."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SpeedPolicy:
    least_share: float = 0.05  # of a step; a smaller cost is within the error of the measurement
    slowdown: float = 1.1  # times the usual step
    recovery: float = 1.05  # lower than `slowdown`, so that a job on the edge does not flap
    lasting_seconds: float = 300.0  # outlasts a neighbour's checkpoint or a cache that fills
    stale_seconds: float = 1800.0  # without a step, as when the timing has failed, before costs are withdrawn

    window_seconds: float = 60.0
    window_traces: int = 12  # are kept even if they are older, since a busy job is traced seldom
    most_traces: int = 32
    most_steps: int = 4096
    fewest_steps: int = 6
    first_steps: int = 30  # until which the usual step is the mean of all, unless the pace has plainly changed
    fewest_traces: int = 6  # where the world's past shows how much its ranks differ by chance
    fewest_first_traces: int = 8  # where it does not; with warm-up, that is ten steps
    ranks_a_second: int = 2000  # bounds how often a large world is assessed

    change: float = 0.08  # of a step, from which earlier steps no longer describe the job
    change_seconds: float = 3.0
    change_errors: float = 7.0  # standard errors; high, because every split of the window is tried

    pause: float = 2.0  # times the median step: an evaluation or a checkpoint, unless it recurs often
    most_pauses: float = 0.25  # of the steps

    slow_rank_errors: float = 3.0  # standard errors beyond the largest that so many ranks show by chance
    slow_rank_steps: float = 0.8  # the share of the steps in which it must be slow
    least_delay: float = 0.03  # of a step, below which a rank is not charged for being late
    slow_link: float = 1.5  # times the transfer that it is compared with

    # More work on every rank, as when sequences grow, becomes the usual step once it has lasted as long as the old one.
    new_usual_seconds: tuple[float, float] = (240.0, 1800.0)  # at least, at most
