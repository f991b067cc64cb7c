"""The alerts on a hang, under promtool. Each pod's series come from the real analysis and collectors.

Ranks 0 and 1 are in pod a, and 2 and 3 in pod b, unless a test says otherwise. Trouble begins at STOP.
"""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import End, Ending, Group, Pending, Position, Probe, Rank, Transfer, Usage
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.trace import Call, Signature
from fr_exporter.model.world import World
from tests.rules.promtool import alert, check, scraped
from tests.support.story import Story, world_of

STOP = 20
ALL = Group("nccl:0", "default_pg", range(4), on_device=True)
HALVES = {"a": (0, 1), "b": (2, 3)}


def rank(number, t, *, still_since=None, enqueued=10, unfinished=None, timeout=100, **probe):
    pending = None
    if unfinished:
        call = Call(Signature(unfinished, "8", "Float"), "", "", synchronising=True)
        pending = Pending(enqueued, call, enqueued)
    done = enqueued - bool(pending)
    position = Position(enqueued, done, done, done, pending, timeout)
    idle = 0 if still_since is None else t - still_since
    probe = Probe(host=f"host-{number // 2}", **probe)
    return Rank(number, t, idle, (ALL,), {ALL.label: position}, probe=probe, sight=Sight.at(t, watched=True))


def running(number, t):
    return rank(number, t, enqueued=5 if t <= STOP else t)


def waiting(number, t, op="all_reduce", **options):
    return rank(number, t, still_since=STOP, enqueued=11, unfinished=op, **options)


def idle(number, t, **options):
    return rank(number, t, still_since=STOP, **options)


def silent(last_seen, t, **probe):
    probe = replace(last_seen.probe, silent_seconds=t - last_seen.seen_at, **probe)
    return replace(last_seen, probe=probe, sight=Sight.at(t, watched=True))


def ended(last_seen, how, after=0.0):
    at = last_seen.seen_at + after
    return replace(last_seen, probe=replace(last_seen.probe, end=End(how, at, at)))


def pods(ranks, layout=HALVES, *, world="w", attempt="0", started=1):
    snapshots = {}
    for pod, numbers in layout.items():
        groups = {group.label: group for number in numbers for group in ranks[number].groups}
        seen = World(4, {number: ranks[number] for number in numbers}, groups, Coverage.OUT_OF_SCOPE)
        job = Job("llama", world, "probe", seen, judge(seen, Policy()), attempt=attempt, started_at=started)
        snapshots[pod] = Snapshot(jobs=(job,), node=f"node-{pod}")
    return snapshots


def job(others, odd=None, layout=HALVES, **world):
    """Healthy until STOP. Then rank 2 is `odd`, and the rest are `others`."""

    def at(t):
        kinds = [running] * 4 if t <= STOP else [others, others, odd or others, others]
        return pods([kind(number, t) for number, kind in enumerate(kinds)], layout, **world)

    return at


def without(pod, after, timeline):
    return lambda t: {name: snapshot for name, snapshot in timeline(t).items() if name != pod or t < after}


def page(cause, rank=2, pod="b"):
    return alert("CollectiveDesync", rank=rank, cause=cause, pod=pod)


def warning(cause, rank=2, pod="b"):
    return alert("RankHoldsUpJob", rank=rank, cause=cause, pod=pod)


STALLED, NEAR = alert("CollectiveStalled"), alert("CollectiveTimeoutNear")
ALONE = {"a": (0, 1, 3), "b": (2,)}


@pytest.fixture
def expect(tmp_path):
    def run(timeline, firing, **options):
        check(tmp_path, scraped(timeline, max(firing)), firing, **options)

    return run


@pytest.mark.parametrize("layout", [HALVES, ALONE, {"b": (0, 1, 2, 3)}], ids=["halves", "alone", "together"])
def test_absence_warns_and_then_pages_at_half_the_timeout(expect, layout):
    shown = {
        "eval_time": "70s",
        "alertname": "CollectiveDesync",
        "exp_alerts": [
            {
                "exp_labels": {"namespace": "ml", "training_job": "llama", "world": "w", "severity": "critical"}
                | {
                    "rank": "2",
                    "cause": "absent",
                    "pod": "b",
                    "node": "node-b",
                    "host": "host-1",
                    "instance": "b:19870",
                },
                "exp_annotations": {
                    "summary": "Rank 2 of llama has stopped the job: absent, in pod b, on node-b.",
                    "hardware": "",
                    "runbook": "docs/alerts.md#collectivedesync",
                    "runbook_url": "http://b:19870/runbook#collectivedesync",
                    "incident_url": "http://b:19870/incident?training_job=llama&world=w",
                    "exporter_url": "http://b:19870/?training_job=llama&world=w",
                },
            }
        ],
    }
    firing = {25: [], 30: [warning("absent")], 65: [warning("absent")], 70: [page("absent")]}
    expect(job(waiting, idle, layout), firing | {100: [page("absent"), NEAR]}, annotations=shown)


def test_it_works_without_namespace_and_pod_labels(tmp_path):
    series = scraped(job(waiting, idle, ALONE), 70, namespace="", pod="")
    check(tmp_path, series, {30: [warning("absent", pod="")], 70: [page("absent", pod="")]})


def test_two_scrape_jobs_for_one_pod_give_one_page(tmp_path):
    series = scraped(job(waiting, idle), 70, job="monitor") | scraped(job(waiting, idle), 70, job="annotations")
    check(tmp_path, series, {30: [warning("absent")], 70: [page("absent")]})


def test_a_checkpoint_that_ends_in_time_never_pages(expect):
    expect(lambda t: job(waiting, idle)(t) if t < 60 else job(running)(t), {55: [warning("absent")], 60: [], 120: []})


def test_the_page_ends_when_the_rank_runs_again(expect):
    def timeline(t):  # and does not come back when all ranks next pause
        return job(waiting, idle)(t) if t < 80 else job(running)(t) if t < 90 else job(idle)(t)

    expect(timeline, {75: [page("absent")], 80: [], 120: []}, also=[warning("absent")])


def test_the_page_outlives_the_pods_for_five_minutes(expect):
    firing = {75: [page("absent")], 370: [page("absent")], 380: []}
    expect(lambda t: job(waiting, idle)(t) if t < 80 else {}, firing, also=[warning("absent")])


def test_the_page_keeps_its_cause_when_the_culprit_is_killed(expect):
    def stuck(number, t):
        return idle(number, t) if t < 75 else ended(idle(number, 75), Ending.VANISHED)

    expect(job(waiting, stuck), {70: [page("absent")], 95: [page("absent")]}, also=[warning("absent")])


def test_a_rank_that_exits_early_while_peers_wait_is_absent(expect):
    timeline = job(waiting, lambda number, t: ended(idle(number, STOP), Ending.CLEAN), ALONE)
    expect(timeline, {30: [warning("absent")], 70: [page("absent")], 80: [page("absent")]})


@pytest.mark.parametrize("layout", [HALVES, ALONE], ids=["halves", "alone"])
def test_ranks_that_have_left_cleanly_are_not_absent_from_a_call_that_one_makes_alone(expect, layout):
    expect(job(lambda number, t: ended(idle(number, STOP), Ending.CLEAN), waiting, layout), {60: [STALLED]})


def test_a_rank_that_a_send_waits_for_is_absent(expect):
    def others(number, t):
        return replace(idle(number, t), transfers=(Transfer(ALL.label, 0, 2, 1, 100),) if number == 0 else ())

    expect(job(others, idle), {30: [warning("absent")], 70: [page("absent")]})


def in_the_next(number, t):
    return rank(number, t, still_since=STOP, enqueued=12, unfinished="all_reduce")


def test_a_frozen_gpu_pages_at_once(expect):
    expect(job(in_the_next, waiting, ALONE), {25: [], 30: [page("frozen")]})


def test_a_gpu_that_has_not_started_what_all_others_have_is_frozen(expect):
    def timed(number, t):
        base = waiting(number, t)
        position = base.positions[ALL.label]
        pending = position.pending._replace(started=number != 2, oldest=True)
        return replace(base, positions={ALL.label: position._replace(pending=pending)})

    expect(job(timed, layout=ALONE), {25: [], 30: [page("frozen")]})


@pytest.mark.parametrize("layout", [HALVES, ALONE], ids=["halves", "alone"])
@pytest.mark.parametrize("ahead", [in_the_next, lambda n, t: idle(n, t, enqueued=11)], ids=["in the next", "idle"])
def test_most_of_a_group_is_not_frozen_because_one_member_went_ahead(expect, layout, ahead):
    expect(job(waiting, ahead, layout), {60: [STALLED]})


def test_a_rank_left_behind_is_not_frozen_while_others_have_yet_to_say_that_they_are_too(expect):
    def timeline(t):
        now = job(waiting, in_the_next)(t)
        return now | ({"a": job(running)(t)["a"]} if t < 40 else {})

    expect(timeline, {35: [], 70: [STALLED]})


def test_a_rank_left_in_a_collective_that_lost_a_member_is_not_frozen(expect):
    def others(number, t):
        return ended(in_the_next(0, STOP), Ending.VANISHED) if number == 0 else in_the_next(number, t)

    expect(job(others, waiting, ALONE), {60: [page("dead", 0, "a")]})


@pytest.mark.parametrize(("first", "fired"), [(Ending.LOST_PEER, [page("absent")]), (Ending.TERMINATED, [])])
def test_a_wait_that_fails_early_pages_unless_the_job_was_cancelled(expect, first, fired):
    def falls(number, t):
        how, after = (first, 0) if number == 0 else (Ending.LOST_PEER, 0.1)
        return ended(waiting(number, 40), how, after) if t > 40 else waiting(number, t)

    def timeline(t):  # the exporter keeps the verdict of a hang that ends in a fall
        now, before = job(falls, idle)(t), job(falls, idle)(min(t, 40))
        kept = replace(before["b"].jobs[0].verdict, activity=now["b"].jobs[0].verdict.activity)
        return now | {"b": replace(now["b"], jobs=(replace(now["b"].jobs[0], verdict=kept),))}

    expect(timeline, {40: [warning("absent")], 45: fired})


def test_a_blocking_mismatch_pages_at_once(expect):
    expect(job(waiting, lambda number, t: waiting(number, t, "broadcast")), {25: [], 30: [page("mismatch")]})


def test_a_tied_mismatch_names_nobody(expect):
    expect(job(lambda n, t: waiting(n, t, "broadcast" if n < 2 else "all_reduce")), {55: [], 60: [STALLED]})


def from_dumps(story, layout, written, **options):
    def at(t):
        snapshots = {}
        for pod, numbers in layout.items():
            world = world_of({n: (story[n].document(**options), written) for n in numbers})
            snapshots[pod] = Snapshot(jobs=(Job("llama", "default", "dumps", world, judge(world, Policy())),), node=pod)
        return snapshots

    return at


def test_a_rank_that_finishes_a_wrong_call_is_named_and_not_the_peers_it_leaves_behind(expect):
    story = Story(4, start=-50).run()
    story.call("all_reduce", by=[0, 1, 3], finished=False)
    story.call("broadcast", by=[2])
    expect(from_dumps(story, ALONE, 0), {5: [page("mismatch")]})


def test_of_two_ranks_that_differ_the_one_left_waiting_is_not_frozen(expect):
    story = Story(2, start=-50).run()
    story.call("all_reduce", by=[0], finished=False)
    story.call("broadcast", by=[1])
    expect(from_dumps(story, {"a": (0,), "b": (1,)}, 0), {5: [], 35: [STALLED]})


def test_a_deadlock_in_one_exporters_sight_pages_at_once(expect):
    story = Story(4, start=-50, other=[range(4)]).run()
    story.call("all_reduce", "other", by=[0, 1, 3], finished=False)
    story.call("all_reduce", by=[2], finished=False)
    expect(from_dumps(story, {"b": range(4)}, 0), {5: [page("deadlock")]})
    expect(from_dumps(story, ALONE, 0), {5: [], 35: [STALLED]})


def test_a_mismatch_that_all_finished_only_warns(expect):
    story = Story(4, start=-50).run()
    story.call("all_reduce", by=[0, 1, 3])
    story.call("all_reduce", by=[2], dtype="Int")
    finished = alert("CollectiveMismatchFinished", rank=2, cause="mismatch", pod="b")
    expect(from_dumps(story.run(), {"b": range(4)}, 0), {5: [finished], 60: [finished]})


@pytest.mark.parametrize("layout", [HALVES, {"b": range(4)}], ids=["halves", "together"])
def test_the_dumps_of_a_timeout_page_while_they_are_fresh(expect, layout):
    def timed_out(written):
        story = Story(4, start=written - 601).run()
        story.call("all_reduce", by=[0, 1, 3], finished=False)
        return from_dumps(story, layout, written)

    expect(timed_out(0), {5: [page("absent")]})
    expect(timed_out(-3600), {60: []})


def test_an_exporter_on_a_shared_volume_does_not_give_its_own_pod_as_the_culprits(expect):
    story = Story(4, start=-601).run()
    story.call("all_reduce", by=[0, 1, 3], finished=False)
    timeline = from_dumps(story, {"b": range(4)}, 0)
    expect(lambda t: {"b": replace(timeline(t)["b"], node="")}, {5: [page("absent", pod="")]})


def test_a_silent_rank_that_peers_wait_for_is_unresponsive(expect):
    timeline = job(waiting, lambda number, t: silent(idle(number, STOP), t), ALONE)
    expect(timeline, {30: [warning("unresponsive")], 70: [page("unresponsive")]})


def test_a_rank_that_fell_silent_inside_the_call_is_unresponsive(expect):
    timeline = job(waiting, lambda number, t: silent(waiting(number, STOP), t), ALONE)
    expect(timeline, {30: [warning("unresponsive")]})


@pytest.mark.parametrize("stopped", [False, True])
def test_a_silent_rank_that_waits_for_another_pod_is_blamed_only_if_it_is_stopped(expect, stopped):
    def kind(number, t):
        if number == 2:  # rank 3 waits beside it, so its own exporter does blame it
            return silent(waiting(2, STOP), t, usage=Usage(1, 1, "stopped" if stopped else "sleeping"))
        return idle(0, t) if number == 0 else waiting(number, t)

    expect(job(kind), {40: [warning("absent", 0, "a"), *[warning("unresponsive")] * stopped]})


@pytest.mark.parametrize("partner_called", [10, 11], ids=["still waits", "has finished since"])
def test_a_silent_rank_last_seen_in_a_group_of_its_own_pod(expect, partner_called):
    """Ranks 0 and 1 wait for rank 2 in one group. Rank 2 fell silent in another, which it shares with rank 3."""
    outer, inner = Group("nccl:1", "dp", range(3), True), Group("nccl:2", "tp", range(2, 4), True)

    def in_groups(base, **kinds):
        groups = tuple({"outer": outer, "inner": inner}[name] for name in kinds)
        positions = {g.label: kind.positions[ALL.label] for g, kind in zip(groups, kinds.values(), strict=True)}
        return replace(base, groups=groups, positions=positions)

    def timeline(t):
        ranks = [in_groups(waiting(n, t), outer=waiting(n, t)) for n in (0, 1)]
        ranks.append(in_groups(silent(idle(2, STOP), t), outer=idle(2, t), inner=waiting(2, t)))
        ranks.append(in_groups(idle(3, t), inner=idle(3, t, enqueued=partner_called)))
        return pods(ranks) if t > STOP else {}

    expect(timeline, {35: [warning("unresponsive")] if partner_called == 11 else []})


def killed(number, t, after=0.0):
    return ended(idle(number, STOP), Ending.VANISHED, after)


def test_a_death_pages_at_once(expect):
    def lost_its_peer(number, t):  # on gloo, it is noticed before the death is
        return ended(idle(number, STOP), Ending.LOST_PEER)

    expect(job(lost_its_peer, lambda n, t: killed(n, t, 0.4), ALONE), {25: [page("dead")]})
    expect(job(waiting, killed, ALONE), {30: [page("dead")], 60: [page("dead")]})


def test_the_first_to_die_in_another_pod_is_not_the_first_to_die(expect):
    def later(number, t):
        return killed(0, t, 3) if number == 0 else ended(idle(number, STOP), Ending.TERMINATED, 4)

    timeline = job(later, killed)
    expect(timeline, {30: [page("dead")]})
    expect(lambda t: timeline(t) | ({"b": None} if STOP < t < 45 else {}), {40: [], 45: [page("dead")]})


def test_deaths_within_the_clocks_error_name_nobody(expect):
    timeline = job(lambda n, t: killed(0, t, 0.5) if n == 0 else waiting(n, t), killed)
    vanished = [alert("RankVanished", pod=pod) for pod in "ab"]
    expect(timeline, {35: [], 40: vanished, 60: [*vanished, STALLED]})


def test_a_rank_that_crashes_out_of_a_wait_is_not_dead(expect):
    def gives_up(number, t):
        return ended(waiting(0, 40), Ending.CRASHED) if number == 0 and t > 40 else waiting(number, t)

    expect(job(gives_up, idle), {30: [warning("absent")], 70: [page("absent")]})


def test_a_pod_that_vanishes_is_reported_and_its_victims_are_not_blamed(expect):
    timeline = without("b", 25, job(lambda n, t: killed(0, t, 1) if n == 0 else waiting(n, t)))
    expect(timeline, {35: [], 40: [alert("RankVanished", pod=pod) for pod in "ab"]})
    timeline = without("b", 25, job(waiting))
    expect(timeline, {40: [alert("RankVanished", pod="b")], 60: [alert("RankVanished", pod="b"), STALLED]})


def test_a_rank_that_waits_out_of_sight_is_never_blamed(expect):
    timeline = job(waiting, lambda number, t: replace(idle(number, t), hidden_wait=HiddenWait.STORE), ALONE)
    expect(timeline, {55: [], 60: [STALLED], 100: [STALLED, NEAR]})


def test_a_rank_whose_position_is_unknown_is_not_blamed(expect):
    expect(job(waiting, lambda number, t: replace(idle(number, t), positions={}), ALONE), {80: [STALLED]})


@pytest.mark.parametrize(
    "awaited", [lambda n, t: idle(n, t, pause="checkpoint"), lambda n, t: rank(n, t)], ids=["paused", "busy elsewhere"]
)
def test_a_wait_with_an_excuse_warns_only_near_the_timeout(expect, awaited):
    expect(job(waiting, awaited, ALONE), {95: [], 100: [NEAR]})


@pytest.mark.parametrize(
    "everyone",
    [
        running,
        idle,
        lambda n, t: ended(idle(n, STOP), Ending.CLEAN),
        lambda n, t: ended(idle(n, STOP), Ending.TERMINATED, n),
        lambda n, t: killed(n, t, 1.5 * n * n) if t > STOP + 1.5 * n * n else idle(n, t),
        lambda n, t: killed(n, t) if n == 2 else idle(n, t),
    ],
    ids=["healthy", "all pause", "finished", "cancelled", "all skip their exit handlers", "one skips them"],
)
def test_nothing_fires_for_a_job_that_is(expect, everyone):
    expect(without("b", 60, job(everyone)), {150: []})


@pytest.mark.parametrize("late", ["a", "b"])
def test_a_pod_that_is_scraped_late_gets_nobody_blamed(expect, late):
    """Rank 2 returns from a checkpoint, and then rank 3 begins one. One pod still shows the first."""

    def timeline(t):
        if t <= 30:
            return job(waiting, idle, {"a": (0, 1), "b": (2,), "c": (3,)})(t)
        second = [
            rank(n, t, still_since=31, enqueued=21 - (n == 3), unfinished=n != 3 and "all_reduce") for n in range(4)
        ]
        return pods(second, {"a": (0, 1), "b": (2,), "c": (3,)}) | ({late: None} if t < 60 else {})

    first, second = warning("absent"), warning("absent", 3, "c")
    expect(timeline, {30: [first], 45: [second] * (late == "b"), 60: [second]})


def beside(old, **world):
    """A later run of the same name, from 24 s on."""

    def timeline(t):
        new = [rank(number, t, enqueued=t // 25) for number in range(4)]
        return old(t) | (pods(new, {"c": (0, 1), "d": (2, 3)}, started=24, **world) if t > 24 else {})

    return timeline


def test_the_lingering_pod_of_an_earlier_run_with_the_same_label_raises_nothing(expect):
    expect(beside(without("a", 25, job(waiting, idle))), {150: []})


def test_an_ended_world_raises_nothing_once_a_later_attempt_has_begun(expect):
    fallen = job(lambda n, t: ended(idle(n, STOP), Ending.LOST_PEER, 1), killed)
    expect(fallen, {40: [page("dead")]})
    expect(beside(fallen, world="next", attempt="1"), {150: []})


def test_a_second_job_of_the_same_name_does_not_silence_the_first(expect):
    expect(beside(job(waiting, idle), world="other", attempt="1"), {30: [warning("absent")], 70: [page("absent")]})


@pytest.mark.parametrize("layout", [ALONE, {"b": (0, 1, 2, 3)}], ids=["by the rules", "by its exporter"])
def test_a_hang_pages_within_five_minutes_however_long_the_timeout(expect, layout):
    timeline = job(lambda n, t: waiting(n, t, timeout=3600), lambda n, t: idle(n, t, timeout=3600), layout)
    expect(timeline, {255: [warning("absent")], 260: [page("absent")]})


@pytest.mark.parametrize(("attempt", "started"), [("0", 24), ("1", 10)], ids=["same attempt", "began before the hang"])
def test_a_world_beside_it_does_not_silence_a_hang(expect, attempt, started):
    def timeline(t):
        beside = pods([running(n, t) for n in range(4)], {"e": range(4)}, world="e", attempt=attempt, started=started)
        return job(waiting, idle)(t) | (beside if t > started else {})

    expect(timeline, {30: [warning("absent")], 70: [page("absent")]})


@pytest.mark.parametrize("peer", [running, idle], ids=["runs on", "has stopped again"])
def test_a_waiter_that_is_scraped_late_is_not_frozen(expect, peer):
    """The wait ends at 31 s. Until its next scrape at 60 s, pod a shows as unfinished what the rest finished."""
    layout = {"a": (0,), "b": (1, 2, 3)}

    def timeline(t):
        if t <= 30:
            return job(waiting, idle, layout)(t)
        ranks = [rank(n, t, enqueued=20, still_since=None if peer is running else 31) for n in range(4)]
        return pods(ranks, layout) | ({"a": None} if t < 60 else {})

    expect(timeline, {30: [warning("absent")], 35: [], 70: []})
