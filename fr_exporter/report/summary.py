"""Writes the verdict as one sentence, which the log, the terminal and the page share."""

from fr_exporter.model.frames import own_frame
from fr_exporter.model.rank import STARTING, Probe
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Kind, Reason, State
from fr_exporter.report import speed
from fr_exporter.report.frames import below_own_frame, disputed_call, from_outside, own_line, tied_mismatch
from fr_exporter.report.grammar import have_ended, past
from fr_exporter.report.rank_ranges import named

_SHOWN = 3
_COMPARED = 64
_GARBAGE = "; every rank finished that call, so its results may be garbage"
_TOLD_BY_THEIR_LINES = (Reason.ELSEWHERE, Reason.TIE, Reason.LOOPING, Reason.NOT_AWAITED)


def duration(seconds: float) -> str:
    for unit, size, limit in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48)):
        if seconds < size * limit:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"


def accusation(job: WorldStatus, culprit: Culprit) -> str:
    rank = job.world.ranks[culprit.rank]
    evidence = past(culprit.evidence, bool(rank.end) and culprit.cause is not Cause.DEAD)
    text = f"rank {culprit.rank}{_place(job.world.probe_of(culprit.rank))} {evidence}"
    outside = rank.probe.outside if rank.probe else None
    frame, lost = own_frame(culprit.stack), culprit.rank in job.verdict.lost
    if frame and culprit.cause is Cause.DEAD:
        text += f"; that was raised in {own_line(culprit.stack)}"
    elif frame and culprit.cause is Cause.MISMATCH and culprit.stack == rank.call_site(culprit.group, culprit.sequence):
        text += f"; that call came from {own_line(culprit.stack)}"
    elif frame and (culprit.stack == rank.last_call or not rank.stack):
        text += f"; its {'unfinished' if rank.unfinished else 'last'} call came from {own_line(culprit.stack)}"
    elif frame and not (lost or rank.end) and _may_be_past_its_call(job, culprit):
        text += f"; that call's line is not known, and the rank is now in {own_line(culprit.stack)}"
    elif frame:
        if lost:
            text += f"; it was last seen stuck at {frame}"
        elif outside and outside.frames and not outside.of_worker:
            text += f"; it is in {frame}"
        elif culprit.cause is Cause.UNRESPONSIVE or rank.end:
            text += f"; it was last seen in {frame}"
        else:
            text += f"; it has been in {frame} for {duration(rank.idle_seconds)}"
        text += below_own_frame(culprit.stack)
    if culprit.kind is Kind.WRONG_RESULT:
        text += _GARBAGE
    if lost:
        return f"{text}; {job.world.set_aside.get(culprit.rank, 'it is now out of sight')}"
    return text + from_outside(outside)


def _may_be_past_its_call(job: WorldStatus, culprit: Culprit) -> bool:
    """For a call that has no frames in the recorder. A CPU does not wait for a call to a GPU."""
    if culprit.cause is not Cause.MISMATCH:
        return False
    rank, group = job.world.ranks[culprit.rank], job.world.groups.get(culprit.group or "")
    head = rank.pending.get(culprit.group or "")
    unfinished = group is not None and not group.on_device and head is not None and head.sequence == culprit.sequence
    return not (unfinished and "/torch/distributed/" in culprit.stack[0].file)


def _suspicion(job: WorldStatus, doubt: Doubt) -> str:
    mismatch = tied_mismatch(job, doubt)
    numbers = [ranks[0] for _, ranks in mismatch.sides] if mismatch else doubt.ranks
    places: dict[str, list[int]] = {}
    for rank in filter(None, map(job.world.ranks.get, numbers[:_COMPARED])):
        if site := disputed_call(job, doubt, rank):
            places.setdefault(f"called from {own_line(site)}", []).append(rank.rank)
        elif rank.stack:
            places.setdefault(f"is in {own_line(rank.stack)}", [rank.rank])
    lines = [f"{named(ranks)} {place}" for place, ranks in places.items()][:2]
    where = f" ({', and '.join(lines)})" if lines and doubt.code in _TOLD_BY_THEIR_LINES else ""
    garbage = _GARBAGE if mismatch and not mismatch.blocking else ""
    nodes = _on_nodes(job, doubt.ranks) if doubt.code is Reason.AWAITED_GROUP else ""
    return f"{named(doubt.ranks)}{nodes} cannot be ruled out: {doubt.reason}{where}{garbage}"


def _on_nodes(job: WorldStatus, numbers: tuple[int, ...]) -> str:
    """The clause that says where these ranks run. Empty unless that is known of all."""
    probes = map(job.world.probe_of, numbers)
    nodes = list(dict.fromkeys((probe.node or probe.host) if probe else "" for probe in probes))
    if not all(nodes):
        return ""
    return f" on {len(nodes)} nodes" if len(nodes) > _SHOWN else f" on {' and '.join(nodes)}"


def _place(probe: Probe | None) -> str:
    if probe is None:
        return ""
    return (probe.pod and f" in pod {probe.pod}") + ((node := probe.node or probe.host) and f" on {node}")


def summary(job: WorldStatus) -> str:
    verdict = job.verdict
    if job.speed and speed.leads(job):
        text = speed.sentences(job, job.speed)
        return text[0].lower() + text[1:].removesuffix(".")
    if node := verdict.vanished_node:
        ranks, why = named(verdict.suspects), verdict.doubts[0].reason
        return f"node {node} has vanished with {ranks}, and all other ranks wait for it alone: {why}"
    parts = [accusation(job, culprit) for culprit in verdict.culprits[:_SHOWN]]
    if len(verdict.culprits) > _SHOWN:
        parts.append(f"there is evidence against {named([c.rank for c in verdict.culprits[_SHOWN:]])} too")
    if not parts:
        parts = [_suspicion(job, doubt) for doubt in verdict.doubts[:_SHOWN]]
    if verdict.state in (State.DESYNC, State.STALLED):
        parts += _awaited_actors(job)
        if (count := len(verdict.waiting)) and not verdict.standstill:
            them = "" if not verdict.culprits else " on it" if len(verdict.culprits) == 1 else " on them"
            unexplained = "" if parts else ", and nothing in sight explains it"
            waits = f"{count} {'rank waits' if count == 1 else 'ranks wait'}{them}"
            parts.append(past(waits, have_ended(verdict, verdict.waiting)) + unexplained)
        parts += filter(None, (_standing(job), verdict.blind, "the job has ended" * have_ended(verdict)))
    elif verdict.standstill:
        parts += [_standing(job), *_awaited_actors(job)]
    return "; ".join(parts) or _all_is_quiet(job)


def _awaited_actors(job: WorldStatus) -> list[str]:
    actors = ", ".join(job.world.awaited_actors[:_SHOWN])
    return [f"{past('a weight sync is waiting', have_ended(job.verdict))} for {actors}"] if actors else []


def _standing(job: WorldStatus) -> str:
    if (still := job.verdict.standstill) is None:
        return ""
    who = "every rank" if len(still.ranks) == job.world.size else named(still.ranks)
    where = f" in {own_line(still.where)}" if still.where else ""
    verb = "have" if who.startswith("ranks") else "has"
    return f"{who} {verb} stood still for {duration(still.seconds)}{where}"


def _all_is_quiet(job: WorldStatus) -> str:
    doing = set(job.verdict.activity.values())
    if job.verdict.state is State.NO_DATA:
        if job.verdict.blind:
            return job.verdict.blind
        if job.source == Source.CONTROL_PLANE:
            return "no worker has answered with its recorder on"
        probes = [rank.probe for rank in job.world.ranks.values() if rank.probe]
        if problem := next((probe.problem for probe in probes if probe.problem), None):
            return problem
        return (
            "the recorder is off or cannot be read: set TORCH_FR_BUFFER_SIZE" if probes else "no dump here can be used"
        )
    if doing <= {Activity.EXITED, Activity.FAILED, Activity.DEAD}:
        return "the job has ended"
    if paused := [number for number, activity in job.verdict.activity.items() if activity is Activity.PAUSED]:
        probe = job.world.ranks[paused[0]].probe
        return f"{named(paused)} declared a pause ({probe.pause if probe else ''})"
    if job.label.startswith(STARTING):
        return f"its ranks are starting ({len(job.world.ranks)} of {job.world.size} in sight)"
    world = job.world
    own_pod = world.coverage is Coverage.OUT_OF_SCOPE and len(world.ranks) < world.size
    seen = f"{len(world.ranks)} of {'' if world.sized else 'at least '}{world.size} in sight"
    return f"no rank holds up another ({seen}{'; this exporter is meant to see only its own pod' * own_pod})"
