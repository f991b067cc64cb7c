"""Makes one snapshot of what the feeds see."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fr_exporter.feeds.feed import View
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.verdict import Activity
from fr_exporter.monitor.docket import Docket, Judged
from fr_exporter.monitor.endings import first_fall


def judge_once(view: View, settings: Settings, now: float) -> Snapshot:
    return snapshot_of([Docket(settings.stall_after).judge(view)], settings, now)


def snapshot_of(feeds: Sequence[Judged], settings: Settings, now: float) -> Snapshot:
    views = [feed.view for feed in feeds]
    return Snapshot(
        taken_at=now,
        jobs=tuple(sorted(_one_job_a_world(feeds), key=lambda job: job.key)),
        observations=tuple(s for view in views for s in view.observations if s.source in ("probe", "control_plane")),
        records={name: records for view in views for name, records in view.records.items()},
        unreadable=tuple(file for view in views for file in view.unreadable),
        watched=tuple(place for view in views for place in view.watched),
        files_read=sum(view.files_read for view in views),
        files_refused=sum((Counter(view.files_refused) for view in views), Counter()),
        unjudged=sum(feed.faults for feed in feeds),
        training_job=settings.training_job,
        pod=settings.pod,
        node=settings.node,
        note=settings.note,
    )


def _one_job_a_world(feeds: Sequence[Judged]) -> Iterable[Job]:
    """The dumps that a live world writes as it dies are that world, not a second one. They speak for it only where
    they name a culprit and its probes could not. A hub that also watches its own host sees those worlds whole."""
    seen = [pair for feed in feeds for pair in zip(feed.jobs, feed.view.observations, strict=True)]
    whole = {job.key[:2] for job, _ in seen if job.relayed}
    jobs = {job.key: job for job, _ in seen if job.relayed or (job.live and job.key[:2] not in whole)}
    live = sorted((job for job in jobs.values() if job.started_at), key=lambda job: -(job.started_at or 0.0))
    for job, written in ((job, observation.written) for job, observation in seen if not job.live):
        owner = next((other for other in live if other.label == job.label or _wrote(other, written)), None)
        if owner is None:
            jobs.setdefault(job.key, job)
        elif job.verdict.culprits and not owner.verdict.culprits and _has_stopped(owner, job):
            name, label, namespace = owner.key
            jobs[owner.key] = replace(job, name=name, label=label, namespace=namespace, attempt=owner.attempt)
    return jobs.values()


def _wrote(job: Job, files: Mapping[str, float]) -> bool:
    paths = (rank.probe.dump_path for rank in job.world.ranks.values() if rank.probe)
    return any(files.get(path, 0.0) >= (job.started_at or 0.0) for path in paths)


def _has_stopped(live: Job, dumped: Job) -> bool:
    """The probe's own snapshots, which bear the world's label, tell less than the probes do until ranks fall."""
    current = max((rank.seen_at for rank in dumped.world.ranks.values()), default=0.0) >= (live.started_at or 0.0)
    stands = {Activity.RUNNING, Activity.PAUSED, Activity.EXITED}.isdisjoint(live.verdict.activity.values())
    return current and stands and (live.label != dumped.label or first_fall(live.world) is not None)
