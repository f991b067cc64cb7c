"""Works out, once for a world, the waits, failures and activity that all the detectors of causes share."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from fr_exporter.analysis.activity import activities, crashed_in_a_wait, stands_still
from fr_exporter.analysis.mismatches import find_mismatches
from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.waits import find_failed_waits, find_waits
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.verdict import ADVANCING, Activity, Mismatch, Wait
from fr_exporter.model.world import World


@dataclass(frozen=True)
class Situation:
    world: World
    policy: Policy
    now: float  # the newest sight of any rank
    activity: Mapping[int, Activity]
    outdated: frozenset[int]  # peers prove that they have gone on since they were seen
    unfinished: tuple[Rank, ...]  # have something unfinished, for however short a time
    lasting: tuple[Wait, ...]  # have lasted --stall-after, and go on
    waits: tuple[Wait, ...]  # those, and the ones that have failed
    waiting: frozenset[int]  # in those, or where the recorder cannot say for whom
    lost_a_peer: frozenset[int]  # or may have, since a long wait of theirs ended in a crash
    mismatches: tuple[Mismatch, ...]
    overdue: bool  # some rank has waited for longer than its peers' other calls can excuse

    def seen_during(self, wait: Wait, number: int) -> bool:
        """Whether the rank was seen well after its waiters stopped. Earlier evidence against it does not count."""
        stopped = wait.since + self.world.ranks[wait.waiters[0]].sight.error
        return self.world.ranks[number].sight.earliest >= stopped + min(self.policy.stall_after, wait.seconds) / 2

    def on_its_way(self, number: int) -> bool:
        """Whether the rank is advancing now, so that waiting for it is no stall."""
        return self.is_current(number) and self.activity[number] in ADVANCING and not self.overdue

    def is_current(self, number: int) -> bool:
        sight = self.world.ranks[number].sight
        return not sight.watched or self.now - sight.latest <= self.policy.stall_after


def situation_of(world: World, policy: Policy) -> Situation:
    ranks, activity = world.ranks, activities(world, policy)
    now = max(rank.sight.earliest for rank in ranks.values())
    failed = find_failed_waits(world, policy)
    outdated = _outdated(world, failed, now, policy)
    activity |= dict.fromkeys(outdated, Activity.RUNNING)
    counted = (Activity.RUNNING, Activity.WAITING, Activity.FAILED)
    unfinished = [r for n, r in ranks.items() if activity[n] in counted and n not in outdated and r.unfinished]
    stuck = [rank for rank in unfinished if stands_still(rank, policy)]
    lasting = [wait for wait in find_waits(world, stuck) if not _only_trails(world, wait)]

    waiting = {number for wait in lasting + failed for number in wait.waiters}
    waiting |= {rank.rank for rank in stuck if rank.busy or rank.transfers}
    waiting |= {n for n, r in ranks.items() if r.hidden_wait is HiddenWait.TRANSFER and activity[n] is Activity.BLOCKED}
    # A watched rank's trace is evidence only while it stands still. A dump's is evidence whatever happened next.
    witnesses = [
        r for n, r in ranks.items() if not r.sight.watched or (waiting and activity[n] is not Activity.RUNNING)
    ]
    return Situation(
        world,
        policy,
        now,
        activity,
        outdated,
        tuple(unfinished),
        tuple(lasting),
        tuple(lasting + failed),
        frozenset(waiting),
        frozenset(() if _was_cancelled(world, policy) else (n for n, r in ranks.items() if _lost_a_peer(r, policy))),
        tuple(find_mismatches(world, witnesses, policy)),
        Activity.PAUSED not in activity.values()
        and any(r.sight.watched and r.idle_seconds >= policy.long_wait(r.timeout) for r in stuck),
    )


def _was_cancelled(world: World, policy: Policy) -> bool:
    """Several ranks were told to stop while the job still ran, and the rest have only lost those."""
    ends = [rank.end for rank in world.ranks.values() if rank.end and rank.end.how is not Ending.CLEAN]
    told = [end.earliest for end in ends if end.how is Ending.TERMINATED]
    first = len(told) > 1 and min(told) <= min(end.latest for end in ends)
    return first and not any(rank.end and stands_still(rank, policy) for rank in world.ranks.values())


def _lost_a_peer(rank: Rank, policy: Policy) -> bool:
    return rank.end is not None and (rank.end.how is Ending.LOST_PEER or crashed_in_a_wait(rank, policy))


def _outdated(world: World, failed: list[Wait], now: float, policy: Policy) -> frozenset[int]:
    """The ranks that were seen too long ago: a peer has finished something that they must have called since."""
    older = [r for r in world.ranks.values() if not r.sight.watched or now - r.sight.latest > policy.sight_lag]
    not_really = {(wait.group, number) for wait in failed if wait.awaited for number in wait.waiters}
    furthest: dict[str, int] = defaultdict(int)
    for number, rank in world.ranks.items() if older else ():
        for label, position in rank.positions.items():
            if (
                position.synchronised > furthest[label]
                and (label, number) not in not_really
                and label not in rank.background
            ):
                furthest[label] = position.synchronised
    return frozenset(r.rank for r in older if any(p.enqueued < furthest[g] for g, p in r.positions.items()))


def _only_trails(world: World, wait: Wait) -> bool:
    """Whether the wait is only gloo's bookkeeping, which retires an entry a moment after the call has returned."""
    if wait.sequence is None or wait.awaited or world.groups[wait.group].on_device:
        return False
    positions = (rank.positions.get(wait.group) for rank in world.members_in_sight(wait.group))
    dumped = not world.ranks[wait.waiters[0]].sight.watched
    return dumped and any(position and position.synchronised >= wait.sequence for position in positions)
