"""Doubts that come of what is not seen. Silence is no evidence, so none of them names a culprit."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import unseen_members
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending
from fr_exporter.model.sight import Gap
from fr_exporter.model.verdict import Activity, Doubt
from fr_exporter.model.world import World

_MOST_LISTED_BY_A_SIDECAR = 256  # every pod of a large job would list nearly all its ranks, several times a second
_REASONS = {
    Gap.MISSING: "its dump is missing",
    Gap.OUT_OF_SCOPE: "out of this exporter's sight",
    Gap.UNREACHABLE: "no sidecar reports it",
    Gap.UNLOGGED: "it is silent in the log, as is a rank that is stuck, or whose log is not here",
}
_LEFT_NO_DUMP = (
    "every other member waits, and it has no dump, which is how nccl2 leaves a rank that never called: "
    "only a rank that times out writes one"
)
_STILL = (Activity.IDLE, Activity.SILENT, Activity.FAILED, Activity.EXITED)
_GETTING_ON = (Activity.RUNNING, Activity.PAUSED)
_STANDING = (Activity.IDLE, Activity.BLOCKED, Activity.SILENT)
_OF_THE_SOURCE = (HiddenWait.UNLOGGED_GROUP, HiddenWait.UNRECORDED_FINISH)


def in_a_hang(situation: Situation, found: Findings) -> Iterator[Doubt]:
    """Ranks out of sight are normal for a sidecar, so there they are suspects only if nobody else is."""
    world, unexplained = situation.world, not found.ranks
    waits = {(wait.group, wait.sequence or wait.waiters): wait for wait in situation.waits}.values()
    waits_to_doubt = [wait for wait in waits if wait.unseen or not wait.awaited]
    if world.gap is Gap.OUT_OF_SCOPE:
        waits_to_doubt = [w for w in waits_to_doubt if unexplained and w.unseen <= _MOST_LISTED_BY_A_SIDECAR]
    for wait in waits_to_doubt:
        alone = not (wait.awaited or wait.uncertain)
        if world.gap is Gap.MISSING and world.groups[wait.group].dumps_alone and alone and unexplained:
            yield Doubt(tuple(unseen_members(world, wait) - world.set_aside.keys()), _LEFT_NO_DUMP)
    yield from _each(world, set().union(*(unseen_members(world, wait) for wait in waits_to_doubt)))

    # Where the recorder cannot say who is waited on, a rank that waits in nothing cannot be ruled out.
    waiting = situation.waiting | situation.lost_a_peer
    placed = {n for wait in situation.waits if not world.groups[wait.group].inferred for n in wait.waiters}
    if unexplained and waiting - placed:
        quiet = (n for n, r in world.ranks.items() if not r.unfinished)
        still = (n for n in quiet if situation.activity[n] in _STILL or world.ranks[n].hidden_wait in _OF_THE_SOURCE)
        reason = "waits in nothing, while others wait where the recorder cannot say for whom"
        yield Doubt(tuple(number for number in still if number not in waiting), reason)
        if world.gap is not Gap.OUT_OF_SCOPE:
            yield from _each(world, _missing(world))
    for number in () if found.culprits else sorted(situation.lost_a_peer):
        if (end := world.ranks[number].end) and end.how is Ending.CRASHED:
            yield Doubt((number,), f"crashed with {end.detail}, but after a long wait, which may have timed out")


def with_no_hang_in_sight(situation: Situation) -> Iterator[Doubt]:
    """The ranks in sight may be the ones that the missing ranks wait on, unless they are getting on."""
    world, doing = situation.world, set(situation.activity.values())
    if len(world.set_aside) > len(world.ranks):
        yield from _each(world, set(world.set_aside))
    few = world.gap is Gap.MISSING and 2 * len(world.ranks) <= world.size  # a dump shows no rank getting on
    if world.gap is not Gap.OUT_OF_SCOPE and (few or Activity.RUNNING not in doing) and doing != {Activity.EXITED}:
        yield from _each(world, _missing(world))


def beyond_the_pod(situation: Situation) -> str:
    """A culprit's own pod shows no more than this: its ranks stand still, and wait in nothing."""
    doing = set(situation.activity.values())
    if situation.world.is_fragment and doing.isdisjoint(_GETTING_ON) and not doing.isdisjoint(_STANDING):
        return "no rank in sight advances, and this exporter cannot see whether the others wait for one of them"
    return ""


def too_little(world: World, stall_after: float) -> str:
    """Why a world in which nothing is amiss cannot be called healthy. Empty where it can."""
    if world.gap is Gap.UNLOGGED:
        return "the log shows a failure, but no rank that waits for another"
    if world.gap is Gap.MISSING and not world.sized and len(world.ranks) == 1:
        return (
            f"there is only the dump of rank {next(iter(world.ranks))}, which does not say how many ranks the job has"
        )
    unrecorded = (rank for rank in world.ranks.values() if rank.hidden_wait is HiddenWait.UNRECORDED_FINISH)
    if any(rank.idle_seconds >= stall_after for rank in unrecorded):
        return "no rank is seen to be a call behind another, but torchcomms does not record whether a call finished"
    return ""


def _missing(world: World) -> set[int]:
    return set(range(world.size)) - world.ranks.keys() if len(world.ranks) < world.size else set()


def _each(world: World, numbers: set[int]) -> Iterator[Doubt]:
    return (Doubt((number,), world.set_aside.get(number, _REASONS[world.gap])) for number in sorted(numbers))
