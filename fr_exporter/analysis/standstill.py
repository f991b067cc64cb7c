"""Finds a standstill: no rank advances and nothing recorded waits, so the ranks' stacks are all there is to go by."""

from collections import defaultdict

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import blind_spot, may_wait_unrecorded
from fr_exporter.analysis.situation import Situation
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import ENDED, Activity, Cause, Doubt, Reason, Standstill

_STILL = frozenset({Activity.IDLE, Activity.BLOCKED, Activity.SILENT})
_NO_EVIDENCE = frozenset({Gap.HELPER_PROCESS, Gap.RECORDER_OFF, Gap.STOOD_DOWN, Gap.ENDING})
_BETWEEN_TASKS = (HiddenWait.RAY, Gap.STACK_UNREAD)


def find_standstill(situation: Situation) -> tuple[Standstill, Doubt | None] | None:
    """With the ranks that stand elsewhere than the rest."""
    world, activity = situation.world, situation.activity
    if not set(activity.values()) <= ENDED | _STILL:
        return None
    living = [rank for number, rank in world.ranks.items() if activity[number] in _STILL and _tells_its_place(rank)]
    if not living or (world.size < 2 and not any(p.enqueued > 1 for p in living[0].positions.values())):
        return None  # a rank that is alone need make no collective, so their absence says nothing
    places: dict[object, list[Rank]] = defaultdict(list)
    for rank in living:
        if not is_at_work(rank, situation.policy):
            places[_place(rank)].append(rank)
    usual = max(places.values(), key=lambda ranks: (len(ranks), may_wait_unrecorded(ranks[0])), default=[])
    majority = 2 * len(usual) > len(living)
    if not majority and sum(map(len, places.values())) < len(living):
        return None
    numbers = tuple(rank.rank for rank in usual)
    standstill = Standstill(min(map(_still_seconds, usual)), numbers, usual[0].stack)

    waits = blind_spot(usual[0], Cause.ABSENT)
    odd = [world.ranks[number] for number in sorted({rank.rank for rank in living}.difference(numbers))]
    if not (majority and waits):  # then one that is seen to wait is no likelier than the rest
        odd = [rank for rank in odd if not may_wait_unrecorded(rank)]
    if waits:  # no launcher has stopped the others, and they may be waiting for the one that died
        odd += [world.ranks[number] for number, doing in activity.items() if doing is Activity.DEAD]
    starting = usual[0].setup and usual[0].setup.starting and not waits
    if not odd or not (majority or waits) or waits in _BETWEEN_TASKS or starting:
        return standstill, None
    reason = "no rank advances, and it is not where the others are"
    return standstill, Doubt(tuple(rank.rank for rank in odd), Reason.ELSEWHERE, reason)


def is_at_work(rank: Rank, policy: Policy) -> bool:
    """Its stack keeps reaching new lines, as in an evaluation or an inference engine that makes no collective."""
    return _tells_its_place(rank) and not rank.end and _still_seconds(rank) < policy.stall_after


def _tells_its_place(rank: Rank) -> bool:
    return (rank.sight.watched or bool(rank.stack)) and rank.gaps.isdisjoint(_NO_EVIDENCE)


def _place(rank: Rank) -> object:
    if rank.probe is None:  # polling reads too few stacks to compare them
        return None
    own_frames = tuple(frame for frame in rank.stack if not frame.standard and "/torch/" not in frame.file)
    return blind_spot(rank, Cause.ABSENT), own_frames


def _still_seconds(rank: Rank) -> float:
    silent = rank.probe.silent_seconds if rank.probe else 0.0
    return max(rank.idle_seconds - rank.still_since, 0.0) + silent * (silent > 1)
