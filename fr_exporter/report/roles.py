"""Each rank's role in the verdict, and the words for what ranks are doing."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property

from fr_exporter.model.rank import Ending
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.verdict import Activity, Cause, Wait
from fr_exporter.report.certainty import Certainty
from fr_exporter.report.frames import own_line
from fr_exporter.report.grammar import have_ended
from fr_exporter.report.summary import duration

_ENDED = {Activity.EXITED: "exited cleanly", Activity.FAILED: "ended with the job", Activity.DEAD: "died"}


class Role(IntEnum):
    """A rank's role in a verdict, in the order in which a reader wants them."""

    CULPRIT = 0
    SUSPECT = 1
    WAITING = 2
    OTHER = 3

    @property
    def word(self) -> str:
        return self.name.lower()


class Roles:
    def __init__(self, job: WorldStatus, focus: int | None = None) -> None:
        """`focus` is a rank that the reader asked for: it is never folded away or left out."""
        self.job, self.world, self.verdict = job, job.world, job.verdict
        self.focus = focus if focus is not None and 0 <= focus < job.world.size else None
        self.over = have_ended(job.verdict)
        self.culprits = {culprit.rank: culprit for culprit in job.verdict.culprits}
        self.doubts = {number: doubt.reason for doubt in job.verdict.doubts for number in doubt.ranks}
        self._roles = dict.fromkeys(job.verdict.waiting, Role.WAITING)
        self._roles |= dict.fromkeys(self.doubts, Role.SUSPECT) | dict.fromkeys(self.culprits, Role.CULPRIT)
        # A GPU's rank has many operations queued. The one that tells most is the widest that lacks a member.
        self.waits = sorted(job.verdict.waits, key=lambda wait: (not wait.awaited, -len(wait.waiters)))
        self.wait_of = {number: wait for wait in reversed(self.waits) for number in wait.waiters}

    @cached_property
    def certainty(self) -> Certainty:
        return Certainty(self.job)

    def role(self, number: int) -> Role:
        return self._roles.get(number, Role.OTHER)

    def by_interest(self, numbers: Iterable[int]) -> list[int]:
        return sorted(numbers, key=lambda number: (number != self.focus, self.role(number), number))

    def may_be_on_a_cycle(self, number: int) -> bool:
        culprit = self.culprits.get(number)
        return number in self.wait_of and (culprit.cause is Cause.DEADLOCK if culprit else number in self.doubts)

    def kind(self, label: str) -> str:
        """The kind of a group, which the groups along one dimension of a mesh have in common."""
        return self.world.groups[label].description or label

    def group_name(self, label: str) -> str:
        description = self.world.groups[label].description
        return f"{description} ({label})" if description else label

    def operation(self, wait: Wait) -> str:
        return wait.op if wait.sequence is None else f"{wait.op} #{wait.sequence}"

    def ended(self, ranks: Iterable[int]) -> bool:
        return self.over or have_ended(self.verdict, ranks)

    def waited(self, seconds: float) -> str:
        """The length of a wait in words, unless it only stands in for one that a log does not state."""
        return "" if self.world.log and not self.world.log.timed else duration(seconds)

    def doing(self, number: int) -> str:
        """Completes "rank 5 ...". The same text for ranks that are in the same place."""
        rank, activity = self.world.ranks.get(number), self.verdict.activity.get(number)
        if rank is None:
            reason = self.world.set_aside.get(number) or self.doubts.get(number)
            return f"is out of sight: {reason}" if reason and "out of" not in reason else "is out of sight"
        if rank.end and rank.end.how is Ending.LOST_PEER:
            return "lost a peer and ended"
        if activity in _ENDED:
            return _ENDED[activity]
        if activity is Activity.PAUSED:
            return f"declared a pause ({rank.probe.pause if rank.probe else ''})"
        if activity is Activity.SILENT:
            return "has stopped publishing"
        if wait := self.wait_of.get(number):
            culprit = self.culprits.get(number)
            if culprit and culprit.group and culprit.sequence and culprit.group in rank.pending:
                return f"is stuck at #{culprit.sequence} in {self.kind(culprit.group)}"
            return f"waits in {self.operation(wait)} in {self.kind(wait.group)}"
        if activity is Activity.RUNNING:
            return "is running" if rank.sight.watched else "was running"
        if activity is Activity.WAITING and self.job.source == Source.LOGS:
            return "waits in a call that the log does not number"
        if activity is Activity.WAITING and rank.folded:
            return "waits in a call that the hub has not fetched"
        if activity is Activity.WAITING:
            return "waits in a send or receive" if rank.transfers else "has work unfinished"
        if spots := rank.blind_spots:
            reason = rank.describe(spots[0])
            return reason if reason.startswith(("waits", "is ")) else f"is still; {reason}"
        return f"is in {own_line(rank.stack)}" if rank.stack else "waits in nothing"
