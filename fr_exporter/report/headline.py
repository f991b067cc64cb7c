"""Writes a verdict's headline and advice, and orders jobs by urgency."""

from collections.abc import Iterable

from fr_exporter.model.rank import STARTING
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.source import Source
from fr_exporter.model.verdict import Cause, Kind, State
from fr_exporter.report import speed
from fr_exporter.report.grammar import counted, have_ended
from fr_exporter.report.next_step import next_step
from fr_exporter.report.rank_ranges import fold, named

_URGENCY = (State.DESYNC, State.STALLED, State.STANDSTILL, State.NO_DATA, State.HEALTHY)
_ALERTS = {State.DESYNC: "CollectiveStalled", State.STALLED: "CollectiveStalled", State.STANDSTILL: "JobStandsStill"}
_SOURCES = {
    Source.SIDECARS: "live, from its sidecars",
    Source.PROBE: "live, from the probe",
    Source.DUMPS: "from dumps",
    Source.SIDECAR_DUMPS: "from its sidecars' dumps",
    Source.LOGS: "from the log",
    Source.CONTROL_PLANE: "live, from the control plane",
}


def by_urgency(jobs: Iterable[WorldStatus]) -> list[WorldStatus]:
    """Jobs that have ended come after all that go on, and old dumps after the trouble of the moment."""

    def urgency(job: WorldStatus) -> tuple[object, ...]:
        verdict, slow = job.verdict, speed.is_slow(job)
        calm = not job.current or (verdict.state is State.HEALTHY and not slow)
        order = not is_stuck(job), _URGENCY.index(verdict.state), not slow, -(job.started_at or 0.0)
        return job.live and have_ended(verdict), calm, *order

    ordered = sorted(jobs, key=urgency)
    logged = iter(sorted((job for job in ordered if job.source == Source.LOGS), key=newer_failures))  # the newest first
    return [next(logged) if job.source == Source.LOGS else job for job in ordered]


def newer_failures(job: WorldStatus) -> int:
    return job.world.log.newer_failures if job.world.log else 0


def alert_name(job: WorldStatus) -> str:
    """The alert whose runbook is about this verdict."""
    verdict = job.verdict
    if any(culprit.kind is Kind.WRONG_RESULT for culprit in verdict.culprits):
        return "CollectiveMismatchFinished"
    if verdict.culprits:
        return "CollectiveDesync" if verdict.due else "RankHoldsUpJob"
    return "RankVanished" if verdict.vanished_node else _ALERTS.get(verdict.state, "")


def is_stuck(job: WorldStatus) -> bool:
    verdict = job.verdict
    return (verdict.due or verdict.state in (State.DESYNC, State.STALLED)) and not have_ended(verdict)


def headline(job: WorldStatus) -> str:
    verdict = job.verdict
    if job.speed and speed.leads(job):
        return speed.headline(job.speed)
    if culprits := [culprit.rank for culprit in verdict.culprits]:
        verb = "held" if have_ended(verdict) else "holds" if len(culprits) == 1 else "hold"
        if have_ended(verdict) and all(culprit.cause is Cause.DEAD for culprit in verdict.culprits):
            return f"{named(culprits).capitalize()} died and brought the job down"
        return f"{named(culprits).capitalize()} {verb} up the job"
    if verdict.standstill and not verdict.doubts:
        return "The whole job stands still"
    if verdict.state in (State.DESYNC, State.STALLED):
        return f"No proven culprit; check {named(verdict.suspects)}" if verdict.doubts else "No culprit in sight"
    if verdict.state is State.HEALTHY and job.label.startswith(STARTING):
        return "The job is starting"
    if verdict.state is State.HEALTHY:
        return "The job has ended" if have_ended(verdict) else "Nothing is stuck"
    return "Nothing to judge by"


def advice(job: WorldStatus) -> str:
    verdict = job.verdict
    if verdict.culprits:
        return " ".join(list(dict.fromkeys(culprit.advice for culprit in verdict.culprits))[:2])
    return speed.next_step(job.speed) if job.speed and speed.leads(job) else next_step(job)


def circumstances(job: WorldStatus) -> list[str]:
    world = job.world
    seen = ("" if world.sized else "at least ") + counted(world.size, "rank")
    if len(world.ranks) < world.size:
        seen = f"{len(world.ranks):,} of {seen} in sight" + (f" ({fold(list(world.ranks), 24)})" if world.ranks else "")
    facts = [seen, _SOURCES.get(job.source, job.source), *([f"attempt {job.attempt}"] if job.attempt else [])]
    if job.namespace:
        facts.insert(0, f"namespace {job.namespace}")
    if any(rank.partial for rank in world.ranks.values()):
        facts.append("partial view: collectives in CUDA graphs are not recorded")
    return facts
