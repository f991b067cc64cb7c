"""Works out what each rank is doing, and which of the ranks that have ended failed first."""

import math

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import is_stopped, may_wait_unrecorded
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.verdict import Activity
from fr_exporter.model.world import World


def activities(world: World, policy: Policy) -> dict[int, Activity]:
    dead = _went_first(world, policy)
    return {n: Activity.DEAD if n in dead else _activity(rank, policy) for n, rank in world.ranks.items()}


def stands_still(rank: Rank, policy: Policy) -> bool:
    """Whether the rank has stalled. A wait that has used up its own timeout is a stall, however short that timeout
    is."""
    idle = rank.idle_seconds
    return idle >= policy.stall_after or idle >= policy.nearly_timed_out * (rank.timeout or math.inf)


def crashed_in_a_wait(rank: Rank, policy: Policy) -> bool:
    """Whether the rank crashed after a long wait, which may then have timed out. Other communicators have timeouts of
    their own. DeepEP's ends in a CUDA error, as a broken GPU does."""
    crashed = rank.end is not None and rank.end.how is Ending.CRASHED
    return crashed and _ended_in_a_wait(rank, policy.stall_after)


def _ended_in_a_wait(rank: Rank, seconds: float) -> bool:
    """A process can outlive its script's exception, and wait in an exit handler. That wait does not count."""
    assert rank.end
    waited = min(rank.idle_seconds, rank.end.latest - rank.moved_at)
    return waited >= seconds and (rank.unfinished or may_wait_unrecorded(rank))


def _activity(rank: Rank, policy: Policy) -> Activity:
    if probe := rank.probe:
        if probe.end:
            return Activity.EXITED if probe.end.how is Ending.CLEAN else Activity.FAILED
        if probe.pause:
            return Activity.PAUSED
        if probe.recorder == "unavailable":
            return Activity.BLOCKED
        if probe.silent_seconds >= policy.stall_after:
            return Activity.BLOCKED if probe.busy and not is_stopped(rank) else Activity.SILENT
    if not stands_still(rank, policy):
        return Activity.RUNNING
    if rank.unfinished:
        return Activity.WAITING
    return Activity.BLOCKED if may_wait_unrecorded(rank) else Activity.IDLE


def _went_first(world: World, policy: Policy) -> set[int]:
    """The ranks that failed first. There are several where their order cannot be known."""
    failed = {n: rank.end for n, rank in world.ranks.items() if rank.end and rank.end.how is not Ending.CLEAN}
    if not failed:
        return set()
    first_gone = min(end.latest for end in failed.values())
    terminated = [n for n, end in failed.items() if end.how is Ending.TERMINATED]
    first_crash = min((end.latest for end in failed.values() if end.how is Ending.CRASHED), default=None)
    dead = set()
    for number, end in failed.items():
        rank = world.ranks[number]
        waited = _ended_in_a_wait(rank, policy.waited_before_abort)
        if end.how is Ending.CRASHED:
            first = end.earliest <= first_gone + (policy.same_moment if first_crash == first_gone else 0.0)
            first = first and not crashed_in_a_wait(rank, policy)
        elif end.how is Ending.VANISHED:
            first = end.earliest <= first_gone and not waited
        else:
            first = terminated == [number] and end.earliest <= first_gone and not waited and len(world.ranks) > 1
        if first:
            dead.add(number)
    # A launcher stops the rest once one has gone, so a rank that was told to stop is first only if none else can be.
    return dead - set(terminated) or dead
