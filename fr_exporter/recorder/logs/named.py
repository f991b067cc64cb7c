"""Lists the ranks that a log's messages name, and explains why other ranks have no line."""

from collections.abc import Collection, Iterator

from fr_exporter.model.log_facts import Named
from fr_exporter.recorder.logs import endings
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.builders import signal_name
from fr_exporter.recorder.logs.events import Progress
from fr_exporter.recorder.logs.members import Members

_LINES_OF_AN_ABORT = 60  # a log that begins further before the launcher's report would show a watchdog's timeout
_STUCK = "its watchdog got stuck, as it does when a CUDA or NCCL call blocks, or when a thread holds the GIL in one"
_REPORTED = {
    Progress.NOT_JOINED: "PyTorch's desync report says that it did not join collective #{next}",
    Progress.NOT_FINISHED: "PyTorch's desync report says that it joined collective #{last}, and did not finish it",
    Progress.MISSED_BARRIER: "it did not reach a monitored barrier, as PyTorch itself reports",
}


def named_ranks(attempt: Attempt, members: Members, missing: Collection[int]) -> Iterator[Named]:
    """`missing` are the ranks of which the log has no line."""
    listed = {rank for report in members.reports for rank in report.ranks}
    two_sides = any(report.progress is Progress.NOT_FINISHED for report in members.reports)
    for report in (own for own in members.reports if own.progress in _REPORTED):
        # The desync report lists all ranks at the lowest number, even where that is most of the group.
        if report.progress is Progress.MISSED_BARRIER or not two_sides or 2 * len(report.ranks) <= len(listed):
            waiting = () if report.progress is Progress.NOT_FINISHED else members.waiting
            reason = _REPORTED[report.progress].format(last=report.sequence, next=report.sequence + 1)
            yield Named(tuple(rank for rank in report.ranks if rank not in waiting), reason)
    stuck = sorted(members.stuck - members.gave_up)
    yield Named(tuple(stuck), _STUCK)
    if len(stuck) > 1:
        yield Named(tuple(missing), "it is silent in the log, and the stuck watchdogs' ranks may be waiting for it")
    aborted = [row for row in attempt.exits.values() if signal_name(row.process.status) == endings.ABORT]
    if len(aborted) == 1 and aborted[0].first and not (attempt.hung or attempt.gave_up or attempt.stuck):
        failures = [failure.source.line for failure in attempt.failures.values()]
        if endings.lost_a_peer(attempt) or min(failures, default=0) > _LINES_OF_AN_ABORT:
            yield Named((aborted[0].rank,), "it was the first to end, by SIGABRT, and the log shows no timeout", False)


def why_missing(attempt: Attempt, members: Members) -> str:
    """Empty where a rank with no line can be taken to have printed none."""
    if attempt.hidden:
        return "Ray hid the lines of other ranks, and its own may be among them (RAY_DEDUP_LOGS=0 shows all)"
    if None in endings.gave_up(attempt):
        return "the log has timeouts that name no rank, and one of them may be its own"
    if members.lines_missing:
        return "this log lacks some of the failure's lines, and its own may be among them"
    return ""
