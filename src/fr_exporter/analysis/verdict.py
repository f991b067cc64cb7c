"""Weighs the evidence. When in doubt, a rank is a suspect and not a culprit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fr_exporter.analysis.absence import blame_awaited
from fr_exporter.analysis.activity import activities, blame_death, stands_still
from fr_exporter.analysis.deadlock import find_deadlocks, queue_waits
from fr_exporter.analysis.frozen import find_frozen
from fr_exporter.analysis.mismatch import blame_mismatches, find_mismatches
from fr_exporter.analysis.waits import find_failed_waits, find_waits, unseen_members
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending
from fr_exporter.model.sight import Gap
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, State, Verdict, Wait
from fr_exporter.model.world import World

Findings = Iterator[Culprit | Doubt]
_MOST_LISTED_BY_A_SIDECAR = 256  # every pod of a large job would list nearly all its ranks, several times a second


def judge(world: World, stall_after: float) -> Verdict:
    activity = activities(world, stall_after)
    if all(rank.probe and rank.probe.recorder != "on" for rank in world.ranks.values()):
        return Verdict(State.NO_DATA, activity=activity)

    failed = find_failed_waits(world, stall_after)
    outdated = set() if world.gap is not Gap.MISSING else _outdated(world, failed)
    activity |= dict.fromkeys(outdated, Activity.RUNNING)
    counted = (Activity.RUNNING, Activity.WAITING, Activity.FAILED)
    in_something = [r for n, r in world.ranks.items() if activity[n] in counted and n not in outdated and r.unfinished]
    stuck = [rank for rank in in_something if stands_still(rank, stall_after)]
    lasting = [wait for wait in find_waits(world, stuck) if not _only_trails(world, wait)]
    waits = lasting + failed
    waiting = {number for wait in waits for number in wait.waiters}
    waiting |= {rank.rank for rank in stuck if rank.busy or rank.transfers}
    waiting |= {
        n for n, r in world.ranks.items() if activity[n] is Activity.BLOCKED and r.hidden_wait is HiddenWait.TRANSFER
    }

    # Live, a trace is evidence only while its rank stands still. A dump's is evidence whatever happened next.
    witnesses = [r for n, r in world.ranks.items() if world.gap is Gap.MISSING or activity[n] is not Activity.RUNNING]
    mismatches = find_mismatches(world, witnesses) if waiting or world.gap is Gap.MISSING else []
    muddled = {mismatch.group for mismatch in mismatches if mismatch.blocking}
    gone = [n for n, doing in activity.items() if doing in (Activity.DEAD, Activity.SILENT)]
    culprits, doubts = _collect(
        blame_death(world, activity, waits),
        blame_mismatches(world, mismatches),
        find_frozen(world, [wait for wait in lasting if wait.group not in muddled], gone),
        blame_awaited(world, activity, waits, outdated, stall_after),
    )
    deadlocks = list(find_deadlocks(world, lasting, culprits.keys() | doubts.keys()))
    if not (culprits or doubts or deadlocks):
        deadlocks = list(find_deadlocks(world, queue_waits(world, lasting), ()))
    culprits, doubts = _collect(culprits.values(), deadlocks, doubts.values())

    awaited = {number for wait in waits for number in (*wait.awaited, *wait.uncertain)} - waiting - doubts.keys()
    excused = any(activity[n] in (Activity.RUNNING, Activity.PAUSED) and n not in culprits for n in awaited)
    excused = excused or (not waits and Activity.PAUSED in activity.values())
    lost_a_peer = {n for n, rank in world.ranks.items() if rank.end and rank.end.how is Ending.LOST_PEER}
    if culprits or mismatches or deadlocks:
        state = State.DESYNC
    elif lost_a_peer or (waiting and (doubts or not excused)):
        state = State.STALLED
    else:
        if len(world.set_aside) > len(world.ranks):
            doubts |= {number: Doubt((number,), reason) for number, reason in world.set_aside.items()}
        # Counters with no entries have no times, so they cannot show that what is unfinished is only passing.
        untimed = world.gap is Gap.MISSING and in_something and not any(rank.trace for rank in world.ranks.values())
        state = State.NO_DATA if doubts or untimed else State.HEALTHY

    if state in (State.DESYNC, State.STALLED):
        unexplained = not (culprits or doubts)
        more = _doubt_the_unseen(world, activity, waits, waiting | lost_a_peer, unexplained)
        culprits, doubts = _collect(culprits.values(), doubts.values(), more)
    activity |= {n: Activity.IDLE for n, c in culprits.items() if c.cause is Cause.ABSENT and world.gap is Gap.MISSING}
    return Verdict(
        state,
        tuple(culprits[number] for number in sorted(culprits)),
        _by_reason(doubts),
        tuple(sorted((waiting | lost_a_peer) - culprits.keys() - doubts.keys())),
        tuple(waits),
        tuple(mismatches),
        activity,
        _lag_seconds(find_waits(world, in_something) if len(in_something) > len(stuck) else lasting, outdated),
    )


def _collect(*findings: Iterable[Culprit | Doubt]) -> tuple[dict[int, Culprit], dict[int, Doubt]]:
    """The first finding against a rank stands, and evidence outranks doubt."""
    culprits: dict[int, Culprit] = {}
    doubts: dict[int, Doubt] = {}
    for finding in (finding for source in findings for finding in source):
        if isinstance(finding, Culprit):
            culprits.setdefault(finding.rank, finding)
        else:
            doubts |= {number: Doubt((number,), finding.reason) for number in finding.ranks if number not in doubts}
    return culprits, {number: doubt for number, doubt in doubts.items() if number not in culprits}


def _by_reason(doubts: Mapping[int, Doubt]) -> tuple[Doubt, ...]:
    ranks = defaultdict(list)
    for number in sorted(doubts):
        ranks[doubts[number].reason].append(number)
    return tuple(Doubt(tuple(numbers), reason) for reason, numbers in ranks.items())


def _outdated(world: World, failed: list[Wait]) -> set[int]:
    """Ranks whose dump is simply older: a peer has finished something that they must have called since."""
    not_really = {(wait.group, number) for wait in failed if wait.awaited for number in wait.waiters}
    furthest: dict[str, int] = defaultdict(int)
    for number, rank in world.ranks.items():
        for label, position in rank.positions.items():
            if position.synchronised > furthest[label] and (label, number) not in not_really:
                furthest[label] = position.synchronised
    return {n for n, r in world.ranks.items() if any(p.enqueued < furthest[g] for g, p in r.positions.items())}


def _only_trails(world: World, wait: Wait) -> bool:
    """Gloo retires an entry a moment after the call has returned."""
    if wait.sequence is None or wait.awaited or world.groups[wait.group].on_device or world.gap is not Gap.MISSING:
        return False
    positions = (rank.positions.get(wait.group) for rank in world.members_in_sight(wait.group))
    return any(position and position.synchronised >= wait.sequence for position in positions)


def _doubt_the_unseen(
    world: World, activity: Mapping[int, Activity], waits: list[Wait], waiting: set[int], unexplained: bool
) -> Findings:
    """Ranks out of sight are normal for a sidecar, so there they are suspects only if nobody else is."""
    if unexplained or world.gap is Gap.MISSING:
        for wait in {(w.group, w.sequence or w.waiters): w for w in waits}.values():
            if (wait.unseen or not wait.awaited) and not (
                world.gap is not Gap.MISSING and wait.unseen > _MOST_LISTED_BY_A_SIDECAR
            ):
                for number in unseen_members(world, wait):
                    fallback = "out of this exporter's sight" if world.gap is not Gap.MISSING else "its dump is missing"
                    yield Doubt((number,), world.set_aside.get(number, fallback))
    # Where the recorder cannot say who is waited on, a rank that waits in nothing cannot be ruled out.
    placed = {number for wait in waits if not world.groups[wait.group].inferred for number in wait.waiters}
    if unexplained and waiting - placed:
        for number, rank in world.ranks.items():
            still = activity[number] in (Activity.IDLE, Activity.SILENT, Activity.FAILED, Activity.EXITED)
            if still and number not in waiting and not rank.unfinished:
                yield Doubt((number,), "waits in nothing, while others wait where the recorder cannot say for whom")


def _lag_seconds(waits: list[Wait], outdated: set[int]) -> dict[int, float]:
    lag: dict[int, float] = {}
    for wait in sorted(waits, key=lambda wait: wait.seconds):
        lag |= {number: wait.seconds for number in wait.awaited if number not in outdated}
    return lag
