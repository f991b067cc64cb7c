"""What a rank that has made no progress for --stall-after waits in."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import Activity

WAITING_IN = Metric(
    "fr_collective_waiting_sequence",
    "gauge",
    (*RANK, "group", "op", "signature"),
    "For a waiting rank, its oldest unfinished collective in the group. `signature` is what must agree between "
    "members.",
)
TRANSFERS = Metric(
    "fr_p2p_waiting_operations",
    "gauge",
    (*RANK, "group", "peer", "op"),
    "For a waiting rank, its unfinished sends or receives with the world rank `peer`, unless behind a collective.",
)
REMAINING = Metric(
    "fr_collective_timeout_remaining_seconds",
    "gauge",
    RANK,
    "For a waiting rank, the time left until the timeout of what it waits in.",
)


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    for number, rank in () if job.relayed else job.world.ranks.items():
        if job.verdict.activity[number] is not Activity.WAITING:
            continue
        who = (job.name, job.label, str(number))
        for label, pending in rank.pending.items():
            called = (pending.call.op, str(pending.call.signature)) if pending.call else ("", "")
            yield WAITING_IN((*who, label, *called), pending.sequence)
        for transfer in (transfer for transfer in rank.transfers if not transfer.queued):
            peer, op = (transfer.destination, "send") if transfer.source == number else (transfer.source, "recv")
            yield TRANSFERS((*who, transfer.group, str(peer), op), transfer.number)
        if timeout := rank.timeout:
            yield REMAINING(who, max(timeout - rank.idle_seconds, 0.0))
