"""Lists suspects among the ranks that are out of sight. Silence is no evidence, so none is a culprit."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import unseen_members
from fr_exporter.model.gap import Gap
from fr_exporter.model.rank import Ending
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Activity, Doubt, Reason
from fr_exporter.model.world import World

_MOST_LISTED_BY_A_SIDECAR = 256  # every pod of a large job would list nearly all its ranks, several times a second
_REASONS = {
    Coverage.MISSING: "its dump is missing",
    Coverage.OUT_OF_SCOPE: "out of this exporter's sight",
    Coverage.UNREACHABLE: "no sidecar reports it",
    Coverage.UNLOGGED: "it is silent in the log, as is a rank that is stuck, or whose log is not here",
}
_LEFT_NO_DUMP = (
    "every other member waits, and it has no dump, which is how nccl2 leaves a rank that never called: "
    "only a rank that times out writes one"
)
_STILL = (Activity.IDLE, Activity.SILENT, Activity.FAILED, Activity.EXITED)
_OF_THE_SOURCE = frozenset({Gap.UNLOGGED_GROUP, Gap.UNRECORDED_FINISH})
_BEYOND_THE_DUMPS = "every rank with a dump timed out in the same call, so the job probably has more ranks than dumps"


def in_a_hang(situation: Situation, found: Findings) -> Iterator[Doubt]:
    """The suspects in a hang. Ranks out of sight are normal for a sidecar, so there they are suspects only if nobody
    else is."""
    world, unexplained = situation.world, not found.ranks
    waits = {(wait.group, wait.sequence or wait.waiters): wait for wait in situation.waits}.values()
    waits_to_doubt = [wait for wait in waits if wait.unseen or not wait.awaited]
    if world.coverage is Coverage.OUT_OF_SCOPE:
        waits_to_doubt = [w for w in waits_to_doubt if unexplained and w.unseen <= _MOST_LISTED_BY_A_SIDECAR]
    for wait in waits_to_doubt:
        alone = not (wait.awaited or wait.uncertain)
        if world.coverage is Coverage.MISSING and world.groups[wait.group].dumps_alone and alone and unexplained:
            yield Doubt(tuple(unseen_members(world, wait) - world.set_aside.keys()), Reason.OUT_OF_SIGHT, _LEFT_NO_DUMP)
    yield from _each(world, set().union(*(unseen_members(world, wait) for wait in waits_to_doubt)))

    # Where the recorder cannot say who is waited on, a rank that waits in nothing cannot be ruled out.
    waiting = situation.waiting | situation.lost_a_peer
    placed = {n for wait in situation.waits if not world.groups[wait.group].inferred for n in wait.waiters}
    if unexplained and waiting - placed:
        quiet = (n for n, r in world.ranks.items() if not r.unfinished)
        still = (n for n in quiet if situation.activity[n] in _STILL or world.ranks[n].gaps & _OF_THE_SOURCE)
        reason = "waits in nothing, while others wait where the recorder cannot say for whom"
        yield Doubt(tuple(number for number in still if number not in waiting), Reason.ELSEWHERE, reason)
        if world.coverage is not Coverage.OUT_OF_SCOPE:
            yield from _each(world, _missing(world))
    for number in () if found.culprits else sorted(situation.lost_a_peer):
        if (end := world.ranks[number].end) and end.how is Ending.CRASHED:
            reason = f"crashed with {end.detail}, but after a long wait, which may have timed out"
            yield Doubt((number,), Reason.UNCLEAR_END, reason)


def with_no_hang_in_sight(situation: Situation) -> Iterator[Doubt]:
    """The missing ranks as suspects, unless those in sight advance. The missing ones may be waiting for them."""
    world, doing = situation.world, set(situation.activity.values())
    if len(world.set_aside) > len(world.ranks):
        yield from _each(world, set(world.set_aside))
    few = world.coverage is Coverage.MISSING and 2 * len(world.ranks) <= world.size  # a dump shows no rank getting on
    if (
        world.coverage is not Coverage.OUT_OF_SCOPE
        and (few or Activity.RUNNING not in doing)
        and doing != {Activity.EXITED}
    ):
        yield from _each(world, _missing(world))


def vanished_node(situation: Situation, found: Findings) -> str:
    """The node that has all the suspects and no longer answers, where every rank in sight waits or has failed."""
    world = situation.world
    if found.culprits or not world.unanswering or not found.suspects.keys() <= world.unanswering:
        return ""
    if not all(rank.end or number in situation.waiting for number, rank in world.ranks.items()):
        return ""
    nodes = {probe and (probe.node or probe.host) for probe in map(world.last_known.get, found.suspects)}
    living = {rank.probe.node or rank.probe.host for rank in world.ranks.values() if rank.probe}
    return (nodes.pop() or "") if len(nodes) == 1 and nodes.isdisjoint(living) else ""


def too_little(world: World) -> str:
    """Why there is too little data to call the world healthy. Empty if there is enough."""
    if world.coverage is Coverage.UNLOGGED:
        return "the log shows a failure, but no rank that waits for another"
    if world.coverage is Coverage.MISSING and not world.sized and len(world.ranks) == 1:
        return (
            f"there is only the dump of rank {next(iter(world.ranks))}, which does not say how many ranks the job has"
        )
    return ""


def _missing(world: World) -> set[int]:
    return set(range(world.size)) - world.ranks.keys() if len(world.ranks) < world.size else set()


def _each(world: World, numbers: set[int]) -> Iterator[Doubt]:
    for number in sorted(numbers):
        reason = _REASONS[world.coverage] if number < world.size else _BEYOND_THE_DUMPS
        yield Doubt((number,), Reason.OUT_OF_SIGHT, world.set_aside.get(number, reason))
