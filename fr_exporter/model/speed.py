"""How fast a world trains, and what its slowness costs. Slowness is no state and no verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.model.histogram import Histogram


class SlowCause(Enum):
    SLOW_GPU = "slow_gpu"
    SLOW_LINK = "slow_link"
    DATA_LOADER = "data_loader"
    HOST_CODE = "host_code"
    GARBAGE_COLLECTION = "garbage_collection"
    HEAVY_STAGE = "heavy_stage"
    UNEVEN_WORK = "uneven_work"

    @property
    def is_hardware(self) -> bool:
        """Only these count against a node."""
        return self in (SlowCause.SLOW_GPU, SlowCause.SLOW_LINK)


class Cost(NamedTuple):
    cause: SlowCause
    share: float  # of the step, that would be saved if this cost alone were gone
    ranks: tuple[int, ...] = ()  # empty where no rank is at fault
    where: str = ""  # a line of code, a stage or a group
    or_else: SlowCause | None = None  # a cause that this one cannot be told from


class Unexplained(Enum):
    """Why the costs do not account for a slowdown."""

    MEASURING = "measuring"  # too few steps have been traced since it began
    MORE_WORK = "more_work"  # every GPU takes longer
    IN_A_GRAPH = "in_a_graph"  # the time grew where work and waits cannot be told apart
    OUT_OF_SIGHT = "out_of_sight"  # the ranks in sight wait for others
    UNKNOWN = "unknown"


SPLIT_PARTS = ("work", "data_loader", "garbage_collection", "host_code", "communication")


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    """The mean step of each rank in sight."""

    ranks: NDArray[np.int64]  # rising
    stages: NDArray[np.int64]
    shares: NDArray[np.float64]  # by rank and SPLIT_PARTS; a rank's add up to 1
    slowest: NDArray[np.float64]  # the share of the steps in which it was its stage's slowest, by a clear margin
    standing_out: tuple[int, ...]  # ranks, the most unusual first
    on_device: bool


@dataclass(frozen=True, slots=True, eq=False)
class Speed:
    step_seconds: float
    usual_step_seconds: float | None
    totals: Histogram  # of every step
    counted_here: bool  # rank 0 is in sight, so no other sidecar has the same totals
    steps: int = 0  # that it has taken; the first is not in the totals, since its beginning is not seen
    costs: tuple[Cost, ...] = ()  # the largest first
    # Costs that would show only once the others were gone. Each one's share is what it would then be.
    hidden_costs: tuple[Cost, ...] = ()
    joint_share: float = 0.0  # that would be saved if all were gone
    slowed_since: float | None = None  # while steps are slower than usual
    lastingly_slow: bool = False  # they have been for long enough to warn
    unexplained: Unexplained | None = None
    split: Split | None = None
    history: tuple[tuple[float, float], ...] = ()  # times over the world's life, each with the step's seconds by then
    lost_seconds: Mapping[SlowCause, float] = field(default_factory=dict)
    largest_costs: Mapping[SlowCause, Cost] = field(default_factory=dict)  # that each cause has had
    paused_seconds: float = 0.0  # in warm-up, compilation, evaluation and checkpoints
    delays: Mapping[int, float] = field(default_factory=dict)  # by rank: the waiting that it has caused
    measured_at: float = 0.0  # when the last step was seen

    @property
    def first_cost(self) -> Cost | None:
        """The one to fix first."""
        return next(iter((*self.costs, *self.hidden_costs)), None)

    @property
    def is_degraded(self) -> bool:
        return self.slowed_since is not None or any(cost.cause.is_hardware for cost in self.costs)
