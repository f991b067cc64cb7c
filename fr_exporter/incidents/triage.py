"""Of what kind a finding is, and when it is due to page."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from fr_exporter.incidents.hang import Hang, holds_nobody_up, may_resume
from fr_exporter.model.incident import Assessment, Kind
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.snapshot import Job
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Cause, Culprit
from fr_exporter.report.frames import own_frame

_SLOW_SHARE = 0.8  # of the timeout: what is left must cover a scrape, the rules and Alertmanager
_LONGER_THAN_BEFORE = 3.0
_STUCK_ON_THE_CPU = (Cause.ABSENT, Cause.UNRESPONSIVE)
# "CUDA out of memory" is the script's own doing, and matches none of these.
_DEVICE_ERROR = re.compile(
    r"(CUDA|CUDA driver|cuDNN|HIP|unhandled cuda) error|CU(BLAS|DNN)_STATUS|AcceleratorError|\b(ECC|Xid|NVLink)\b"
)
_SAVES = re.compile(
    r"/torch/distributed/checkpoint/|/torch/serialization\.py _?(legacy_)?save$|/safetensors/\w+\.py save"
)


@dataclass(frozen=True)
class Thresholds:
    page_after: float = 240.0  # leaves a minute of the five for the way to the pager
    timeout_fraction: float = 0.5
    slow_after: float = 1800.0

    def ordinary(self, timeout: float) -> float:
        return min(self.page_after, self.timeout_fraction * timeout)

    def slow(self, timeout: float) -> float:
        return max(min(self.slow_after, _SLOW_SHARE * timeout), self.ordinary(timeout))


class Triage:
    """Follows the culprits of one incident."""

    def __init__(self, thresholds: Thresholds, pauses: Mapping[str, float]) -> None:
        """`pauses` are the lines at which the job has stood still and resumed, each with its longest time."""
        self._thresholds, self._pauses = thresholds, pauses
        self._excuses: dict[int, tuple[Kind, float]] = {}  # by rank: why, and up to how long a wait
        self._last: dict[int, Assessment] = {}

    def assess(self, job: Job, hang: Hang) -> tuple[Assessment, ...]:
        self._last = {culprit.rank: self._assess(job, hang, culprit) for culprit in job.verdict.culprits}
        return tuple(self._last.values())

    def _assess(self, job: Job, hang: Hang, culprit: Culprit) -> Assessment:
        number, rank = culprit.rank, job.world.ranks.get(culprit.rank)
        before, ordinary = self._last.get(number), self._thresholds.ordinary(hang.timeout)
        if holds_nobody_up(job, culprit):
            return Assessment(number, Kind.WRONG_RESULT, False)
        if culprit.cause is Cause.DEAD:
            kind = _death(rank)
            hangs_on = hang.waited >= ordinary or before == Assessment(number, Kind.HANG, True)
            return Assessment(number, Kind.HANG if kind is Kind.EXCEPTION and hangs_on else kind, True)
        if before and before.due:
            return before
        if excuse := self._excuse(culprit, rank, hang):
            # Saving is many calls, and a rank between two of them must not page. One that has left them for good does.
            self._excuses[number] = excuse[0], min(excuse[1], hang.stood + ordinary)
        kind, allowance = self._excuses.get(number, (Kind.HANG, ordinary if may_resume(job, culprit) else 0.0))
        due = hang.stood >= allowance or hang.waited >= max(allowance, _SLOW_SHARE * hang.timeout) or hang.failed
        return Assessment(number, Kind.HANG if due and not excuse else kind, due)

    def _excuse(self, culprit: Culprit, rank: Rank | None, hang: Hang) -> tuple[Kind, float] | None:
        if rank is None or culprit.cause not in (*_STUCK_ON_THE_CPU, Cause.FROZEN):
            return None
        slow = self._thresholds.slow(hang.timeout)
        if culprit.late_for:
            return Kind.LATE_START, slow
        if culprit.cause in _STUCK_ON_THE_CPU and _saves(rank.stack):
            return Kind.CHECKPOINT, slow
        frame = place_of(culprit, rank)
        if frame and (longest := self._pauses.get(f"{frame.file}:{frame.line}")):
            # Not all of `slow`: a loader that once took 15 s is also where most hangs are.
            usual = self._thresholds.ordinary(hang.timeout)
            return Kind.KNOWN_PAUSE, min(slow, max(2 * usual, _LONGER_THAN_BEFORE * longest))
        return None


def place_of(culprit: Culprit, rank: Rank) -> Frame | None:
    """The user's line that has to do with the finding. Where a rank died is in its traceback, and in no stack."""
    if culprit.cause is Cause.DEAD:
        return None
    at_a_call = culprit.cause not in _STUCK_ON_THE_CPU  # its CPU has run on, to wherever it next waits for the GPU
    return _own_frame((rank.last_call if at_a_call else ()) or rank.stack or rank.last_call)


_own_frame = functools.lru_cache(maxsize=256)(own_frame)  # thousands of culprits have a few stacks between them


@functools.lru_cache(maxsize=256)
def _saves(stack: tuple[Frame, ...]) -> bool:
    return any(_SAVES.search(f"{frame.file} {frame.function}") for frame in stack)


def _death(rank: Rank | None) -> Kind:
    end = rank.end if rank else None
    if end and _DEVICE_ERROR.search(end.detail):
        return Kind.DEVICE_ERROR
    return Kind.EXCEPTION if end and end.how is Ending.CRASHED else Kind.KILLED
