"""Finds unresponsive ranks: peers wait for them, and their probe has stopped publishing."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.proof import is_stopped
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe, find_waits
from fr_exporter.model.rank import Rank
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason, Wait

_MAY_WAIT_FOR_ITS_GPU = "its probe is silent, but it may be holding the GIL while its GPU waits for another rank"


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    world = situation.world
    silent = {number for number, doing in situation.activity.items() if doing is Activity.SILENT}
    alone = len(silent) == 1 and not _others_are_in_question(situation, found, silent)
    silent -= {number for wait in situation.waits for number in wait.waiters}
    for wait in situation.waits if silent else ():
        # Where the wait has failed, a silent rank's last counters may just be a call behind.
        needed = {*(() if wait.retired else wait.awaited), *wait.uncertain}
        if wait.sequence and not wait.awaited:  # it may have stopped inside the call
            inside = ((number, world.ranks[number].positions.get(wait.group)) for number in silent)
            needed |= {number for number, position in inside if position and (position.completed or 0) < wait.sequence}
        for number in sorted(needed & silent):
            yield _blame_silence(situation, world.ranks[number], wait, alone=alone)


def _others_are_in_question(situation: Situation, found: Findings, silent: set[int]) -> bool:
    """Whether any other rank could explain the hang, including one that fell silent a moment later."""
    world = situation.world
    behind = {number for number, rank in world.ranks.items() if rank.gpu and rank.gpu.is_behind}
    unheard = {number for number in world.ranks if not _is_heard(situation, number)}
    awaited = {number for wait in situation.waits for number in wait.awaited} - situation.waiting
    unknown = len(world.ranks) < world.size or any(rank.folded for rank in world.ranks.values())
    return unknown or bool((found.ranks | behind | unheard | awaited) - silent)


def _is_heard(situation: Situation, number: int) -> bool:
    probe = situation.world.ranks[number].probe
    return probe is None or probe.silent_seconds < situation.policy.missed_heartbeats


def _blame_silence(situation: Situation, rank: Rank, wait: Wait, *, alone: bool) -> Finding:
    """Judges a silent rank. A call that blocks with the GIL held silences the probe, so the rank may only be
    waiting."""
    world, what = situation.world, describe(situation.world, wait.group, wait.sequence, wait.op)
    if not situation.seen_during(wait, rank.rank):
        reason = "its probe was silent, but it has not been seen since its peers stopped"
        return Doubt((rank.rank,), Reason.SEEN_TOO_EARLY, reason)
    stopped = is_stopped(rank)
    for own in () if stopped else find_waits(world, [rank]):
        if any(_is_heard(situation, number) for number in own.awaited) or (own.unseen and own.group != wait.group):
            reason = "its probe is silent, but it was last seen waiting for another rank"
            return Doubt((rank.rank,), Reason.HIDDEN_WAIT, reason)
    # A GPU that waits soon has a full queue. A launch then blocks, and many extensions keep the GIL meanwhile. The last
    # heartbeat can be from before the rank's last calls, so that only the lack of any other explanation tells.
    if not (stopped or alone) and any(group.on_device for group in rank.groups):
        return Doubt((rank.rank,), Reason.HIDDEN_WAIT, _MAY_WAIT_FOR_ITS_GPU)
    how = "is stopped" if stopped else "has stopped publishing (GIL held, stopped or swapped out)"
    return Culprit(rank.rank, Cause.UNRESPONSIVE, f"{how} while peers wait in {what}", wait.group, wait.sequence)
