"""Weighs the evidence. When in doubt, a rank is a suspect and not a culprit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fr_exporter.analysis.activity import activities
from fr_exporter.analysis.deadlock import find_deadlocks
from fr_exporter.analysis.frozen import find_frozen
from fr_exporter.analysis.mismatch import blame_mismatches, find_mismatches
from fr_exporter.analysis.waits import describe, find_failed_waits, find_waits, unseen_members
from fr_exporter.model.rank import IN_A_TRANSFER, Ending, Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, State, Verdict, Wait
from fr_exporter.model.world import World

Findings = Iterator[Culprit | Doubt]
_CLOCK_SLACK = 2.0


def judge(world: World, stall_after: float) -> Verdict:
    activity = activities(world, stall_after)
    if all(rank.probe and rank.probe.recorder != "on" for rank in world.ranks.values()):
        return Verdict(State.NO_DATA, activity=activity)

    failed = find_failed_waits(world, stall_after) if not world.live else []
    outdated = set() if world.live else _outdated(world, failed)
    activity |= dict.fromkeys(outdated, Activity.RUNNING)
    counted = (Activity.RUNNING, Activity.WAITING, Activity.FAILED)
    in_something = [r for n, r in world.ranks.items() if activity[n] in counted and n not in outdated and r.unfinished]
    stuck = [rank for rank in in_something if rank.idle_seconds >= stall_after]
    lasting = [wait for wait in find_waits(world, stuck) if not _only_trails(world, wait)]
    waits = lasting + failed
    waiting = {number for wait in waits for number in wait.waiters}
    waiting |= {rank.rank for rank in stuck if rank.busy or rank.transfers}
    waiting |= {n for n, r in world.ranks.items() if activity[n] is Activity.BLOCKED and r.hidden_wait == IN_A_TRANSFER}

    # Live, a trace is evidence only while its rank stands still. A dump's is evidence whatever happened next.
    witnesses = [r for n, r in world.ranks.items() if not world.live or activity[n] is not Activity.RUNNING]
    mismatches = find_mismatches(world, witnesses) if waiting or not world.live else []
    muddled = {mismatch.group for mismatch in mismatches if mismatch.blocking}
    gone = [n for n, doing in activity.items() if doing in (Activity.DEAD, Activity.SILENT)]
    culprits, doubts = _collect(
        _blame_death(world, activity, waits),
        blame_mismatches(world, mismatches),
        find_frozen(world, [wait for wait in lasting if wait.group not in muddled], gone),
        _blame_awaited(world, activity, waits, outdated, stall_after),
    )
    deadlocks = list(find_deadlocks(world, lasting, culprits.keys() | doubts.keys()))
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
        state = State.NO_DATA if doubts else State.HEALTHY  # every rank was killed at once

    if state in (State.DESYNC, State.STALLED):
        unexplained = not (culprits or doubts)
        more = _doubt_the_unseen(world, activity, waits, waiting | lost_a_peer, unexplained)
        culprits, doubts = _collect(culprits.values(), doubts.values(), more)
    activity |= {n: Activity.IDLE for n, c in culprits.items() if c.cause is Cause.ABSENT and not world.live}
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
    if wait.sequence is None or wait.awaited or world.groups[wait.group].on_device or world.live:
        return False
    positions = (rank.positions.get(wait.group) for rank in world.members_in_sight(wait.group))
    return any(position and position.synchronised >= wait.sequence for position in positions)


def _blame_death(world: World, activity: Mapping[int, Activity], waits: list[Wait]) -> Findings:
    dead = tuple(number for number, doing in activity.items() if doing is Activity.DEAD)
    if not dead:
        return
    # A process that skips its exit handlers looks killed. That matters only if it left someone waiting or falling.
    in_groups = {label for label in {wait.group for wait in waits} if dead[0] in (world.groups[label].members or ())}
    harmed = bool(in_groups) or Activity.FAILED in activity.values()
    harmed = harmed or any(
        r.hidden_wait == IN_A_TRANSFER and activity[n] is Activity.BLOCKED for n, r in world.ranks.items()
    )
    if len(dead) == 1 and harmed:
        end = world.ranks[dead[0]].end
        assert end
        how = {Ending.CRASHED: f"crashed with {end.detail}", Ending.TERMINATED: "was sent SIGTERM"}
        yield Culprit(dead[0], Cause.DEAD, f"{how.get(end.how, 'was killed or aborted')} before any other rank ended")
    elif harmed or len(dead) == len(activity):
        yield Doubt(dead, "ended without a clean exit, and which rank went first cannot be known")


def _blame_awaited(
    world: World, activity: Mapping[int, Activity], waits: list[Wait], outdated: set[int], stall_after: float
) -> Findings:
    waiters = {number for wait in waits for number in wait.waiters}
    judged: set[int] = set()
    for wait in sorted(waits, key=lambda wait: (wait.retired, wait.sequence is None, wait.since)):
        what = describe(world, wait.group, wait.sequence, wait.op)
        for number in set(wait.awaited) - waiters - judged:
            rank, doing = world.ranks[number], activity[number]
            if doing is Activity.SILENT:
                yield _blame_silence(world, rank, wait, what)
            elif number in outdated or (rank.seen_at < wait.since - _CLOCK_SLACK and not world.live):
                yield Doubt((number,), "its dump was written before its peers began to wait")
            elif rank.unfinished or doing in (Activity.PAUSED, Activity.DEAD, Activity.FAILED):
                continue
            elif doing is Activity.BLOCKED or (rank.hidden_wait and not world.live):
                yield Doubt((number,), rank.hidden_wait or "its probe was busy or has stood down")
            elif doing is Activity.RUNNING and (
                world.live or rank.seen_at - rank.idle_seconds > wait.since + stall_after / 2
            ):
                continue
            elif wait.retired:
                yield Doubt((number,), f"never called {what}, which its peers show as finished, so it failed")
            else:
                verb = "exited without calling" if doing is Activity.EXITED else "never called"
                matching = "" if wait.sequence else f"its side of rank {wait.waiters[0]}'s "
                yield Culprit(number, Cause.ABSENT, f"{verb} {matching}{what}", wait.group, wait.sequence)
            judged.add(number)
        for number in set(wait.uncertain) - waiters:
            if activity[number] is Activity.SILENT:
                yield _blame_silence(world, world.ranks[number], wait, what)
            elif activity[number] in (Activity.IDLE, Activity.BLOCKED):
                yield Doubt((number,), f"its counters do not say whether it has called {what}")
        if wait.sequence and not wait.awaited:  # stopped inside the call
            for rank in world.members_in_sight(wait.group):
                position = rank.positions.get(wait.group)
                if activity[rank.rank] is Activity.SILENT and position and (position.completed or 0) < wait.sequence:
                    yield _blame_silence(world, rank, wait, what)


def _blame_silence(world: World, rank: Rank, wait: Wait, what: str) -> Culprit | Doubt:
    """A call that blocks while it holds the GIL silences the probe too, so a rank last seen waiting may still be."""
    assert rank.probe
    stopped = rank.probe.usage is not None and rank.probe.usage.state == "stopped"
    for own in () if stopped else find_waits(world, [rank]):
        behind = (world.ranks[number].probe for number in own.awaited)
        if any(probe and probe.silent_seconds < _CLOCK_SLACK for probe in behind) or (
            own.unseen and own.group != wait.group
        ):
            return Doubt((rank.rank,), "its probe is silent, but it was last seen waiting for another rank")
    how = "is stopped" if stopped else "has stopped publishing (GIL held, stopped or swapped out)"
    return Culprit(rank.rank, Cause.UNRESPONSIVE, f"{how} while peers wait in {what}", wait.group, wait.sequence)


def _doubt_the_unseen(
    world: World, activity: Mapping[int, Activity], waits: list[Wait], waiting: set[int], unexplained: bool
) -> Findings:
    """Ranks out of sight are normal for a sidecar, so there they are suspects only if nobody else is."""
    if unexplained or not world.live:
        for wait in {(w.group, w.sequence or w.waiters): w for w in waits}.values():
            if wait.unseen or not wait.awaited:
                for number in unseen_members(world, wait):
                    fallback = "out of this exporter's sight" if world.live else "its dump is missing"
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
