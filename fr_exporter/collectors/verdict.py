"""This exporter's own verdict on each world, from the ranks in its sight."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, WORLD, Metric, Sample
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import Job
from fr_exporter.model.verdict import State

DESYNC = Metric("fr_collective_desync", "gauge", WORLD, "1 in state desync, absent in no_data, else 0.")
STATE = Metric(
    "fr_world_state", "gauge", (*WORLD, "state"), "1 for each world's state: desync, stalled, healthy or no_data."
)
CULPRIT = Metric("fr_rank_culprit", "gauge", (*RANK, "cause"), "1; present only for culprits.")
SUSPECTS = Metric("fr_world_suspects", "gauge", WORLD, "Ranks that cannot be ruled out, in sight or not.")
SUSPECT = Metric(
    "fr_rank_suspect",
    "gauge",
    RANK,
    "1; present only for suspects, and for at most 64 that should be in sight and are not.",
)
MISMATCH = Metric(
    "fr_collective_mismatch_sequence",
    "gauge",
    (*WORLD, "group", "blocking"),
    "The first collective at which members in sight called different things. `blocking` is false if all finished it.",
)
INFO = Metric(
    "fr_world_info", "gauge", (*WORLD, "source", "attempt"), "1. `source` is probe, dumps, control_plane or sidecars."
)
SIZE = Metric("fr_world_size", "gauge", WORLD, "Ranks in the world, in sight or not.")
STARTED = Metric("fr_world_start_timestamp_seconds", "gauge", WORLD, "When the first rank in sight joined the world.")
SEEN = Metric(
    "fr_world_last_seen_timestamp_seconds", "gauge", WORLD, "The newest heartbeat or dump of any rank in sight."
)
PARTIAL = Metric(
    "fr_world_partial_view", "gauge", WORLD, "1 where collectives run in CUDA graphs, which the recorder cannot see."
)

_UNSEEN_SUSPECTS = 64


def collect_job(job: Job) -> Iterator[Sample]:
    world, verdict, ranks = (job.name, job.label), job.verdict, job.world.ranks
    yield INFO((*world, job.source, job.attempt), 1)
    yield STATE((*world, verdict.state.value), 1)
    yield SIZE(world, job.world.size)
    if verdict.state is not State.NO_DATA:
        yield DESYNC(world, verdict.state is State.DESYNC)
        yield PARTIAL(world, any(rank.partial for rank in ranks.values()))
    if job.started_at:
        yield STARTED(world, job.started_at)
    if ranks:
        yield SEEN(world, max(rank.seen_at for rank in ranks.values()))
    for culprit in verdict.culprits:
        yield CULPRIT((*world, str(culprit.rank), culprit.cause.value), 1)
    suspects = verdict.suspects
    yield SUSPECTS(world, len(suspects))
    for number in [n for n in suspects if n in ranks] + [n for n in suspects if n not in ranks][
        : 0 if job.world.coverage is Coverage.OUT_OF_SCOPE else _UNSEEN_SUSPECTS
    ]:
        yield SUSPECT((*world, str(number)), 1)
    for mismatch in verdict.mismatches:
        yield MISMATCH((*world, mismatch.group, str(mismatch.blocking).lower()), mismatch.sequence)
