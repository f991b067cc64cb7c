"""The proof that a world is healthy, for one in which no hang has been found."""

from fr_exporter.analysis import unseen
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.standstill import is_at_work
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import ADVANCING, ENDED, Activity


def why_not_healthy(situation: Situation) -> str:
    """Empty where the ranks in sight advance, have ended, or are in a declared pause."""
    world, doing = situation.world, set(situation.activity.values())
    if why := unseen.too_little(world):
        return why
    if not any(rank.sight.watched for rank in world.ranks.values()):
        return _why_dumps_prove_nothing(situation)
    if doing & ADVANCING or doing <= ENDED:
        return ""
    if world.is_fragment:  # a culprit's own pod shows no more than this
        return "no rank in sight advances, and this exporter cannot see whether the others wait for one of them"
    if any(is_at_work(rank, situation.policy) for rank in world.ranks.values()):
        return ""
    return "no rank in sight is seen to advance"


def long_hidden_waits(situation: Situation) -> frozenset[int]:
    """The ranks that have waited long where the recorder cannot see, while others get on."""
    if Activity.PAUSED in situation.activity.values():
        return frozenset()
    limit = situation.policy.long_wait(None)
    blocked = (situation.world.ranks[n] for n, doing in situation.activity.items() if doing is Activity.BLOCKED)
    return frozenset(
        rank.rank
        for rank in blocked
        if rank.sight.watched
        and rank.hidden_wait not in (None, HiddenWait.GPU)
        and Gap.HELPER_PROCESS not in rank.gaps
        and rank.idle_seconds - rank.still_since >= limit
    )


def _why_dumps_prove_nothing(situation: Situation) -> str:
    """A dump shows one moment, so it proves health only if that moment came soon after the rank's last call."""
    world, policy = situation.world, situation.policy
    ranks = world.ranks.values()
    if any(Gap.FILE_TIME_LOST in rank.gaps for rank in ranks):
        return "nothing waits in these dumps, but their files' times are lost, so they do not show that the job ran on"
    if any(Gap.UNRECORDED_FINISH in rank.gaps and rank.idle_seconds >= policy.stall_after for rank in ranks):
        return "no rank is seen to wait for another, but this recorder does not record whether a call finished"
    traced = [rank for rank in ranks if rank.trace]
    if situation.unfinished and not traced:
        return "these dumps have no entries, so they cannot show whether what is unfinished was only passing"
    if not traced or Activity.PAUSED in situation.activity.values():
        return ""
    idle = min(rank.idle_seconds for rank in traced)
    timeouts = [position.timeout for rank in traced for position in rank.positions.values() if position.timeout]
    if idle >= policy.nearly_timed_out * min(timeouts, default=policy.default_timeout):
        return "these dumps are dated long after their last calls: the job stood still, or their times were lost"
    if idle >= policy.stall_after and not world.sized and world.coverage is Coverage.MISSING:
        return "the ranks in these dumps stood still, and nothing says whether the job has more ranks than these"
    return ""
