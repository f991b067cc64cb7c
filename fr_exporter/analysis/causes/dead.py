"""Finds the dead rank: its process was the first to end, and did not exit cleanly."""

from collections.abc import Iterator

from fr_exporter.analysis.findings import Finding, Findings
from fr_exporter.analysis.situation import Situation
from fr_exporter.model.frames import own_frame
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.sight import Coverage
from fr_exporter.model.verdict import Activity, Cause, Culprit, Doubt, Reason

_UNORDERED = "and which rank went first cannot be known"


def find(situation: Situation, found: Findings) -> Iterator[Finding]:
    dead = tuple(number for number, doing in situation.activity.items() if doing is Activity.DEAD)
    logged = situation.world.coverage is Coverage.UNLOGGED  # a log shows only ends that were failures
    harmed = bool(dead) and (logged or _harmed_others(situation, dead))
    if len(dead) == 1 and harmed:
        end = situation.world.ranks[dead[0]].end
        assert end
        how = {Ending.CRASHED: f"crashed with {end.detail}", Ending.TERMINATED: "was sent SIGTERM"}
        yield Culprit(dead[0], Cause.DEAD, f"{how.get(end.how, 'was killed or aborted')} before any other rank ended")
    elif harmed or len(dead) == len(situation.activity):
        for number in dead:
            yield Doubt((number,), Reason.UNCLEAR_END, f"{_ended(situation.world.ranks[number])}, {_UNORDERED}")


def _ended(rank: Rank) -> str:
    assert rank.end
    if rank.end.how is not Ending.CRASHED:
        return "ended without a clean exit"
    frame = own_frame(rank.end.frames)
    return f"crashed with {rank.end.detail}" + (f" in {frame}" if frame else "")


def _harmed_others(situation: Situation, dead: tuple[int, ...]) -> bool:
    """A process that skips its exit handlers looks killed. That matters only if it left someone waiting or failing."""
    world = situation.world
    waited_in = (world.groups[label].members or () for label in {wait.group for wait in situation.waits})
    return any(number in members for members in waited_in for number in dead) or any(
        (doing is Activity.FAILED and _failed(world.ranks[number]))
        or (doing is Activity.BLOCKED and world.ranks[number].hidden_wait is HiddenWait.TRANSFER)
        for number, doing in situation.activity.items()
    )


def _failed(rank: Rank) -> bool:
    """Whether the rank failed. One that finishes by `os._exit`, or that Ray kills, vanishes with nothing unfinished."""
    return rank.end is not None and (rank.end.how is not Ending.VANISHED or rank.unfinished)
