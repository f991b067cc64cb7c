"""Makes one snapshot of the feeds' views."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fr_exporter.feeds.feed import View
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.verdict import Activity


def snapshot_of(views: Sequence[View], settings: Settings, now: float) -> Snapshot:
    refused: Counter[str] = Counter()
    for view in views:
        refused.update(view.files_refused)
    return Snapshot(
        taken_at=now,
        jobs=tuple(sorted(_reconcile(views), key=lambda job: (job.name, job.label))),
        records={name: records for view in views for name, records in view.records.items()},
        unreadable=tuple(file for view in views for file in view.unreadable),
        watched=tuple(place for view in views for place in view.watched),
        files_read=sum(view.files_read for view in views),
        files_refused=refused,
        training_job=settings.training_job,
        pod=settings.pod,
        node=settings.node,
        note=settings.note,
    )


def _reconcile(views: Sequence[View]) -> Iterable[Job]:
    """The dumps that a live world writes as it dies are that world, not a second one. They speak for it only where
    they name a culprit and its probes could not."""
    written = {job: files for view in views for job, files in view.written.items()}
    jobs = {(job.name, job.label): job for view in views for job in view.jobs if job not in written}
    live = sorted((job for job in jobs.values() if job.started_at), key=lambda job: -(job.started_at or 0.0))
    for job, files in written.items():
        owner = next((other for other in live if other.label == job.label or _wrote(other, files)), None)
        if owner is None:
            jobs.setdefault((job.name, job.label), job)
        elif job.verdict.culprits and not owner.verdict.culprits and owner.label != job.label and _has_stopped(owner):
            jobs[owner.name, owner.label] = replace(job, name=owner.name, label=owner.label, attempt=owner.attempt)
    return jobs.values()


def _wrote(job: Job, files: Mapping[str, float]) -> bool:
    paths = (rank.probe.dump_path for rank in job.world.ranks.values() if rank.probe)
    return any(files.get(path, 0.0) >= (job.started_at or 0.0) for path in paths)


def _has_stopped(job: Job) -> bool:
    return {Activity.RUNNING, Activity.PAUSED, Activity.EXITED}.isdisjoint(job.verdict.activity.values())
