"""How long a traced step would have taken, had its ranks been busy for other times than they were."""

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.speed.pipeline import Pipeline, Stages, fitted
from fr_exporter.analysis.speed.table import Floats, StepTable
from fr_exporter.model.steps import Column, Part


def stalls_of(log: Floats) -> Floats:
    """The seconds of each step, of its loader, of its collection, and of the collection in the step before."""
    before = np.append(0.0, log[:, Column.COLLECTION])[:-1]
    return np.column_stack([log[:, [Column.SECONDS, Column.LOADER, Column.COLLECTION]], before])


class StepModel:
    """Members of a group leave each wait together. `actual` leaves transfers out, since what looks like one may be a
    wait for a rank of another group."""

    def __init__(self, table: StepTable, logged: Floats) -> None:
        """`logged` is the step's row of `stalls_of`, since a traced step may outlast the log.

        A collection late in a step holds some ranks up only in the next. `carried_over` is what this step has
        taken on from the one before, or if negative, what it passes on of `actual`."""
        self.table, self.logged = table, logged
        self._waits = [np.flatnonzero(slots).tolist() for slots in np.asarray(table.waits_in.any(axis=0))]
        self._pipeline: Pipeline | None = None
        transfers = table.by_slot(table.transfers.seconds)
        collection = float(table.busy[:, :, Part.COLLECTION].sum(axis=1).max())

        def carried_over(least: float, most: float) -> float:
            return float(np.clip(table.seconds - np.clip(table.seconds, least, most), -collection, logged[-1]))

        if table.stages.any():
            stages, bubble = self._stages(table.busy, transfers), 1 / max(table.microbatches, 1)
            self.carried_over = carried_over(*(Pipeline(bubble, host).seconds(stages) for host in (0.0, 1.0)))
            self._pipeline = fitted(stages, table.microbatches, table.seconds - self.carried_over)
            self.actual = self.seconds(table.busy)
        else:
            self.actual = self.seconds(table.busy)
            self.carried_over = carried_over(self.actual, self.actual + float(transfers.sum(axis=1).max()))

    def seconds(self, busy: NDArray[np.float32], transfers: Floats | None = None) -> float:
        """`busy` is by rank, segment and part, and `transfers` by rank and slot."""
        if self._pipeline:
            return self._pipeline.seconds(self._stages(busy, transfers))
        return float(self._finish(busy.sum(axis=2) + self._by_segment(transfers)).max())

    def _by_segment(self, transfers: Floats | None) -> Floats:
        if transfers is None:
            return np.zeros(1)
        waits_in = self.table.waits_in
        return np.asarray(np.einsum("rgs,rs->rg", waits_in, transfers / np.maximum(waits_in.sum(axis=1), 1)))

    def _stages(self, busy: NDArray[np.float32], transfers: Floats | None) -> Stages:
        """Stages load their batches at the same time, whereas each collects its garbage at a moment of its own."""
        stages = self.table.stages
        work, with_host, with_all, last = np.zeros((4, stages.max() + 1))
        if transfers is not None:  # a group that is waited for once ends the step; any other lengthens each microbatch
            once = self.table.waits_in.sum(axis=1) == 1
            np.maximum.at(last, stages, (transfers * once).sum(axis=1))
            transfers = transfers * ~once
        own = busy[:, :, Part.WORK] + self._by_segment(transfers)
        host = own + busy[:, :, Part.LOADER] + busy[:, :, Part.HOST]
        np.maximum.at(work, stages, self._finish(own))
        np.maximum.at(with_host, stages, self._finish(host))
        np.maximum.at(with_all, stages, self._finish(host + busy[:, :, Part.COLLECTION]))
        totals = own.sum(axis=1)
        deviations = totals - (np.bincount(stages, totals) / np.maximum(np.bincount(stages), 1))[stages]
        spread = np.sqrt((deviations**2).sum() / max(len(totals) - len(work), 1))
        most = float((with_host - work).max() + (with_all - with_host).sum())
        return Stages(work, last, with_all - work, most, float(spread))

    def _finish(self, busy: Floats) -> Floats:
        table, clocks = self.table, np.zeros(len(busy))
        for segment, slots in enumerate(self._waits):
            clocks += busy[:, segment]
            for slot in slots:
                partners, latest = table.partners[:, slot], np.zeros(table.partners.size)
                np.maximum.at(latest, partners, clocks)
                clocks = np.where(table.waits_in[:, segment, slot], latest[partners], clocks)
        return clocks
