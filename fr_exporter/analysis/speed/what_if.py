"""How long a traced step would have taken, had its ranks been busy for other times than they were."""

import numpy as np
from numpy.typing import NDArray

from fr_exporter.analysis.speed.pipeline import Pipeline, Stages, fitted
from fr_exporter.analysis.speed.table import Floats, StepTable
from fr_exporter.model.steps import Part


class StepModel:
    """Members of a group leave each wait together. Transfers are left out, since no rank's time changes them."""

    def __init__(self, table: StepTable, collection_before: float) -> None:
        """A collection late in a step holds some ranks up only in the next. `carried_over` is what this step has
        taken on from the one before, or if negative, what it passes on of `actual`."""
        self.table = table
        self._waits = [np.flatnonzero(slots).tolist() for slots in np.asarray(table.waits_in.any(axis=0))]
        self._pipeline: Pipeline | None = None
        moving = table.by_slot(table.transfers.seconds)
        if table.stages.any():
            # A group that is waited for once ends the step. Any other's transfers lengthen each microbatch.
            once, (inner, last) = table.waits_in.sum(axis=1) == 1, np.zeros((2, table.stages.max() + 1))
            np.maximum.at(inner, table.stages, (moving * ~once).sum(axis=1))
            np.maximum.at(last, table.stages, (moving * once).sum(axis=1))
            stages = self._stages(table.busy)
            whole = stages._replace(work=stages.work + inner)
            explained = Pipeline(1 / max(table.microbatches, 1), host=1.0).with_transfers(whole, last)
            self.carried_over = min(max(table.seconds - explained, 0.0), collection_before)
            self._pipeline = fitted(whole, last, table.microbatches, table.seconds - self.carried_over)
            self.actual = self._pipeline.seconds(stages)
        else:
            self.actual = self.seconds(table.busy)
            collection = float(table.busy[:, :, Part.COLLECTION].sum(axis=1).max())
            unexplained = table.seconds - self.actual - float(moving.sum(axis=1).max())
            self.carried_over = min(max(unexplained, -collection), collection_before)

    def seconds(self, busy: NDArray[np.float32]) -> float:
        """`busy` is by rank, segment and part."""
        if self._pipeline:
            return self._pipeline.seconds(self._stages(busy))
        return float(self._finish(busy.sum(axis=2)).max())

    def _stages(self, busy: NDArray[np.float32]) -> Stages:
        """Stages load their batches at the same time, whereas each collects its garbage at a moment of its own."""
        stages, own = self.table.stages, busy[:, :, Part.WORK]
        work, with_host, with_all = np.zeros((3, stages.max() + 1))
        np.maximum.at(work, stages, self._finish(own))
        np.maximum.at(with_host, stages, self._finish(own + busy[:, :, Part.LOADER] + busy[:, :, Part.HOST]))
        np.maximum.at(with_all, stages, self._finish(busy.sum(axis=2)))
        totals = own.sum(axis=1)
        deviations = totals - (np.bincount(stages, totals) / np.maximum(np.bincount(stages), 1))[stages]
        spread = np.sqrt((deviations**2).sum() / max(len(totals) - len(work), 1))
        return Stages(work, float((with_host - work).max() + (with_all - with_host).sum()), float(spread))

    def _finish(self, busy: NDArray[np.float32]) -> Floats:
        table, clocks = self.table, np.zeros(len(busy))
        for segment, slots in enumerate(self._waits):
            clocks += busy[:, segment]
            for slot in slots:
                partners, latest = table.partners[:, slot], np.zeros(table.partners.size)
                np.maximum.at(latest, partners, clocks)
                clocks = np.where(table.waits_in[:, segment, slot], latest[partners], clocks)
        return clocks
