"""Weighs the evidence. When in doubt, a rank is a suspect and not a culprit."""

from fr_exporter.analysis import unseen
from fr_exporter.analysis.activity import activities
from fr_exporter.analysis.causes import absent, dead, deadlock, frozen, hung_gpu, mismatch, unresponsive
from fr_exporter.analysis.findings import Findings
from fr_exporter.analysis.meetings import with_lateness
from fr_exporter.analysis.situation import Situation, situation_of
from fr_exporter.analysis.standstill import find_standstill
from fr_exporter.analysis.waits import find_waits
from fr_exporter.model.verdict import Activity, Cause, State, Verdict
from fr_exporter.model.world import World

# The most direct evidence first, since the first finding against a rank stands.
CAUSES = (dead, mismatch, frozen, absent, unresponsive, hung_gpu, deadlock)


def judge(world: World, stall_after: float) -> Verdict:
    if all(rank.probe and rank.probe.recorder != "on" for rank in world.ranks.values()):
        return Verdict(
            State.NO_DATA, activity=activities(world, stall_after), blind=unseen.too_little(world, stall_after)
        )
    situation, found, blind = situation_of(world, stall_after), Findings(), ""
    for cause in CAUSES:
        found.add(cause.find(situation, found))

    waiting, standstill = situation.waiting | situation.lost_a_peer, None
    if found.proven or _stalls(situation, found):
        state = State.DESYNC if found.proven else State.STALLED
        found.add(unseen.in_a_hang(situation, found))
    else:
        standstill, odd = find_standstill(situation) or (None, None)
        found.add(filter(None, (odd, *unseen.with_no_hang_in_sight(situation))))
        blind = unseen.too_little(world, stall_after) or unseen.beyond_the_pod(situation)
        state = State.NO_DATA if blind or found.suspects or _has_no_times(situation) else State.HEALTHY
        if standstill and odd:
            state, waiting = State.STALLED, frozenset(standstill.ranks)

    # A dump can show a rank as absent that it cannot show as standing still.
    idle = (n for n, c in found.culprits.items() if c.cause is Cause.ABSENT and not world.ranks[n].sight.watched)
    return Verdict(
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
    )


def _stalls(situation: Situation, found: Findings) -> bool:
    """Ranks wait, and not merely for one that is on its way."""
    awaited = {number for wait in situation.waits for number in (*wait.awaited, *wait.uncertain)} - situation.waiting
    excused = any(map(situation.on_its_way, awaited))
    # Once a rank is back from its pause and has called, nccl2 takes a second to notice that the others' wait is over.
    paused = [number for number, doing in situation.activity.items() if doing is Activity.PAUSED]
    members = (situation.world.groups[wait.group].members or () for wait in situation.waits)
    excused = excused or (bool(paused) and all(any(number in own for number in paused) for own in members))
    return bool(situation.lost_a_peer or (situation.waiting and (found.suspects or not excused)))


def _has_no_times(situation: Situation) -> bool:
    """Counters with no entries cannot show, in one moment's dump, that what is unfinished is only passing."""
    ranks = situation.world.ranks.values()
    return bool(situation.unfinished) and not any(rank.trace or rank.sight.watched for rank in ranks)


def _lag_seconds(situation: Situation) -> dict[int, float]:
    brief = any(rank.rank not in situation.waiting for rank in situation.unfinished)
    waits = find_waits(situation.world, situation.unfinished) if brief else situation.lasting
    lag: dict[int, float] = {}
    for wait in sorted(waits, key=lambda wait: wait.seconds):
        lag |= {number: wait.seconds for number in wait.awaited if number not in situation.outdated}
    return lag
