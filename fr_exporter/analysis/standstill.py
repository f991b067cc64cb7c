"""Finds a standstill: no rank advances and nothing recorded waits, so the ranks' stacks are all there is to go by."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import blind_spot, may_wait_unrecorded
from fr_exporter.analysis.situation import Situation
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import ENDED, Activity, Cause, Doubt, Reason, Standstill
from fr_exporter.model.world import World

Together = Mapping[int, float]  # when each rank was last seen at the same place as most others

_STILL = frozenset({Activity.IDLE, Activity.BLOCKED, Activity.SILENT})
_NO_EVIDENCE = frozenset({Gap.HELPER_PROCESS, Gap.RECORDER_OFF, Gap.STOOD_DOWN, Gap.ENDING})
_BETWEEN_TASKS = (HiddenWait.RAY, Gap.STACK_UNREAD)


def seen_together(before: Together, world: World) -> Together:
    """Ranks that go round one loop, as in an evaluation, or that leave a pause one by one, are often at different
    lines. So one look cannot show that a rank is elsewhere."""
    free = (r for r in world.ranks.values() if r.probe and r.stack and not (r.unfinished or r.end))
    usual = _at_the_commonest_place(free)
    return {**before, **{rank.rank: rank.seen_at for rank in usual}} if len(usual) > 1 else before


def find_standstill(situation: Situation, together: Together) -> tuple[Standstill, Doubt | None] | None:
    """With the ranks that stand elsewhere than the rest."""
    world, activity = situation.world, situation.activity
    if not set(activity.values()) <= ENDED | _STILL:
        return None
    living = [rank for number, rank in world.ranks.items() if activity[number] in _STILL and _tells_its_place(rank)]
    if not living or (world.size < 2 and not any(p.enqueued > 1 for p in living[0].positions.values())):
        return None  # a rank that is alone need make no collective, so their absence says nothing
    still = [rank for rank in living if not is_at_work(rank, situation.policy)]
    usual = _at_the_commonest_place(still)
    majority = 2 * len(usual) > len(living)
    if not majority and len(still) < len(living):
        return None
    numbers = tuple(rank.rank for rank in usual)
    standstill = Standstill(min(map(_still_seconds, usual)), numbers, usual[0].stack)

    waits = blind_spot(usual[0], Cause.ABSENT)
    odd = [world.ranks[number] for number in sorted({rank.rank for rank in living}.difference(numbers))]
    apart = {rank.rank: situation.now - together.get(rank.rank, -math.inf) for rank in world.ranks.values()}
    odd = [rank for rank in odd if apart[rank.rank] >= situation.policy.stall_after]
    if not (majority and waits):  # then one that is seen to wait is no likelier than the rest
        odd = [rank for rank in odd if not may_wait_unrecorded(rank)]
    if waits:  # no launcher has stopped the others, and they may be waiting for the one that died
        odd += [world.ranks[number] for number, doing in activity.items() if doing is Activity.DEAD]
    starting = usual[0].setup and usual[0].setup.starting and not waits
    if not odd or not (majority or waits) or waits in _BETWEEN_TASKS or starting:
        return standstill, None
    reason = "no rank advances, and it is not where the others are"
    held_up = replace(standstill, seconds=min(standstill.seconds, max(apart[rank.rank] for rank in odd)))
    return held_up, Doubt(tuple(rank.rank for rank in odd), Reason.ELSEWHERE, reason)


def find_stopped_groups(situation: Situation) -> Standstill | None:
    """Groups that were at work and stand still as a whole, as trainers can while the ranks that generate go on.
    A spare rank, which has no group of its own, is idle by right."""
    world, activity = situation.world, situation.activity
    if len(world.ranks) < world.size or Activity.PAUSED in activity.values():
        return None
    idle = (rank for n, rank in world.ranks.items() if activity[n] in _STILL and rank.probe and _tells_its_place(rank))
    still = {rank.rank: rank for rank in idle if _still_seconds(rank) >= situation.policy.long_wait(None)}
    used = {g for r in still.values() for g, p in r.positions.items() if p.enqueued > 1 and g not in r.background}
    groups = (world.groups[label].members or () for label in used)
    stopped = {n for members in groups if len(members) > 1 and all(n in still for n in members) for n in members}
    if not (usual := _at_the_commonest_place(still[number] for number in sorted(stopped))):
        return None
    return Standstill(min(map(_still_seconds, usual)), tuple(rank.rank for rank in usual), usual[0].stack)


def is_at_work(rank: Rank, policy: Policy) -> bool:
    """Its stack keeps reaching new lines, as in an evaluation or an inference engine that makes no collective."""
    return _tells_its_place(rank) and not rank.end and _still_seconds(rank) < policy.stall_after


def _tells_its_place(rank: Rank) -> bool:
    return (rank.sight.watched or bool(rank.stack)) and rank.gaps.isdisjoint(_NO_EVIDENCE)


def _at_the_commonest_place(ranks: Iterable[Rank]) -> list[Rank]:
    places: dict[object, list[Rank]] = defaultdict(list)
    for rank in ranks:
        places[_place(rank)].append(rank)
    return max(places.values(), key=lambda own: (len(own), may_wait_unrecorded(own[0])), default=[])


def _place(rank: Rank) -> object:
    if rank.probe is None:  # polling reads too few stacks to compare them
        return None
    return blind_spot(rank, Cause.ABSENT), _own_frames(rank.stack)


@functools.lru_cache(maxsize=256)  # thousands of ranks have a few stacks between them
def _own_frames(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return tuple(frame for frame in stack if not frame.standard and "/torch/" not in frame.file)


def _still_seconds(rank: Rank) -> float:
    silent = rank.probe.silent_seconds if rank.probe else 0.0
    return max(rank.idle_seconds - rank.still_since, 0.0) + silent * (silent > 1)
