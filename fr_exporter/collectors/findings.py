"""Where each culprit and suspect runs and stands, for alerts to quote and to join with hardware series."""

from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, Metric, Sample
from fr_exporter.model.frames import own_frame
from fr_exporter.model.rank import Probe
from fr_exporter.model.snapshot import Job
from fr_exporter.model.text import clean
from fr_exporter.model.verdict import Cause, Culprit, State

FINDING = Metric(
    "fr_rank_finding_info",
    "gauge",
    (*RANK, "role", "cause", "host", "pod", "node", "gpu_uuid", "where"),
    "1 for each culprit, for at most 64 suspects, and for at most 1,024 waiting ranks of a stall that nothing "
    "explains. `where` is the rank's source line, or the exception that ended it.",
)

_SUSPECTS, _WAITING = 64, 1024


def collect_job(job: Job) -> Iterator[Sample]:
    verdict = job.verdict
    for culprit in verdict.culprits:
        yield _finding(job, culprit.rank, "culprit", culprit)
    known = [n for doubt in verdict.doubts for n in doubt.ranks if not job.live or job.world.probe_of(n)]
    yield from (_finding(job, number, "suspect") for number in known[:_SUSPECTS])
    if verdict.state is State.STALLED and not verdict.doubts:
        yield from (_finding(job, number, "waiting") for number in verdict.waiting[:_WAITING])


def _finding(job: Job, number: int, role: str, culprit: Culprit | None = None) -> Sample:
    rank, probe, where = job.world.ranks.get(number), job.world.probe_of(number) or Probe(), ""
    cause = culprit.cause if culprit else None
    if rank and rank.end and cause is Cause.DEAD:
        where = rank.end.detail
    elif culprit:
        where = str(culprit.where or "")
    elif rank:
        where = str(own_frame(rank.stack or rank.last_call) or "")
    place = (probe.host, probe.pod, probe.node, probe.gpu_uuid, clean(where, 200))
    return FINDING((job.name, job.label, str(number), role, cause.value if cause else "", *place), 1)
