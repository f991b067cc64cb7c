"""One feed's worlds, each with its case."""

from dataclasses import dataclass, replace

from fr_exporter.feeds.feed import View
from fr_exporter.model.snapshot import Job
from fr_exporter.model.verdict import State
from fr_exporter.monitor.case import Case, blind
from fr_exporter.monitor.latecomers import with_latecomers


@dataclass(frozen=True)
class Judged:
    view: View
    jobs: tuple[Job, ...] = ()  # one for each of the view's observations
    faults: int = 0

    def gone_stale(self, why: str) -> "Judged":
        """A hang that dumps have shown stays true. Nothing else is known of a world that nobody looks at."""
        blinded = {j: blind(j.world, why) for j in self.jobs if j.live or j.verdict.state is State.HEALTHY}
        jobs = (
            replace(j, world=blinded[j].world, verdict=blinded[j].verdict) if j in blinded else j for j in self.jobs
        )
        return replace(self, jobs=tuple(jobs))


class Docket:
    def __init__(self, stall_after: float) -> None:
        self._stall_after = stall_after
        self._cases: dict[tuple[str, str, str], Case] = {}

    def judge(self, view: View) -> Judged:
        view = replace(view, observations=with_latecomers(view.observations))
        self._cases = {s.key: self._cases.get(s.key) or Case(self._stall_after) for s in view.observations}
        jobs = tuple(self._cases[seen.key].update(seen) for seen in view.observations)
        return Judged(view, jobs, sum(bool(case.fault) for case in self._cases.values()))
