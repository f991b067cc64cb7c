"""What a rank that has made no progress for --stall-after waits in. The rules across pods build on these."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, Metric, Sample
from fr_exporter.model.snapshot import Job
from fr_exporter.model.verdict import Activity

WAITING_IN = Metric(
    "fr_collective_waiting_sequence",
    "gauge",
    (*RANK, "group", "op", "signature", "queue"),
    "For a waiting rank, its oldest unfinished collective in the group. `signature` is what must agree between members; "
    "`queue` is `started`, `next` (timing shows it not started, with nothing before it) or `unknown`.",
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


def collect_job(job: Job) -> Iterator[Sample]:
    for number, rank in job.world.ranks.items():
        who, activity = (job.name, job.label, str(number)), job.verdict.activity[number]
        if activity is Activity.RUNNING:
            continue
        for label, position in rank.positions.items():
            if job.world.groups[label].on_device and position.confirmed < (position.completed or 0):
                yield UNCONFIRMED((*who, label), position.confirmed)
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
