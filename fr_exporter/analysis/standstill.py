"""No rank advances, and nothing that is recorded waits. Then the ranks' stacks are all there is to go by."""

from collections import defaultdict

from fr_exporter.analysis.situation import Situation
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Doubt, Standstill

_ENDED = (Activity.EXITED, Activity.FAILED, Activity.DEAD)
_STILL = (Activity.IDLE, Activity.BLOCKED, Activity.SILENT)
_NO_EVIDENCE = (HiddenWait.HELPER_PROCESS, HiddenWait.RECORDER_OFF, HiddenWait.STOOD_DOWN, HiddenWait.ENDING)
_BETWEEN_TASKS = (HiddenWait.RAY, HiddenWait.STACK_UNREAD)


def find_standstill(situation: Situation) -> tuple[Standstill, Doubt | None] | None:
    """With the ranks that stand elsewhere than the rest. Stacks that keep changing are at work out of sight, as in
    an evaluation or an inference engine."""
    world, activity = situation.world, situation.activity
    if world.size < 2 or not set(activity.values()).issubset(_ENDED + _STILL):
        return None
    living = [rank for number, rank in world.ranks.items() if activity[number] in _STILL and _tells_its_place(rank)]
    if not living:
        return None
    places: dict[object, list[Rank]] = defaultdict(list)
    for rank in living:
        if _still_seconds(rank) >= situation.stall_after:
            own_frames = tuple(frame for frame in rank.stack if not frame.standard and "/torch/" not in frame.file)
            places[rank.hidden_wait, own_frames].append(rank)
    usual = max(places.values(), key=lambda ranks: (len(ranks), bool(ranks[0].hidden_wait)), default=[])
    majority = 2 * len(usual) > len(living)
    if not majority and sum(map(len, places.values())) < len(living):
        return None
    numbers = tuple(rank.rank for rank in usual)
    standstill = Standstill(min(map(_still_seconds, usual)), numbers, usual[0].stack)

    waits = usual[0].hidden_wait
    odd = [world.ranks[number] for number in sorted({rank.rank for rank in living}.difference(numbers))]
    if not (majority and waits):  # then one that is seen to wait is no likelier than the rest
        odd = [rank for rank in odd if not rank.hidden_wait]
    if waits:  # no launcher has stopped the others, and they may be waiting for the one that died
        odd += [world.ranks[number] for number, doing in activity.items() if doing is Activity.DEAD]
    starting = usual[0].setup and usual[0].setup.starting and not waits
    if not odd or not (majority or waits) or waits in _BETWEEN_TASKS or starting:
        return standstill, None
    return standstill, Doubt(tuple(rank.rank for rank in odd), "no rank advances, and it is not where the others are")


def _tells_its_place(rank: Rank) -> bool:
    return rank.probe is not None and rank.sight.watched and rank.hidden_wait not in _NO_EVIDENCE


def _still_seconds(rank: Rank) -> float:
    assert rank.probe
    return max(rank.idle_seconds - rank.still_since, 0.0) + rank.probe.silent_seconds * (rank.probe.silent_seconds > 1)
