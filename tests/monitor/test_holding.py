"""A live world over time, on the test's clock: what is held, for how long, and with which evidence."""

import json
from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.collectors.registry import SUCCESS, samples
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import End, Ending
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, View
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity, State
from fr_exporter.monitor.snapshots import snapshot_of
from fr_exporter.monitor.worlds import FeedTracker, WorldTracker
from fr_exporter.report.document import report
from fr_exporter.web.page import served_page
from fr_exporter.web.query import Query
from tests.support.pods import seen_at
from tests.support.story import Story, blamed, world_of

STOP = 2_000_000_000.0


def ranks_at(after, *, hung=True, backend="nccl"):
    """In the hang, rank 2 has not called what rank 3 waits in, in their own group, and the others in the world."""
    story = Story(4, start=STOP, backend=backend, tp=[[0, 1], [2, 3]]).run()
    if hung:
        story.call(group="tp", by=[3], finished=False)
        story.call(by=[0, 1], finished=False)
    world = world_of(story.dumps(waited=0))
    own = {n: tuple(world.groups[label] for label in rank.positions) for n, rank in world.ranks.items()}
    return {n: replace(seen_at(r, STOP + after, moving=not hung), groups=own[n]) for n, r in world.ranks.items()}


def fallen(rank, how, at, looked):
    probe = replace(rank.probe, end=End(how, STOP + at, STOP + at))
    return replace(rank, probe=probe, sight=Sight.at(STOP + looked, watched=True))


def observed(ranks):
    return Observation("llama", "w", "probe", world_of_probes(ranks.values(), 4, Coverage.OUT_OF_SCOPE), started_at=1.0)


def shown_everywhere(job):
    snapshot = Snapshot(jobs=(job,))
    assert "llama" in served_page(snapshot, Query(rank="2"))
    assert all(sample.value for sample in samples(snapshot)[SUCCESS])
    return json.loads(json.dumps(report(snapshot)))["jobs"][0]


def after_the_timeout(looked):
    """The watchdog aborts those that wait, and the launcher then stops rank 2."""
    ends = {n: (Ending.TERMINATED, 600.5) if n == 2 else (Ending.VANISHED, 600) for n in range(4)}
    return {n: fallen(rank, *ends[n], looked) for n, rank in ranks_at(600).items()}


def test_a_held_verdict_keeps_its_evidence_when_ranks_and_groups_have_gone():
    case = WorldTracker(Policy())
    assert blamed(case.update(observed(ranks_at(599))).verdict) == {2: "absent"}
    left = {n: replace(r, groups=(), positions={}, trace=None) for n, r in after_the_timeout(700).items() if n < 2}
    job = case.update(observed(left))
    assert [(c["rank"], c["cause"]) for c in shown_everywhere(job)["culprits"]] == [(2, "absent")]
    assert job.verdict.activity[0] is Activity.FAILED


def test_an_exporter_that_starts_after_the_timeout_gives_the_same_verdict():
    assert blamed(WorldTracker(Policy()).update(observed(after_the_timeout(700))).verdict) == {2: "absent"}


def test_where_the_probes_no_longer_show_the_hang_their_snapshots_do():
    """Gloo retires what timed out, so the last counters show no wait."""
    ends = {n: (Ending.TERMINATED, 601) if n == 2 else (Ending.LOST_PEER, 600) for n in range(4)}
    live = observed({n: fallen(r, *ends[n], 700) for n, r in ranks_at(600, hung=False, backend="gloo").items()})
    kept = {n: replace(r, sight=Sight.at(r.seen_at)) for n, r in ranks_at(590, backend="gloo").items()}
    snapshots = Observation("llama", "w", "dumps", world_of_probes(kept.values(), 4, Coverage.MISSING))

    def culprits(*observations):
        (job,) = snapshot_of([FeedTracker(Policy()).judge(View((seen,))) for seen in observations], Settings(), 0).jobs
        return blamed(job.verdict)

    assert (culprits(live), culprits(live, snapshots)) == ({}, {2: "absent"})
    assert culprits(observed(ranks_at(600, hung=False)), snapshots) == {}


def with_a_wrong_op(after):
    story = Story(4, start=STOP).run()
    story.call(by=[0, 1, 3], finished=False)
    story.call("broadcast", by=[2], finished=False)
    return {n: seen_at(rank, STOP + after) for n, rank in world_of(story.dumps(waited=0)).ranks.items()}


@pytest.mark.parametrize(
    ("hang", "lasted", "culprits"),
    [(ranks_at, 20, {0: "dead"}), (with_a_wrong_op, 20, {0: "dead"}), (with_a_wrong_op, 599, {2: "mismatch"})],
)
def test_a_death_just_after_a_hang_has_cleared_is_a_new_fault_unless_the_hang_timed_out(hang, lasted, culprits):
    case, cleared = WorldTracker(Policy()), lasted + 1
    assert list(blamed(case.update(observed(hang(lasted))).verdict)) == [2]
    state = case.update(observed(ranks_at(cleared, hung=False))).verdict.state
    assert state is (State.DESYNC if 2 in culprits else State.HEALTHY)
    ends = {n: (Ending.VANISHED, cleared + 0.5) if n == 0 else (Ending.TERMINATED, cleared + 0.7) for n in range(4)}
    fell = {n: fallen(rank, *ends[n], cleared + 3) for n, rank in ranks_at(cleared, hung=False).items()}
    assert blamed(case.update(observed(fell)).verdict) == culprits


@pytest.mark.parametrize(("moved", "culprits"), [(21.2, {0: "dead"}), (21.6, {2: "absent"})])
def test_a_culprit_that_moved_before_a_death_is_cleared_though_both_are_seen_at_once(moved, culprits):
    case = WorldTracker(Policy())
    case.update(observed(ranks_at(20)))
    lagging = replace(
        ranks_at(21)[2], hidden_wait=HiddenWait.GPU
    )  # its stack has been read again, but not its counters
    assert not case.update(observed(ranks_at(21, hung=False) | {2: lagging})).verdict.culprits
    ranks = ranks_at(21.2, hung=False)
    ranks[2] = replace(ranks[2], seen_at=STOP + moved, idle_seconds=0.0)
    fell = {n: fallen(r, *((Ending.TERMINATED, 21.7) if n else (Ending.VANISHED, 21.5)), 24) for n, r in ranks.items()}
    assert blamed(case.update(observed(fell)).verdict) == culprits


@pytest.mark.parametrize(("looked", "culprits"), [(0.5, {}), (1.5, {0: "dead"})])
def test_no_end_counts_until_the_other_ranks_have_been_seen_after_it(looked, culprits):
    ranks = ranks_at(looked, hung=False)
    ranks |= {0: fallen(ranks[0], Ending.CRASHED, 0, 2), 1: fallen(ranks[1], Ending.LOST_PEER, 0.1, 2)}
    assert blamed(WorldTracker(Policy()).update(observed(ranks)).verdict) == culprits


def test_a_sample_that_holds_a_destroyed_group_still_gives_the_page():
    def without_tp(rank):
        kept = tuple(group for group in rank.groups if group.description != "tp")
        return replace(rank, groups=kept, positions={group.label: rank.positions[group.label] for group in kept})

    seen = replace(observed({n: without_tp(rank) for n, rank in ranks_at(1, hung=False).items()}), samples=1)
    assert shown_everywhere(WorldTracker(Policy()).update(seen))["state"] == "healthy"


def test_the_first_rank_to_leave_a_standstill_is_a_suspect_only_if_the_others_stay():
    def standing(after, line_of_rank_2):
        lines = {0: 1, 1: 1, 2: line_of_rank_2, 3: 1}
        ranks = ranks_at(after, hung=False).items()
        return observed(
            {n: replace(r, idle_seconds=after, stack=(Frame("main", "train.py", lines[n]),)) for n, r in ranks}
        )

    case = WorldTracker(Policy())
    verdicts = [case.update(standing(*moment)).verdict for moment in ((60, 1), (61, 7), (69, 7), (71, 7))]
    assert [verdict.suspects for verdict in verdicts] == [(), (), (), (2,)]
    assert all(verdict.standstill for verdict in verdicts)
