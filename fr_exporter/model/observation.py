"""One world as one feed sees it, before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fr_exporter.model.dump import DumpSet
from fr_exporter.model.source import Source
from fr_exporter.model.steps import StepReport
from fr_exporter.model.world import World


@dataclass(frozen=True, slots=True, eq=False)
class Observation:
    name: str
    label: str  # the `world` label
    source: Source
    world: World
    attempt: str = ""  # the operator's attempt and torchrun's restart count, where known
    started_at: float | None = None
    namespace: str = ""  # known to a hub alone
    folder: str = ""  # of its dumps
    written: Mapping[str, float] = field(default_factory=dict)  # its dumps' paths and times
    dumps: DumpSet | None = None
    samples: int = 0  # rises when a new set of traces has arrived whole, and can be counted into the timings
    sampled: World | None = None  # that set, where `world` does not hold it
    steps: tuple[StepReport, ...] = ()  # each of other ranks; they may repeat steps that have been observed

    @property
    def key(self) -> tuple[str, str, str]:
        return self.name, self.label, self.namespace
