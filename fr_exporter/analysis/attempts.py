"""Decides which run of a job is the current one, and which source speaks for a world."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fr_exporter.analysis.endings import first_failure
from fr_exporter.analysis.policy import Policy
from fr_exporter.model.observation import Observation
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.verdict import ADVANCING, ENDED, Activity


def began_again(before: Observation, seen: Observation) -> bool:
    """A job that is run again with the same rendezvous has the same label, and counts its calls from the start."""
    if seen.started_at and before.started_at:
        return seen.started_at > before.started_at
    return any(
        label in rank.positions and rank.positions[label].enqueued < position.enqueued
        for number, rank in seen.world.ranks.items()
        if (earlier := before.world.ranks.get(number)) and earlier is not rank
        for label, position in earlier.positions.items()
    )


def one_job_a_world(seen: Sequence[tuple[WorldStatus, Observation]]) -> Iterable[WorldStatus]:
    """The dumps that a live world writes as it dies are that world, not a second one. They speak for it only where
    they name a culprit and its probes could not. Of a hub's own sources and its sidecars, the fuller counts."""
    relayed = {(job.name, job.label, job.live): len(job.world.ranks) for job, _ in seen if job.relayed}
    local = {(job.name, job.label, job.live): len(job.world.ranks) for job, _ in seen if not job.relayed}
    fuller = {key for key, ranks in local.items() if ranks > relayed.get(key, -1)}
    seen = [(job, own) for job, own in seen if job.relayed != ((job.name, job.label, job.live) in fuller)]
    jobs = {job.key: job for job, _ in seen if job.live}
    live = sorted((job for job in jobs.values() if job.started_at), key=lambda job: -(job.started_at or 0.0))
    for job, observation in (pair for pair in seen if not pair[0].live):
        owner = next((other for other in live if _wrote(other, job, observation)), None)
        if owner is None:
            jobs.setdefault(job.key, job)
        elif job.verdict.culprits and not owner.verdict.culprits and _has_stopped(owner, job):
            name, label, namespace = owner.key
            source = Source.SIDECAR_DUMPS if owner.relayed else job.source
            jobs[owner.key] = replace(
                job, source=source, name=name, label=label, namespace=namespace, attempt=owner.attempt
            )
    return jobs.values()


def _wrote(live: WorldStatus, dumped: WorldStatus, observation: Observation) -> bool:
    if dumped.relayed and (live.name, live.namespace) != (dumped.name, dumped.namespace):
        return False  # every pod has the same paths
    paths = (rank.probe.dump_path for rank in live.world.ranks.values() if rank.probe)
    return live.label == dumped.label or any(observation.written.get(p, 0.0) >= (live.started_at or 0.0) for p in paths)


def _has_stopped(live: WorldStatus, dumped: WorldStatus) -> bool:
    """The probe's own snapshots, which bear the world's label, tell less than the probes do until ranks fail."""
    current = max((rank.seen_at for rank in dumped.world.ranks.values()), default=0.0) >= (live.started_at or 0.0)
    stands = (ADVANCING | {Activity.EXITED}).isdisjoint(live.verdict.activity.values())
    return current and stands and (live.label != dumped.label or first_failure(live.world) is not None)


def with_the_past_marked(jobs: Sequence[WorldStatus], policy: Policy, now: float) -> list[WorldStatus]:
    """Worlds with living ranks run side by side by right. One that has ended is past once its job has begun again."""
    newest: dict[tuple[str, str], float] = {}
    for job in jobs:
        if job.live and job.started_at:
            newest[job.name, job.namespace] = max(job.started_at, newest.get((job.name, job.namespace), 0.0))
    return [
        job.as_past if _is_past(job, newest.get((job.name, job.namespace), 0.0), policy, now) else job for job in jobs
    ]


def _is_past(job: WorldStatus, newest_start: float, policy: Policy, now: float) -> bool:
    verdict = job.verdict
    if job.live and not all(doing in ENDED or n in verdict.lost for n, doing in verdict.activity.items()):
        return False
    last_seen = max((rank.seen_at for rank in job.world.ranks.values()), default=job.started_at or now)
    began_since = newest_start > max(job.started_at or 0.0, last_seen - policy.restart_overlap)
    return began_since or (not job.live and now - last_seen > policy.old_dumps)
