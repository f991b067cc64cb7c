"""Splits the time that some traced steps lost among the causes, by working out each step without each cause."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.speed.host import line_that_grew, ranks_at_fault, seconds_by_line
from fr_exporter.analysis.speed.links import SlowLinks, find_slow_links
from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.slow_ranks import find_slow_ranks
from fr_exporter.analysis.speed.table import Floats, StepTable, lower_median
from fr_exporter.analysis.speed.usual import Profile
from fr_exporter.analysis.speed.what_if import StepModel, stalls_of
from fr_exporter.model.speed import Cost, SlowCause
from fr_exporter.model.steps import Column, Part

_PARTS = {
    SlowCause.DATA_LOADER: Part.LOADER,
    SlowCause.GARBAGE_COLLECTION: Part.COLLECTION,
    SlowCause.HOST_CODE: Part.HOST,
}
_LOGGED = {SlowCause.DATA_LOADER: Column.LOADER, SlowCause.GARBAGE_COLLECTION: Column.COLLECTION}
_STALLS = (SlowCause.DATA_LOADER, SlowCause.GARBAGE_COLLECTION, SlowCause.GARBAGE_COLLECTION)  # as in `stalls_of`


class Costs(NamedTuple):
    shown: tuple[Cost, ...] = ()
    hidden: tuple[Cost, ...] = ()
    joint_share: float = 0.0


class CostAnalysis:
    """`models` have one layout. `log` has the regular steps of the same time, traced or not."""

    def __init__(
        self,
        models: Sequence[StepModel],
        log: Floats,
        past: Profile | None,
        policy: SpeedPolicy,
        *,
        on_device: bool,
        whole: bool,
    ) -> None:
        tables = [model.table for model in models]
        self._tables, self._log, self._policy = tables, log, policy
        self._on_device, self._whole = on_device, whole
        table = self._table = tables[-1]
        past = self.past = past if past and past.layout == table.layout else None
        self._roles, self._everyone = table.members, np.arange(len(table.ranks))
        self._step = float(log[:, Column.SECONDS].mean())
        self._models = models
        self._slow_transfers: list[Floats | None] = [None] * len(models)
        self._actual = [model.actual for model in models]  # with the slow transfers
        self._replays: dict[frozenset[SlowCause], Floats] = {}
        self.parts = np.array([own.busy.sum(axis=1) for own in tables], np.float64)  # by step, rank and part
        self.waiting = np.mean([own.waiting for own in tables], axis=0)
        work = self.parts[:, :, Part.WORK]
        self._slow, noise, self._suspected = find_slow_ranks(work, self.waiting, self._roles, self._step, past, policy)
        slack = float(np.median([own.table.seconds - own.actual - own.carried_over for own in models]))
        self._links = find_slow_links(tables, slack, past, policy)
        lines = {} if on_device else seconds_by_line(tables, Part.HOST, self._everyone)
        self.profile = Profile(table.layout, work.mean(axis=0), noise, self._links.transfers, slack, lines)
        # How much longer every rank's work takes than it did. A heavier stage, or a few slow ranks, add nothing to it.
        self.common_growth = max(float((self.profile.work - past.work).min()), 0.0) if past else 0.0
        self.mean_growth = max(float((self.profile.work - past.work).mean()), 0.0) if past else 0.0
        self.slack_growth = slack - past.slack if past else 0.0
        # Transfers that used to hold the step up may now run beside a late rank, and would come back without it.
        self._covered = -self.slack_growth if -self.slack_growth >= policy.least_delay * self._step else 0.0
        self.has_covered_slow_gpu = bool(on_device and self._covered and self._slow.any())

    def costs(self, slowdown_seconds: float) -> Costs:
        """`slowdown_seconds` is by how much a step exceeds the usual one, in a world that has slowed down."""
        least = self._policy.least_share * self._step
        if not self._whole and self.slack_growth - self._links.seconds > max(least, slowdown_seconds / 2):
            return Costs()  # the ranks in sight wait for others, so nothing of their own holds the step up
        self._find_slow_sends(slowdown_seconds)
        causes = [cause for cause in SlowCause if self._most_seconds(cause) >= least]
        if SlowCause.SLOW_LINK in causes:
            self._place_slow_links()
        joint = self._saved(causes) if causes else 0.0
        real = 1 - min(self._covered / joint, 1.0) if joint > 0 else 1.0
        alone, joint = {cause: real * self._saved([cause]) for cause in causes}, real * joint
        shown = [self._cost(cause, seconds / self._step) for cause, seconds in alone.items() if seconds >= least]
        hidden = []
        if joint - sum(alone.values()) >= least:
            for cause in (cause for cause in causes if alone[cause] < least):
                others = real * self._saved([other for other in causes if other is not cause])
                if joint - others >= 2 * least:
                    hidden.append(self._cost(cause, (joint - others) / max(self._step - others, 1e-9)))
        ranked = (tuple(sorted(costs, key=lambda cost: -cost.share)) for costs in (shown, hidden))
        return Costs(next(ranked), next(ranked), min(joint / self._step, 1.0) if shown or hidden else 0.0)

    def _find_slow_sends(self, slowdown_seconds: float) -> None:
        """A pipeline's waits for its neighbours hold its bubbles too, so only their growth can show a slow link."""
        grown = self.slack_growth - self._links.seconds
        if self._whole and self._table.microbatches and slowdown_seconds and grown > slowdown_seconds * 2 / 3:
            self._links = SlowLinks(self._links.transfers, self.slack_growth, (), "sends and receives")

    def _place_slow_links(self) -> None:
        """Adds their time to the steps that are replayed, since it hides other costs and is hidden by them."""
        excess, scale = self._links.excess, 1.0
        by_group = (
            np.array([excess.get(label, 0.0) for label in own.transfers.labels.tolist()]) for own in self._tables
        )
        slow = [own.by_slot(seconds) for own, seconds in zip(self._tables, by_group, strict=True)]
        for _ in range(2):  # the second time, with no more than the steps have room for
            self._slow_transfers = [own * scale for own in slow]
            pairs = zip(self._models, self._slow_transfers, strict=True)
            self._actual = [model.seconds(model.table.busy, own) for model, own in pairs]
            placed = float(np.median(np.subtract(self._actual, [model.actual for model in self._models])))
            scale = self._links.seconds / max(placed, self._links.seconds)
        self._links = self._links._replace(seconds=max(self._links.seconds - placed, 0.0))

    def _most_seconds(self, cause: SlowCause) -> float:
        """A cheap bound, which spares a healthy world the replays."""
        if cause is SlowCause.SLOW_LINK:
            return self._links.seconds
        if cause in _LOGGED:
            logged = float(self._log[:, _LOGGED[cause]].mean())
            return max(logged, float(self.parts[:, :, _PARTS[cause]].max(axis=1).mean()))
        if cause is SlowCause.HEAVY_STAGE:
            return float(np.ptp(self._stage_work()))
        if cause is SlowCause.UNEVEN_WORK:
            removed = (own.busy[:, :, Part.WORK] - self._work_without(own, [cause]) for own in self._tables)
            return float(np.mean([own.max(axis=0).sum() for own in removed]) * len(self._stage_work()))
        if cause is SlowCause.SLOW_GPU:
            return float(self._slow.sum()) * self._on_device
        host = float(self.parts[:, :, Part.HOST].max(axis=1).mean())
        return host if self._on_device else float(self._slow.sum()) + self.common_growth

    def _work_without(self, table: StepTable, causes: Collection[SlowCause]) -> NDArray[np.float32]:
        """By rank and segment. A rank's work is its role's mean, what makes it uneven, and what makes the rank slow."""
        slow = self._slow_by_segment(table)
        work = table.busy[:, :, Part.WORK] - slow
        if SlowCause.UNEVEN_WORK in causes:
            for members in self._roles:
                work[members] = work[members].mean(axis=0)
        if SlowCause.HEAVY_STAGE in causes and self._whole:
            stages = self._stage_work()
            factors = (stages.mean() / np.maximum(stages, 1e-9))[table.stages, None]
            work *= factors
            slow *= factors
        # Without a GPU the work is the host's, so what a rank has more of than its peers or its past is host code.
        if (SlowCause.SLOW_GPU if self._on_device else SlowCause.HOST_CODE) not in causes:
            work += slow
        elif not self._on_device and self.common_growth >= self._policy.change * self._step:
            work *= np.maximum(1 - self.common_growth / np.maximum(work.sum(axis=1, keepdims=True), 1e-9), 0.0)
        return work

    def _slow_by_segment(self, table: StepTable) -> NDArray[np.float32]:
        """A slow rank loses its time in the segments in which it is behind its peers, or else evenly over its work."""
        work = table.busy[:, :, Part.WORK]
        slow = np.zeros_like(work)
        for members in self._roles:
            if len(ranks := members[self._slow[members] > 0]):
                sound, excess = members[self._slow[members] == 0], self._slow[ranks, None]
                behind = np.maximum(work[ranks] - lower_median(work[sound if len(sound) else members]), 0.0)
                weights = np.where(behind.sum(axis=1, keepdims=True) >= excess / 2, behind, work[ranks])
                slow[ranks] = np.minimum(excess * weights / np.maximum(weights.sum(axis=1)[:, None], 1e-9), work[ranks])
        return slow

    def _stage_work(self) -> Floats:
        stages = self._table.stages
        return np.bincount(stages, self.profile.work - self._slow) / np.maximum(np.bincount(stages), 1)

    def _saved(self, causes: Collection[SlowCause]) -> float:
        """Seconds of the mean step."""
        saved, carried = self._replayed(causes), np.array([model.carried_over for model in self._models])
        if np.abs(carried).mean() >= self._policy.least_delay * self._step / 3:
            # What collections carry over changes as their cost in their own steps does: other costs hide some of both.
            now = self._replayed([SlowCause.GARBAGE_COLLECTION]).sum()
            then = (self._replayed([*causes, SlowCause.GARBAGE_COLLECTION]) - saved).sum()
            kept = min(then / now, 2.0) if now > 0 else SlowCause.GARBAGE_COLLECTION not in causes
            saved = saved + carried * (1 - kept)
        links = self._links.seconds if SlowCause.SLOW_LINK in causes else 0.0
        return float(saved.mean()) + self._untraced(causes, saved) + links

    def _replayed(self, causes: Collection[SlowCause]) -> Floats:
        """What each traced step would have saved."""
        if (key := frozenset(causes)) not in self._replays:
            saved = []
            for model, actual, slow in zip(self._models, self._actual, self._slow_transfers, strict=True):
                table, busy = model.table, model.table.busy.copy()
                busy[:, :, Part.WORK] = self._work_without(table, causes)
                busy[:, :, [part for cause, part in _PARTS.items() if cause in causes]] = 0.0
                scale = min((table.seconds - model.carried_over) / max(actual, 1e-9), 1.0)
                saved.append((actual - model.seconds(busy, None if SlowCause.SLOW_LINK in causes else slow)) * scale)
            self._replays[key] = np.array(saved)
        return self._replays[key]

    def _untraced(self, causes: Collection[SlowCause], saved: Floats) -> float:
        """Corrects the mean of `saved` where more or fewer bad steps were traced than their due. The log has all."""
        every, traced = slice(len(self._log)), slice(len(self._log), None)
        rest, *stalls = np.concatenate([stalls_of(self._log), [model.logged for model in self._models]]).T
        own = np.zeros_like(rest)  # of each step, what these causes explain; `rest` is what none does
        for cause, stall in zip(_STALLS, stalls, strict=True):
            if stall.std() >= self._policy.least_delay * self._step:
                exposed = stall * np.clip(_slope(stall, rest), 0.0, 2.0)
                own, rest = own + exposed * (cause in causes), rest - exposed
        if rest[traced].std() >= rest[every].std() / 2 > 0:
            own = own + rest * np.clip(_slope(rest[traced], saved - own[traced]), 0.0, 1.0)
        return float(own[every].mean() - own[traced].mean())

    def _cost(self, cause: SlowCause, share: float) -> Cost:
        ranks, cost = self._table.ranks, Cost(cause, min(share, 1.0))
        if cause is SlowCause.SLOW_GPU:
            return cost._replace(ranks=tuple(ranks[self._slow > 0].tolist()))
        if cause is SlowCause.SLOW_LINK:
            return cost._replace(ranks=self._links.ranks, where=self._links.where)
        if cause is SlowCause.HEAVY_STAGE:
            stage = int(self._stage_work().argmax())
            alone = self._on_device and np.count_nonzero(self._table.stages == stage) == 1
            return cost._replace(where=f"stage {stage}", or_else=SlowCause.SLOW_GPU if alone else None)
        if cause is SlowCause.UNEVEN_WORK and self._on_device and self._suspected:
            return cost._replace(or_else=SlowCause.SLOW_GPU)
        if cause not in (SlowCause.DATA_LOADER, SlowCause.HOST_CODE):
            return cost
        part, before = _PARTS[cause], {}
        if cause is SlowCause.DATA_LOADER or self._on_device:
            few = ranks_at_fault(self.parts[:, :, part])
        elif self._slow.max() > self.common_growth:
            few = np.flatnonzero(self._slow)
            before = seconds_by_line(self._tables, part, np.flatnonzero(self._slow == 0))
        else:
            few, before = self._everyone[:0], dict(self.past.lines) if self.past else {}
        means = self.parts[:, :, part].mean(axis=0)
        affected = few if len(few) else np.flatnonzero(means >= lower_median(means))
        where = line_that_grew(seconds_by_line(self._tables, part, affected), before)
        return cost._replace(ranks=tuple(ranks[few].tolist()), where=where)


def _slope(x: Floats, y: Floats) -> float:
    return float(np.mean((x - x.mean()) * (y - y.mean())) / x.var())
