"""Decides whether a verdict stands although some ranks are folded, which means that only their heartbeats are known."""

import math

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import is_stopped
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Reason, State, Verdict
from fr_exporter.model.world import World

_FETCHING = "ranks stand still, and the hub is still fetching what they wait in"


def unless_undecided(world: World, verdict: Verdict, policy: Policy) -> Verdict:
    """A mismatch, a deadlock or a frozen call is a matter of all the members, so nobody is named for one yet."""
    folded = {number for number, rank in world.ranks.items() if rank.folded}
    # A pause excuses the folded ranks' waits only if it is seen to hold ranks up.
    excused = verdict.state is State.HEALTHY and (verdict.waits or folded.isdisjoint(verdict.waiting))
    if not folded or excused:
        return verdict
    evident = all(_waits_for_nobody(world.ranks[culprit.rank]) for culprit in verdict.culprits)
    if verdict.culprits and evident and not any(doubt.code is Reason.TIE for doubt in verdict.doubts):
        return verdict
    # Ranks stop one after another, and the last to do so may be those that wait for the culprit.
    waited = max((world.ranks[number].idle_seconds for number in verdict.waiting), default=math.inf)
    settled = Activity.RUNNING not in verdict.activity.values() or waited >= 2 * policy.stall_after
    return Verdict(State.NO_DATA, activity=verdict.activity, blind=_FETCHING, wants_detail=settled)


def _waits_for_nobody(rank: Rank) -> bool:
    return bool(rank.end or not rank.unfinished or (rank.gpu and rank.gpu.is_behind) or is_stopped(rank))
