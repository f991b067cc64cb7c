"""Makes one snapshot of what the feeds see."""

from collections import Counter
from collections.abc import Sequence

from fr_exporter.analysis import Policy
from fr_exporter.analysis.attempts import one_job_a_world, with_the_past_marked
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.snapshot import Snapshot, View
from fr_exporter.model.source import Source
from fr_exporter.monitor.worlds import FeedResult, FeedTracker


def judge_once(view: View, settings: Settings, now: float) -> Snapshot:
    return snapshot_of([FeedTracker(Policy(settings.stall_after)).judge(view)], settings, now)


def snapshot_of(feeds: Sequence[FeedResult], settings: Settings, now: float) -> Snapshot:
    views = [feed.view for feed in feeds]
    jobs = one_job_a_world([pair for feed in feeds for pair in zip(feed.jobs, feed.view.observations, strict=True)])
    return Snapshot(
        taken_at=now,
        jobs=tuple(with_the_past_marked(sorted(jobs, key=lambda job: job.key), Policy(settings.stall_after), now)),
        observations=tuple(
            s
            for view in views
            for s in view.observations
            if s.source in (Source.PROBE, Source.CONTROL_PLANE, Source.DUMPS)
        ),
        records={name: records for view in views for name, records in view.records.items()},
        syncs=tuple(status for view in views for status in view.syncs),
        unreadable=tuple(file for view in views for file in view.unreadable),
        skipped=tuple(file for view in views for file in view.skipped),
        watched=tuple(place for view in views for place in view.watched),
        without_probe=tuple(pod for view in views for pod in view.without_probe),
        files_read=sum(view.files_read for view in views),
        files_refused=sum((Counter(view.files_refused) for view in views), Counter()),
        starting=sum(view.starting for view in views),
        unjudged=sum(feed.faults for feed in feeds),
        training_job=settings.training_job,
        pod=settings.pod,
        node=settings.node,
        note=settings.note,
    )
