"""What each rank is doing, and which of those that ended went first."""

import math

from fr_exporter.model.rank import NEARLY_TIMED_OUT, Ending, Rank
from fr_exporter.model.verdict import Activity
from fr_exporter.model.world import World

# NCCL's watchdog aborts a rank that waits, which looks like a kill.
_WAITED_BEFORE_ABORT = 2.0
_SAME_MOMENT = 1.0


def activities(world: World, stall_after: float) -> dict[int, Activity]:
    dead = _went_first(world, stall_after)
    return {n: Activity.DEAD if n in dead else _activity(rank, stall_after) for n, rank in world.ranks.items()}


def stands_still(rank: Rank, stall_after: float) -> bool:
    """A wait that has used up its own timeout is a stall, however short that timeout is."""
    return rank.idle_seconds >= stall_after or rank.idle_seconds >= NEARLY_TIMED_OUT * (rank.timeout or math.inf)


def crashed_in_a_wait(rank: Rank, stall_after: float) -> bool:
    """Other communicators have timeouts of their own. DeepEP's ends in a CUDA error, as a broken GPU does."""
    crashed = rank.end is not None and rank.end.how is Ending.CRASHED
    return crashed and rank.idle_seconds >= stall_after and (rank.unfinished or bool(rank.hidden_wait))


def _activity(rank: Rank, stall_after: float) -> Activity:
    if probe := rank.probe:
        if probe.end:
            return Activity.EXITED if probe.end.how is Ending.CLEAN else Activity.FAILED
        if probe.pause:
            return Activity.PAUSED
        if probe.recorder == "unavailable":
            return Activity.BLOCKED
        if probe.silent_seconds >= stall_after:
            return Activity.BLOCKED if probe.busy else Activity.SILENT
    if not stands_still(rank, stall_after):
        return Activity.RUNNING
    if rank.unfinished:
        return Activity.WAITING
    return Activity.BLOCKED if rank.hidden_wait else Activity.IDLE


def _went_first(world: World, stall_after: float) -> set[int]:
    """Several, where the order cannot be known."""
    fallen = {n: rank.end for n, rank in world.ranks.items() if rank.end and rank.end.how is not Ending.CLEAN}
    if not fallen:
        return set()
    first_gone = min(end.latest for end in fallen.values())
    terminated = [n for n, end in fallen.items() if end.how is Ending.TERMINATED]
    first_crash = min((end.latest for end in fallen.values() if end.how is Ending.CRASHED), default=None)
    dead = set()
    for number, end in fallen.items():
        rank = world.ranks[number]
        waited = rank.idle_seconds >= _WAITED_BEFORE_ABORT and (rank.unfinished or bool(rank.hidden_wait))
        if end.how is Ending.CRASHED:  # one bug often crashes several ranks, a moment apart
            first = end.earliest <= first_gone + (_SAME_MOMENT if first_crash == first_gone else 0.0)
            first = first and not crashed_in_a_wait(rank, stall_after)
        elif end.how is Ending.VANISHED:
            first = end.earliest <= first_gone and not waited
        else:
            first = terminated == [number] and end.earliest <= first_gone and not waited and len(world.ranks) > 1
        if first:
            dead.add(number)
    # A launcher stops the rest once one has gone, so a rank that was told to stop is first only if none else can be.
    return dead - set(terminated) or dead
