"""One world seen through its ranks' probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fr_exporter.analysis.timings import accumulate
from fr_exporter.analysis.verdict import judge
from fr_exporter.feeds.stats.tracked import Tracked
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import Ending, Rank
from fr_exporter.model.sight import Gap
from fr_exporter.model.snapshot import Job
from fr_exporter.model.timings import Timings
from fr_exporter.model.verdict import Activity, Verdict
from fr_exporter.model.world import World
from fr_exporter.recorder.assemble import merge_groups

# Ranks fall within moments of each other. Judging the first end to be noticed would take it for the first to happen.
_ENDS_SETTLE_SECONDS = 1.0
_SAMPLES_SETTLE_SECONDS = 1.0
_AFTERMATH_SECONDS = 5.0


class LiveWorld:
    def __init__(self, name: str, label: str, stall_after: float) -> None:
        self._name, self._label, self._stall_after = name, label, stall_after
        self._timings = Timings()
        self._sampled_at: float | None = None
        self._first_fall: float | None = None
        self._hang: tuple[float, Verdict] | None = None  # when culprits were last seen while all ranks stood
        self._started_at: float | None = None

    def note_sample(self, clock: float) -> None:
        self._sampled_at = clock

    def update(
        self,
        members: Sequence[Tracked],
        parents: Mapping[Tracked, Tracked],
        now: float,
        clock: float,
        dump_visible: Callable[[str], bool],
    ) -> Job:
        identities = [member.identity for member in members if member.identity]
        started_at = min(identity.started_at for identity in identities)
        if started_at != self._started_at and self._first_fall is not None:  # run again with the same rendezvous
            self._first_fall = self._hang = None
        if self._started_at is not None and started_at > self._started_at:
            self._timings = replace(self._timings, compared_up_to={}, timed_up_to={})
        self._started_at = started_at

        fallen = any(member.end and member.end.how is not Ending.CLEAN for member in members)
        self._first_fall = (self._first_fall or clock) if fallen else None
        settled = self._first_fall is None or clock - self._first_fall >= _ENDS_SETTLE_SECONDS
        ranks = [_beside(m.rank(now, clock, dump_visible, with_end=settled), parents.get(m)) for m in members]
        size = max(identity.size for identity in identities)
        world = World(
            size, {r.rank: r for r in sorted(ranks, key=lambda r: r.rank)}, merge_groups(ranks, size), Gap.OUT_OF_SCOPE
        )

        sampled = self._sampled_at is not None and clock - self._sampled_at >= _SAMPLES_SETTLE_SECONDS
        if sampled and not any(member.loading for member in members):
            self._timings, self._sampled_at = accumulate(world, self._timings), None
        verdict = self._outlasting(world, judge(world, self._stall_after), clock)
        return Job(self._name, self._label, "probe", world, verdict, self._timings, identities[0].attempt, started_at)

    def _outlasting(self, world: World, verdict: Verdict, clock: float) -> Verdict:
        """A hang ends in a timeout or a kill, and the order in which ranks then fall says nothing of its cause."""
        if self._first_fall is None:
            if (
                not verdict.culprits
                and self._hang
                and clock - self._hang[0] < self._stall_after
                and _still_stuck(self._hang[1], verdict)
            ):
                verdict = replace(self._hang[1], activity=verdict.activity)  # its peers have caught their timeouts
            self._hang = (clock, verdict) if verdict.culprits else self._hang
            return verdict
        if self._hang is None or self._first_fall - self._hang[0] > _AFTERMATH_SECONDS:
            return verdict
        moved_on = clock - self._first_fall - _AFTERMATH_SECONDS
        if any(
            rank.end is None and rank.idle_seconds < min(moved_on, 1.0) and _heard(rank)
            for rank in world.ranks.values()
        ):
            self._hang = None
            return verdict
        activity = {n: Activity.FAILED if doing is Activity.DEAD else doing for n, doing in verdict.activity.items()}
        return replace(self._hang[1], activity=activity)


def _still_stuck(hang: Verdict, now: Verdict) -> bool:
    stuck = (Activity.IDLE, Activity.SILENT)
    return all(hang.activity[c.rank] in stuck and now.activity.get(c.rank) in stuck for c in hang.culprits)


def _heard(rank: Rank) -> bool:
    return rank.probe is not None and rank.probe.silent_seconds < 1.0


def _beside(rank: Rank, parent: Tracked | None) -> Rank:
    """The child of a rank, such as a checkpoint's, stands still only while that rank does, and is never the cause."""
    if parent is None or parent.pulse is None or parent.end or rank.probe is None:
        return rank
    end = rank.probe.end._replace(how=Ending.CLEAN) if rank.probe.end else None
    return replace(
        rank,
        idle_seconds=min(rank.idle_seconds, parent.pulse.idle_seconds),
        hidden_wait=HiddenWait.HELPER_PROCESS,
        probe=replace(rank.probe, silent_seconds=0.0, end=end),
    )
