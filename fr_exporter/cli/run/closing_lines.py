"""Ends the log of `run --serve`'s job with what its steps took, and with what to fix first."""

import contextlib
import sys
from collections.abc import Callable

from fr_exporter.model.incident import WorldKey
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.report.speed import closing_lines

_SETTLE_SECONDS = 0.3  # a rank publishes its last steps just after its end


class ClosingLines:
    """They are written when the ranks end and not when the command does, since a container stops with its command."""

    def __init__(self, is_ours: Callable[[WorldStatus], bool]) -> None:
        self._is_ours = is_ours
        self._ended_at: dict[WorldKey, float | None] = {}  # when that was first seen; None once the lines are written

    def note(self, snapshot: Snapshot) -> None:
        # After a failure, the verdict is the last word.
        ended = [job for job in snapshot.jobs if job.world.ended_at and not (job.verdict.culprits or job.verdict.hang)]
        self._ended_at = {job.key: self._ended_at.get(job.key, snapshot.taken_at) for job in ended}
        for job in ended:
            since = self._ended_at[job.key]
            if since is not None and snapshot.taken_at - since >= _SETTLE_SECONDS:
                self._ended_at[job.key] = None
                if job.speed and self._is_ours(job):
                    with contextlib.suppress(OSError):  # nobody reads the log any longer
                        sys.stderr.write("".join(f"fr-exporter: {line}\n" for line in closing_lines(job, job.speed)))
                        sys.stderr.flush()
