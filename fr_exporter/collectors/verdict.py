"""Metrics of this exporter's verdict on each world."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import WORLD, Metric, Sample
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import State
from fr_exporter.report.frames import own_line

DESYNC = Metric("fr_collective_desync", "gauge", WORLD, "1 in state desync, absent in no_data, else 0.")
STATE = Metric(
    "fr_world_state",
    "gauge",
    (*WORLD, "state"),
    "1 for each world's state: desync, stalled, standstill, healthy or no_data.",
)
DUE = Metric("fr_world_page_due", "gauge", WORLD, "1 once the world is due to page, with or without a culprit, else 0.")
OUTDATED = Metric(
    "fr_world_outdated",
    "gauge",
    WORLD,
    "1; present only for old dumps and for an attempt that a later one has replaced. The alerts ignore such a world.",
)
STANDSTILL = Metric(
    "fr_world_standstill_seconds",
    "gauge",
    (*WORLD, "where"),
    "While no rank in sight advances or waits in a collective, for how long most have been at the line `where`.",
)
CULPRITS = Metric(
    "fr_world_culprits", "gauge", WORLD, "Ranks with evidence against them; present only if there are any."
)
SUSPECTS = Metric("fr_world_suspects", "gauge", WORLD, "Ranks that cannot be ruled out, in sight or not.")
MISMATCH = Metric(
    "fr_collective_mismatch_sequence",
    "gauge",
    (*WORLD, "group", "blocking"),
    "The first collective at which members in sight called different things, for at most 256 groups. `blocking` is "
    "false if all finished it.",
)
INFO = Metric(
    "fr_world_info",
    "gauge",
    (*WORLD, "source", "attempt"),
    "1. `source` is probe, dumps, control_plane, sidecars or sidecar_dumps.",
)
SIZE = Metric("fr_world_size", "gauge", WORLD, "Ranks in the world, in sight or not.")
STARTED = Metric("fr_world_start_timestamp_seconds", "gauge", WORLD, "When the first rank in sight joined the world.")
SEEN = Metric(
    "fr_world_last_seen_timestamp_seconds", "gauge", WORLD, "The newest heartbeat or dump of any rank in sight."
)
PARTIAL = Metric(
    "fr_world_partial_view", "gauge", WORLD, "1 where collectives run in CUDA graphs, which the recorder cannot see."
)

_MISMATCHES = 256


def collect_job(job: WorldStatus) -> Iterator[Sample]:
    world, verdict, ranks = (job.name, job.label), job.verdict, job.world.ranks
    yield INFO((*world, job.source, job.attempt), 1)
    yield STATE((*world, verdict.state.value), 1)
    yield DUE(world, verdict.due)
    yield SIZE(world, job.world.size)
    yield SUSPECTS(world, len(verdict.suspects))
    if verdict.culprits:
        yield CULPRITS(world, len(verdict.culprits))
    if not job.current:
        yield OUTDATED(world, 1)
    if still := verdict.standstill:
        yield STANDSTILL((*world, clean(own_line(still.where), 200)), still.seconds)
    if verdict.state is not State.NO_DATA:
        yield DESYNC(world, verdict.state is State.DESYNC)
        yield PARTIAL(world, any(rank.partial for rank in ranks.values()))
    if job.started_at:
        yield STARTED(world, job.started_at)
    if ranks:
        yield SEEN(world, max(rank.seen_at for rank in ranks.values()))
    for mismatch in verdict.mismatches[:_MISMATCHES]:
        yield MISMATCH((*world, mismatch.group, str(mismatch.blocking).lower()), mismatch.sequence)
