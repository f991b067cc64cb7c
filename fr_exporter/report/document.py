"""Builds the JSON document of `analyze --json` and /api/v1/jobs."""

from typing import Any

from fr_exporter.model.frames import own_frame
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Culprit
from fr_exporter.report import speed
from fr_exporter.report.frames import library_call
from fr_exporter.report.headline import advice
from fr_exporter.report.summary import summary


def report(snapshot: Snapshot) -> dict[str, Any]:
    skipped = [{"path": f.path, "kind": f.kind, "command": f.command} for f in snapshot.skipped]
    return {
        "jobs": [_job(job) for job in snapshot.jobs],
        "unreadable": [{"path": f.path, "reason": f.reason, "detail": f.detail} for f in snapshot.unreadable],
    } | ({"skipped": skipped} if skipped else {})


def _job(job: WorldStatus) -> dict[str, Any]:
    verdict = job.verdict
    return {
        "name": job.name,
        "world": job.label,
        "namespace": job.namespace or None,
        "state": verdict.state.value,
        "summary": summary(job),
        "culprits": [_culprit(job, culprit) for culprit in verdict.culprits],
        "suspects": list(verdict.suspects),
        "waiting": list(verdict.waiting),
        "doubts": [
            {"ranks": list(doubt.ranks), "code": doubt.code.value, "reason": doubt.reason} for doubt in verdict.doubts
        ],
        "standstill": (still := verdict.standstill)
        and {"seconds": still.seconds, "ranks": list(still.ranks), "now_in": _frame(own_frame(still.where))},
        "page_due": verdict.due,
        "speed": speed.document(job),
        "next_step": advice(job),
        "notes": list(job.world.notes),
        "source": job.source,
        "size": job.world.size,
        "size_stated": job.world.sized,
        "ranks_in_sight": len(job.world.ranks),
        "partial_view": any(rank.partial for rank in job.world.ranks.values()),
    }


def _culprit(job: WorldStatus, culprit: Culprit) -> dict[str, Any]:
    rank = job.world.ranks[culprit.rank]
    call = library_call(culprit.stack or rank.stack)
    return {
        "rank": culprit.rank,
        "cause": culprit.cause.value,
        "evidence": culprit.evidence,
        "kind": culprit.kind.value,
        "page_due": culprit.due,
        "page_due_at": culprit.due_at,
        "where": _frame(culprit.where),
        "late_for": culprit.late_for or None,
        "group": culprit.group,
        "sequence": culprit.sequence,
        "host": (rank.probe.host or None) if rank.probe else None,
        "pod": (rank.probe.pod or None) if rank.probe else None,
        "node": (rank.probe.node or None) if rank.probe else None,
        "now_in": _frame(own_frame(rank.stack)),
        "library_call": call and {"what": call.what, "frame": _frame(call.frame)},
        "last_call": _frame(own_frame(rank.last_call)),
        "outside": _outside(rank.probe.outside) if rank.probe and rank.probe.outside else None,
    }


def _outside(stack: OutsideStack) -> dict[str, Any]:
    return {
        "of": "loader_worker" if stack.of_worker else "rank",
        "pid": stack.pid,
        "now_in": _frame(own_frame(stack.frames)),
        "frames": list(map(_frame, stack.frames)),
        "problem": stack.problem or None,
        "command": stack.command,
    }


def _frame(frame: Frame | None) -> dict[str, Any] | None:
    return {"function": frame.function, "file": frame.file, "line": frame.line} if frame else None
