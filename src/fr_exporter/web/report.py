"""The document of `analyze --json` and /api/v1/jobs."""

from typing import Any

from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Culprit
from fr_exporter.story.summary import own_frame, summary


def report(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "jobs": [_job(job, snapshot) for job in snapshot.jobs],
        "unreadable": [{"path": f.path, "reason": f.reason, "detail": f.detail} for f in snapshot.unreadable],
    }


def _job(job: Job, snapshot: Snapshot) -> dict[str, Any]:
    verdict = job.verdict
    return {
        "name": job.name,
        "world": job.label,
        "state": verdict.state.value,
        "summary": summary(job, snapshot.records.get(job.name)),
        "culprits": [_culprit(job, culprit) for culprit in verdict.culprits],
        "suspects": list(verdict.suspects),
        "waiting": list(verdict.waiting),
        "doubts": [{"ranks": list(doubt.ranks), "reason": doubt.reason} for doubt in verdict.doubts],
        "source": job.source,
        "size": job.world.size,
        "ranks_in_sight": len(job.world.ranks),
        "partial_view": any(rank.partial for rank in job.world.ranks.values()),
    }


def _culprit(job: Job, culprit: Culprit) -> dict[str, Any]:
    rank = job.world.ranks[culprit.rank]
    return {
        "rank": culprit.rank,
        "cause": culprit.cause.value,
        "evidence": culprit.evidence,
        "group": culprit.group,
        "sequence": culprit.sequence,
        "host": (rank.probe.host or None) if rank.probe else None,
        "now_in": _frame(own_frame(rank.stack)),
        "last_call": _frame(own_frame(rank.last_call)),
    }


def _frame(frame: Frame | None) -> dict[str, Any] | None:
    return {"function": frame.function, "file": frame.file, "line": frame.line} if frame else None
