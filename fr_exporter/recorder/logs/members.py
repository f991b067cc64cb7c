"""Works out what each rank of an attempt says of each of its groups, and which ranks waited."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fr_exporter.model.trace import Call, Signature
from fr_exporter.recorder.calls import call_of
from fr_exporter.recorder.groups import DEFAULT
from fr_exporter.recorder.logs import endings
from fr_exporter.recorder.logs.attempts import Attempt
from fr_exporter.recorder.logs.events import Fingerprint, LoggedCounters, Progress, Report, Tag, Timeout, Work

_OPS = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "_ALLGATHER_BASE": "_all_gather_base",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all",
}


@dataclass
class Member:
    """What the log says of one rank in one group."""

    tag: Tag
    timeout: Timeout | None = None
    counters: LoggedCounters | None = None
    call: Call | None = None  # the one that it did not finish
    sequence: int = 0  # of that call
    backend: str = ""
    finished_at_most: int | None = None  # by what the log says of its group

    @property
    def work(self) -> Work | None:
        return self.timeout.work if self.timeout else None

    @property
    def waits(self) -> bool:
        own = self.counters
        if self.timeout or self.call or (own and own.failed is not None):
            return True
        return own is not None and own.completed is not None and (own.enqueued or 0) > own.completed >= 0


@dataclass
class Members:
    groups: dict[str, dict[int, Member]] = field(default_factory=lambda: defaultdict(dict))  # by name, then by rank
    gave_up: set[int] = field(default_factory=set)  # ranks whose wait ended in a timeout, whether or not it is shown
    waiting: set[int] = field(default_factory=set)  # those, and the ones that PyTorch reports as waiting
    reports: list[Report] = field(default_factory=list)  # whose numbers in a group are the ranks' own
    stuck: set[int] = field(default_factory=set)  # their watchdogs
    guessed: bool = False  # numbers in a group stand for ranks
    first_to_time_out: int | None = None
    lines_missing: bool = False  # some rank has timed out, and the line that says so is not here


def members_of(attempt: Attempt) -> Members:
    members = Members()
    _add_watchdogs(members, attempt)
    _add_checks(members, attempt)
    marked = {rank for rank, _ in attempt.stuck if rank is not None}
    members.stuck = marked or {tag.own_rank for _, tag in attempt.stuck if tag}
    members.guessed |= not marked and any(tag and tag.name != DEFAULT for _, tag in attempt.stuck)
    timed_out = {rank for group in members.groups.values() for rank, member in group.items() if member.timeout}
    first_hand = {own.rank for own in attempt.timeouts.values() if not own.repeated}
    members.lines_missing = bool((members.gave_up | attempt.waited | timed_out) - first_hand) and None not in first_hand
    members.lines_missing &= not any(report.progress is Progress.MISSED_BARRIER for report in attempt.reports.values())
    members.gave_up |= timed_out | attempt.waited | {rank for rank in endings.gave_up(attempt) if rank is not None}
    members.waiting |= members.gave_up
    _add_reports(members, attempt)
    _limit_finished(members)
    return members


def _add_watchdogs(members: Members, attempt: Attempt) -> None:
    timeouts = sorted(attempt.timeouts.values(), key=lambda timeout: math.inf if timeout.at is None else timeout.at)
    # An earlier attempt's signal can be left in the store, and counters from before a wait say nothing of it.
    waiting_by = min((timeout.at - timeout.waited / 2 for timeout in timeouts if timeout.at is not None), default=0.0)
    counters = [own for own in attempt.counters.values() if own.at is None or own.at >= waiting_by]
    events: list[Timeout | LoggedCounters] = [*timeouts, *counters]
    ranked = any(event.rank is not None for event in events)
    # A line that is cut, or shares its place with another rank's, has lost its sizes. Then no sizes are compared.
    sized = all(timeout.work.elements for timeout in timeouts if timeout.work and timeout.work.op)
    for event in events:
        tag, rank = event.tag, event.rank
        if rank is None and tag.name != DEFAULT and ranked:
            continue
        members.guessed |= rank is None and tag.name != DEFAULT
        rank = tag.own_rank if rank is None else rank
        member = members.groups[tag.name].setdefault(rank, Member(tag))
        if isinstance(event, LoggedCounters):
            member.counters = event
            if (timed_out := event.signaller if event.failed is None else rank) is not None:
                members.gave_up.add(timed_out)
        elif not member.timeout:
            member.timeout = event
            if work := event.work:
                member.backend = work.backend
                inputs, outputs = ([[count]] for count in work.elements) if sized and work.elements else ([], [])
                member.sequence, member.call = (
                    work.sequence,
                    call_of(_op(work.op), inputs, outputs, []) if work.op else None,
                )
            if members.first_to_time_out is None and not event.repeated:
                members.first_to_time_out = rank


def _add_checks(members: Members, attempt: Attempt) -> None:
    """Members that compare fingerprints are at one call, even where they have counted differently."""
    checks = list(attempt.checks.values())
    if not checks or members.groups:
        return
    in_the_world = all(check.rank in (None, check.own.own_rank) for check in checks)
    members.guessed = any(check.rank is None for check in checks)
    prints = {c.other.own_rank: c.other for c in checks if c.other and in_the_world}
    prints |= {
        c.own.own_rank if c.rank is None else c.rank: c.own for c in checks if in_the_world or c.rank is not None
    }
    usual = Counter(own.sequence for own in prints.values()).most_common(1)[0][0]
    counts = {_elements(own.shape) for own in prints.values()}
    by_shape = len(counts) < len({own.shape for own in prints.values()})
    for rank, own in prints.items():
        tag = Tag(DEFAULT if in_the_world else "", "", own.own_rank, True)
        call = _checked_call(own, usual, by_shape)
        members.groups[tag.name][rank] = Member(tag, None, None, call, max(usual, 1), checks[0].backend)


def _checked_call(own: Fingerprint, usual: int, by_shape: bool) -> Call:
    size = f"[{own.shape}]" if by_shape else _elements(own.shape)
    count = f" numbered {own.sequence}" * (own.sequence != usual)
    call = call_of(_op(own.op), [], [], [])
    return call._replace(
        signature=Signature(call.op, f"{size}{count}"[:64].strip(), own.dtypes), inputs=f"[{own.shape}]"[:64]
    )


def _elements(shape: str) -> str:
    sizes = shape.split(",")
    return (
        str(math.prod(map(int, sizes)))
        if len(sizes) <= 64 and all(0 < len(s) < 20 and s.isdecimal() for s in sizes)
        else shape
    )


def _add_reports(members: Members, attempt: Attempt) -> None:
    """A report numbers the ranks within its group, so it is used only where those numbers are the world's."""
    waited_in = {name: group for name, group in members.groups.items() if any(own.timeout for own in group.values())}
    like_the_world = all(own.tag.own_rank == rank for group in waited_in.values() for rank, own in group.items())
    for report in attempt.reports.values():
        if report.reporter in (None, 0) if report.progress is Progress.MISSED_BARRIER else like_the_world:
            members.reports.append(report)
            members.waiting |= set(report.ranks) if report.progress is Progress.STARTED else set()
            members.waiting |= {0} if report.progress is Progress.MISSED_BARRIER else set()  # only rank 0 reports
    if len(waited_in) != 1 or any(report.progress is Progress.NOT_FINISHED for report in members.reports):
        return
    ((name, group),) = waited_in.items()
    # The report and the watchdog can count one apart, and a rank that lags has not called what timed out.
    before = min((own.sequence for own in group.values() if own.sequence), default=1) - 1
    for report in (own for own in members.reports if own.progress is Progress.NOT_JOINED):
        for rank in set(report.ranks) - members.waiting:
            member = group.setdefault(rank, Member(Tag(name, "", rank, name == DEFAULT)))
            done = min(report.sequence, before)
            member.counters = member.counters or LoggedCounters(rank, None, member.tag, done, done, None)


def _limit_finished(members: Members) -> None:
    """No member has finished what another has not called, or what PyTorch reports that it has not finished."""
    unfinished = {n: r.sequence - 1 for r in members.reports if r.progress is Progress.NOT_FINISHED for n in r.ranks}
    for group in members.groups.values():
        counters = (own.counters for own in group.values() if own.counters and not own.waits)
        called = min((own.enqueued for own in counters if own.enqueued and own.enqueued > 0), default=None)
        for rank, member in group.items():
            member.finished_at_most = unfinished.get(rank, called)


def _op(name: str) -> str:
    return _OPS.get(name, name.lower())
