"""Decides whether a verdict stands although some ranks are folded, which means that only their heartbeats are known."""

from dataclasses import replace

from fr_exporter.analysis.policy import Policy
from fr_exporter.analysis.proof import is_stopped
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Reason, State, Verdict
from fr_exporter.model.world import World

_FETCHING = "ranks stand still, and the hub is still fetching what they wait in"


def unless_undecided(world: World, verdict: Verdict, policy: Policy) -> Verdict:
    """A mismatch, a deadlock or a frozen call is a matter of all the members, so nobody is named for one yet."""
    folded = {number for number, rank in world.ranks.items() if rank.folded}
    if not folded:
        return verdict
    # Ranks stop one after another, and the last to do so may be those that wait for the culprit.
    waited = max((world.ranks[number].idle_seconds for number in verdict.waiting), default=0.0)
    waited_long = waited >= 2 * policy.stall_after
    # A pause excuses the folded ranks' waits only if it is seen to hold ranks up, and a long one may hide a hang.
    if verdict.state is State.HEALTHY and (verdict.waits or folded.isdisjoint(verdict.waiting)):
        return replace(verdict, wants_detail=waited_long)
    evident = all(_waits_for_nobody(world.ranks[culprit.rank]) for culprit in verdict.culprits)
    if verdict.culprits and evident and not any(doubt.code is Reason.TIE for doubt in verdict.doubts):
        return verdict
    settled = waited_long or not verdict.waiting or Activity.RUNNING not in verdict.activity.values()
    return Verdict(State.NO_DATA, activity=verdict.activity, blind=_FETCHING, wants_detail=settled)


def _waits_for_nobody(rank: Rank) -> bool:
    return bool(rank.end or not rank.unfinished or (rank.gpu and rank.gpu.is_behind) or is_stopped(rank))
