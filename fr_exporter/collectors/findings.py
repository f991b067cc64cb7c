"""Each culprit and suspect, and where it runs, for alerts to quote and to join with hardware series."""

from collections import Counter
from collections.abc import Iterator

from fr_exporter.collectors.metric import RANK, UNKNOWN, WORLD, Metric, Sample, relayed
from fr_exporter.model.rank import Ending, Probe
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity, State
from fr_exporter.report.frames import own_line, suspects_stack

CULPRIT = Metric(
    "fr_rank_culprit",
    "gauge",
    (*RANK, "cause"),
    "1; present only for culprits. A hub exports at most 256 of a world, first those that page.",
)
DUE = Metric(
    "fr_rank_page_due",
    "gauge",
    (*RANK, "kind"),
    "For each culprit, 1 once it has used up the allowance of its [kind](incidents.md#when-a-culprit-pages), else 0.",
)
LATE = Metric(
    "fr_rank_late",
    "gauge",
    (*RANK, "call"),
    "1 for a culprit that its peers wait for in `init_process_group`, or in a call that makes or destroys a group.",
)
SUSPECT = Metric(
    "fr_rank_suspect",
    "gauge",
    RANK,
    "1; present only for suspects. At most 256 from a hub, and at most 64 that should be in sight and are not.",
)
FINDING = Metric(
    "fr_rank_finding_info",
    "gauge",
    (*RANK, "role", "cause", "host", "pod", "node", "gpu_uuid", "where", "sidecar"),
    "1 for each culprit, for at most 64 suspects, and for at most 1,024 waiting ranks of a stall that nothing "
    "explains. `where` is the rank's source line. A hub adds `sidecar`, the address of the rank's own exporter.",
)
VANISHED = Metric(
    "fr_world_vanished_ranks",
    "gauge",
    (*WORLD, "pod", "node", "sidecar"),
    "In a stall, the ranks of each pod that died or went out of a hub's sight, for at most 64 pods.",
)

_FROM_A_HUB, _FEW, _WAITING = 256, 64, 1024


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for job in snapshot.jobs:
        own = [*_culprits(snapshot, job), *_others(snapshot, job), *_vanished(snapshot, job)]
        yield from relayed(own, job.namespace) if job.relayed else own


def _culprits(snapshot: Snapshot, job: WorldStatus) -> Iterator[Sample]:
    culprits = job.verdict.culprits
    if job.relayed:
        culprits = tuple(sorted(culprits, key=lambda culprit: (not culprit.pages, not culprit.due))[:_FROM_A_HUB])
    for culprit in culprits:
        who = (job.name, job.label, str(culprit.rank))
        yield CULPRIT((*who, culprit.cause.value), 1)
        yield DUE((*who, culprit.kind.value), culprit.due)
        yield _finding(snapshot, job, culprit.rank, "culprit", culprit.whole_stack, culprit.cause.value)
        if culprit.late_for:
            yield LATE((*who, culprit.late_for), 1)


def _others(snapshot: Snapshot, job: WorldStatus) -> Iterator[Sample]:
    world, verdict, suspects = job.world, job.verdict, job.verdict.suspects
    seen = [number for number in suspects if number in world.ranks][: _FROM_A_HUB if job.relayed else None]
    unseen = [] if world.is_fragment else [number for number in suspects if number not in world.ranks][:_FEW]
    yield from (SUSPECT((job.name, job.label, str(number)), 1) for number in seen + unseen)

    placed = [(n, doubt) for doubt in verdict.doubts for n in doubt.ranks if not job.live or world.probe_of(n)][:_FEW]
    yield from (_finding(snapshot, job, n, "suspect", suspects_stack(job, doubt, n)) for n, doubt in placed)
    for number in verdict.waiting[:_WAITING] if verdict.state is State.STALLED and not placed else ():
        rank = world.ranks.get(number)
        yield _finding(snapshot, job, number, "waiting", (rank.stack or rank.last_call) if rank else ())


def _vanished(snapshot: Snapshot, job: WorldStatus) -> Iterator[Sample]:
    world, verdict = job.world, job.verdict
    if verdict.state is not State.STALLED and not world.is_fragment:  # a fragment's peers may wait in other pods
        return
    gone = {n for n, probe in world.last_known.items() if not (probe.end and probe.end.how is Ending.CLEAN)}
    gone |= verdict.lost | {number for number, doing in verdict.activity.items() if doing is Activity.DEAD}
    gone -= {culprit.rank for culprit in verdict.culprits}
    places = Counter((*_pod_and_node(snapshot, job, n), world.sidecars.get(n, "")) for n in sorted(gone))
    yield from (VANISHED((job.name, job.label, *place), count) for place, count in places.most_common(_FEW))


def _finding(
    snapshot: Snapshot, job: WorldStatus, number: int, role: str, stack: tuple[Frame, ...], cause: str = ""
) -> Sample:
    probe = job.world.probe_of(number) or Probe()
    place = (probe.host, *_pod_and_node(snapshot, job, number), probe.gpu_uuid, clean(own_line(stack), 200))
    return FINDING((job.name, job.label, str(number), role, cause, *place, job.world.sidecars.get(number, "")), 1)


def _pod_and_node(snapshot: Snapshot, job: WorldStatus, number: int) -> tuple[str, str]:
    """The scrape target's pod is the rank's only where the exporter runs beside the rank. A hub does not, and nor does
    an exporter that reads dumps and has no node, since it reads a shared volume."""
    if job.relayed:
        probe = job.world.probe_of(number) or Probe()
        return probe.pod or UNKNOWN, probe.node
    return (snapshot.pod, snapshot.node) if job.live or snapshot.node else (UNKNOWN, "")
