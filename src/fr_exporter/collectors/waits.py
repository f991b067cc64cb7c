"""What a rank that has made no progress for --stall-after waits in. The rules across pods build on these."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, Metric, Sample
from fr_exporter.model.rank import Rank
from fr_exporter.model.snapshot import Job
from fr_exporter.model.trace import EntryState
from fr_exporter.model.verdict import Activity

WAITING_IN = Metric(
    "fr_collective_waiting_sequence",
    "gauge",
    (*RANK, "group", "op", "signature", "queue"),
    "For a waiting rank, its oldest unfinished collective in the group. `signature` is what must agree between "
    "members; `queue` is `started`, `next` (timing shows it not started, with nothing before it) or `unknown`.",
)
WAITING_IN_SYNCHRONISING = Metric(
    "fr_collective_waiting_synchronising_sequence",
    "gauge",
    (*RANK, "group"),
    "For a waiting rank, its oldest unfinished GPU collective that no member can finish before all have started.",
)
UNCONFIRMED = Metric(
    "fr_collective_confirmed_sequence",
    "gauge",
    (*RANK, "group"),
    "The last GPU collective known to have finished in time, not by an abort. Only for a rank that stands still, "
    "where it is below the completed sequence.",
)
FINISHED = Metric(
    "fr_collective_finished_sequence",
    "gauge",
    (*RANK, "group", "signature"),
    "For a rank that stands still with peers out of sight, its last finished collective in each of the three groups "
    "it used last. A rank can finish a wrong call and leave its peers in the right one.",
)
LEFT_IN = Metric(
    "fr_collective_last_unfinished_sequence",
    "gauge",
    (*RANK, "group"),
    "For a silent or ended rank, the oldest collective it was last seen not to have finished; 0 for a send or receive.",
)
TRANSFERS = Metric(
    "fr_p2p_waiting_operations",
    "gauge",
    (*RANK, "group", "peer", "op"),
    "For a waiting rank, its unfinished sends or receives with the world rank `peer`.",
)
TIMEOUT = Metric("fr_collective_timeout_seconds", "gauge", RANK, "For a waiting rank, the timeout of what it waits in.")
REMAINING = Metric(
    "fr_collective_timeout_remaining_seconds",
    "gauge",
    RANK,
    "For a waiting rank, the time left until that timeout fires.",
)

_OUT_OF_TOUCH = (Activity.SILENT, Activity.EXITED, Activity.FAILED, Activity.DEAD)
_FINISHED_GROUPS = 3
_FINISHED_ROWS = 256


def collect_job(job: Job) -> Iterator[Sample]:
    for number, rank in job.world.ranks.items():
        who, activity = (job.name, job.label, str(number)), job.verdict.activity[number]
        if activity is Activity.RUNNING:
            continue
        for label, position in rank.positions.items():
            if job.world.groups[label].on_device and position.confirmed < (position.completed or 0):
                yield UNCONFIRMED((*who, label), position.confirmed)
        if len(job.world.ranks) < job.world.size:
            for label, (sequence, signature) in _last_finished(rank).items():
                yield FINISHED((*who, label, signature), sequence)
        if activity in _OUT_OF_TOUCH:
            left = {t.group: 0 for t in rank.transfers} | {g: pending.sequence for g, pending in rank.pending.items()}
            yield from (LEFT_IN((*who, label), sequence) for label, sequence in left.items())
        if activity is not Activity.WAITING:
            continue
        for label, (sequence, call, synchronising, started, oldest) in rank.pending.items():
            queue = "started" if started else "next" if started is False and oldest else "unknown"
            yield WAITING_IN(
                (*who, label, call.op if call else "", str(call.signature) if call else "", queue), sequence
            )
            if synchronising and job.world.groups[label].on_device:
                yield WAITING_IN_SYNCHRONISING((*who, label), synchronising)
        for transfer in rank.transfers:
            peer, op = (transfer.destination, "send") if transfer.source == number else (transfer.source, "recv")
            yield TRANSFERS((*who, transfer.group, str(peer), op), transfer.number)
        if timeout := rank.timeout:
            yield TIMEOUT(who, timeout)
            yield REMAINING(who, max(timeout - rank.idle_seconds, 0.0))


def _last_finished(rank: Rank) -> dict[str, tuple[int, str]]:
    found: dict[str, tuple[int, str]] = {}
    if (trace := rank.trace) is None:
        return found
    (rows,) = ((trace.state == EntryState.FINISHED) & (trace.sequence > 0)).nonzero()
    for row in reversed(rows[-_FINISHED_ROWS:].tolist()):
        if (label := trace.labels[trace.group[row]]) not in found:
            found[label] = (int(trace.sequence[row]), str(trace.calls[trace.call[row]].signature))
            if len(found) == _FINISHED_GROUPS:
                break
    return found
