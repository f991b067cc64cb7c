"""Finds mismatches: members that called something other than most of their group did."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.proof import is_blocked
from fr_exporter.analysis.situation import Situation
from fr_exporter.analysis.waits import describe
from fr_exporter.model.rank import Rank
from fr_exporter.model.trace import EntryState
from fr_exporter.model.verdict import Cause, Culprit, Doubt, Reason, Verdict
from fr_exporter.model.world import World


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    world = situation.world
    disturbed: dict[int, tuple[str, int]] = {}  # ranks that took part in an earlier mismatch
    for mismatch in situation.mismatches:
        label, sequence = mismatch.group, mismatch.sequence
        (usual, agreeing), *others = mismatch.sides
        what = describe(world, label, sequence, "collective")
        if not mismatch.majority:
            sides = " and ".join(str(signature) for signature, _ in mismatch.sides[:3])
            tied = tuple(sorted(rank for _, ranks in mismatch.sides for rank in ranks))
            yield Doubt(tied, Reason.TIE, f"one side of {sides} at {what}, and no side has a majority", Cause.MISMATCH)
        for signature, ranks in others if mismatch.majority else ():
            evidence = f"called {signature} as {what}, where {len(agreeing)} peers called {usual}"
            for rank in ranks:
                if rank in disturbed and _came_right_after(world.ranks[rank], disturbed[rank], (label, sequence)):
                    reason = f"{evidence}, right after a mismatch in another group"
                    yield Doubt((rank,), Reason.UNCLEAR_CALL, reason, Cause.MISMATCH)
                else:
                    yield Culprit(rank, Cause.MISMATCH, evidence, label, sequence)
        disturbed |= {rank: (label, sequence) for _, ranks in mismatch.sides for rank in ranks}


def all_are_blocked(world: World, verdict: Verdict, culprit: Culprit) -> bool:
    """Every rank that has not finished the call."""
    label, sequence = culprit.group or "", culprit.sequence or 0
    pending = ((rank, rank.pending.get(label)) for rank in world.ranks.values())
    return all(is_blocked(rank) for rank, head in pending if head and head.sequence <= sequence)


def _came_right_after(rank: Rank, earlier: tuple[str, int], later: tuple[str, int]) -> bool:
    """Whether the later call directly follows the earlier one. Gloo retires a failed call, so the later one may be the
    rank's error handling."""
    assert rank.trace
    row = rank.trace.row(*earlier)
    return row is not None and rank.trace.state[row] == EntryState.FINISHED and rank.trace.row(*later) == row + 1
