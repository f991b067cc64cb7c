"""Judges one moment of a world. `healthy` needs proof as much as a culprit does."""

from types import MappingProxyType

from fr_exporter.analysis import log_evidence, unseen
from fr_exporter.analysis.activity import activities
from fr_exporter.analysis.causes import DETECTORS, hung_gpu
from fr_exporter.analysis.findings import Findings
from fr_exporter.analysis.folded import unless_undecided
from fr_exporter.analysis.group_setup import with_lateness
from fr_exporter.analysis.health import long_hidden_waits, why_not_healthy
from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.situation import Situation, situation_of
from fr_exporter.analysis.standstill import Together, find_standstill, find_stopped_groups
from fr_exporter.analysis.waits import find_waits
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Activity, Cause, State, Verdict
from fr_exporter.model.world import World


def judge(world: World, policy: Policy, together: Together = MappingProxyType({})) -> Verdict:
    if all(rank.probe and rank.probe.recorder != "on" for rank in world.ranks.values()):
        if log_evidence.shows_a_hang(world):
            return Verdict(State.STALLED, blind="the log has timeouts, on lines that name no rank")
        return Verdict(State.NO_DATA, activity=activities(world, policy), blind=_why_nothing_is_seen(world))
    situation, found = situation_of(world, policy), Findings(world)
    for detect in DETECTORS:
        found.add(detect(situation, found))
    found.add(log_evidence.suspects(world, found))

    waiting, standstill, blind = situation.waiting | situation.lost_a_peer, None, ""
    if found.proven or log_evidence.shows_a_hang(world) or _stalls(situation, found):
        state = State.DESYNC if found.proven else State.STALLED
        found.add(() if log_evidence.explained_by_a_death(world, found) else unseen.in_a_hang(situation, found))
    else:
        standstill, odd = find_standstill(situation, together) or (None, None)
        found.add(filter(None, (odd, *unseen.with_no_hang_in_sight(situation))))
        if standstill and odd:
            state, waiting = State.STALLED, frozenset(standstill.ranks)
        elif standstill and len(world.ranks) == world.size:
            state = State.STANDSTILL
        elif not standstill and (hidden := long_hidden_waits(situation)):
            state, waiting = State.STALLED, hidden
        elif not standstill and (standstill := find_stopped_groups(situation)):
            state = State.STANDSTILL
        else:
            blind = why_not_healthy(situation)
            state = State.NO_DATA if blind or found.suspects else State.HEALTHY

    # A dump can show a rank as absent that it cannot show as standing still.
    idle = (n for n, c in found.culprits.items() if c.cause is Cause.ABSENT and not world.ranks[n].sight.watched)
    verdict = Verdict(
        state,
        tuple(with_lateness(world, found.culprits[number]) for number in sorted(found.culprits)),
        found.doubts(),
        tuple(sorted(waiting - found.ranks)),
        situation.waits,
        situation.mismatches,
        {**situation.activity, **dict.fromkeys(idle, Activity.IDLE)},
        _lag_seconds(situation),
        hung_gpu.blind_spot(situation) if state is State.STALLED else blind,
        standstill,
        vanished_node=unseen.vanished_node(situation, found),
    )
    return unless_undecided(world, verdict, policy)


def _why_nothing_is_seen(world: World) -> str:
    if world.coverage is Coverage.UNREACHABLE and not world.ranks:
        return next(iter(world.set_aside.values()), "no sidecar reports it")
    return unseen.too_little(world)


def _stalls(situation: Situation, found: Findings) -> bool:
    """Whether ranks wait, other than for one that is about to arrive."""
    awaited = {number for wait in situation.waits for number in (*wait.awaited, *wait.uncertain)} - situation.waiting
    excused = any(map(situation.on_its_way, awaited))
    # Once a rank is back from its pause and has called, nccl2 takes a second to notice that the others' wait is over.
    paused = [number for number, doing in situation.activity.items() if doing is Activity.PAUSED]
    members = (situation.world.groups[wait.group].members or () for wait in situation.waits)
    excused = excused or (bool(paused) and all(any(number in own for number in paused) for own in members))
    return bool(situation.lost_a_peer or (situation.waiting and (found.suspects or not excused)))


def _lag_seconds(situation: Situation) -> dict[int, float]:
    brief = any(rank.rank not in situation.waiting for rank in situation.unfinished)
    waits = find_waits(situation.world, situation.unfinished) if brief else situation.lasting
    lag: dict[int, float] = {}
    for wait in sorted(waits, key=lambda wait: wait.seconds):
        lag |= {number: wait.seconds for number in wait.awaited if number not in situation.outdated}
    return lag
