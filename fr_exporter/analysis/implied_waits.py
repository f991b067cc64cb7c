"""Adds to a world the waits that its ranks' gaps and stacks imply, and that the recorder cannot show."""

from dataclasses import replace

from fr_exporter.analysis.endings import with_ends_settled
from fr_exporter.analysis.group_setup import with_meetings
from fr_exporter.analysis.policy import Policy
from fr_exporter.model.gap import GAP_WORDS, Gap
from fr_exporter.model.gpu import Gpu, Queue
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.world import World


def completed(world: World, policy: Policy) -> World:
    changed = {n: _completed(rank, policy) for n, rank in world.ranks.items() if rank.gaps or rank.earlier_wait}
    if changed:
        world = _with_the_only_free_rank(replace(world, ranks={**world.ranks, **changed}))
    return with_ends_settled(with_meetings(world), policy)


def _completed(rank: Rank, policy: Policy) -> Rank:
    if Gap.HELPER_PROCESS in rank.gaps and rank.probe:  # its trainer starts and stops it as it pleases
        end = rank.end and rank.end._replace(how=Ending.CLEAN)
        rank = replace(rank, probe=replace(rank.probe, silent_seconds=0.0, end=end))
    if Gap.BLIND_TO_BATCHES in rank.gaps and rank.gpu and (rank.gpu.is_behind or rank.hidden_wait is HiddenWait.GPU):
        rank = replace(rank, busy=True, gpu=Gpu(Queue.UNKNOWN, rank.gpu.since, GAP_WORDS[Gap.BLIND_TO_BATCHES]))
    if Gap.FILE_TIME_LOST in rank.gaps:  # PyTorch writes dumps when a job has stalled, so assume that much
        later = rank.seen_at + policy.stall_after + policy.clock_slack
        rank = replace(
            rank, seen_at=later, idle_seconds=rank.idle_seconds + later - rank.seen_at, sight=Sight.at(later)
        )
    return _after_a_hidden_wait(rank, policy)


def _after_a_hidden_wait(rank: Rank, policy: Policy) -> Rank:
    """Time in a hidden wait does not count as idle. But a loop that polls leaves its wait again and again, so after a
    long wait the rank counts as waiting until it has stayed out for `stall_after`."""
    if rank.earlier_wait is None:
        return rank
    wait, waited = rank.earlier_wait
    since = max(rank.idle_seconds - waited, 0.0)
    if since < policy.stall_after <= waited:
        return replace(rank, hidden_wait=wait)
    return replace(rank, idle_seconds=since, still_since=max(rank.still_since - waited, 0.0))


def _with_the_only_free_rank(world: World) -> World:
    """A polled rank has nobody to receive from if every other rank is seen to wait in something else."""
    free = [rank for rank in world.ranks.values() if not rank.unfinished]
    if len(free) != 1 or len(world.ranks) < world.size:
        return world
    rank = replace(free[0], gaps=free[0].gaps - {Gap.POLLED_TRANSFER})
    return replace(world, ranks={**world.ranks, rank.rank: rank})
