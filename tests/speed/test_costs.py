"""The size of every cost, against what the simulated job really saves without it."""

import gzip
import itertools
import json

import numpy as np
import pytest

from fr_exporter.model.speed import SlowCause, Unexplained
from tests.support.rig import shared
from tests.support.slow_jobs import Job, Run, by_chance, nothing, on, slow_gpu

SHAPES = {
    "ddp": Job(),
    "two ranks": Job(replicas=2),
    "fsdp": Job(layers=12),
    "mesh": Job(replicas=3, shards=2, layers=6),
    "pipeline": Job(replicas=3, stages=3, microbatches=6),
    "3d": Job(replicas=2, shards=2, stages=2),
}
EVEN = Job().work
# The changes that cause it, the ranks at fault, and the line.
CAUSES = {
    "slow GPU": ("slow_gpu", {"work": slow_gpu({1}, 1.6)}, (1,), ""),
    "one loader": ("data_loader", {"loader": on({1}, 0.2)}, (1,), "read_shard (data.py:41)"),
    "all loaders": ("data_loader", {"loader": on(None, 0.2)}, (), "read_shard (data.py:41)"),
    "loaders that stall": ("data_loader", {"loader": on(None, 0.8, every=8)}, (), "read_shard (data.py:41)"),
    "one rank's code": ("host_code", {"host": on({0}, 0.2)}, (0,), "log_metrics (train.py:7)"),
    "all ranks' code": ("host_code", {"host": on(None, 0.2)}, (), "log_metrics (train.py:7)"),
    "collections": ("garbage_collection", {"collection": by_chance(0.05, 0.5)}, (), ""),
    "uneven batches": ("uneven_work", {"unevenness": 0.35}, (), ""),
}
SPORADIC = {"loaders that stall", "collections", "uneven batches"}


def shares(speed):
    return {cost.cause.value: cost.share for cost in speed.costs}


def without(changes):
    return {name: getattr(Job(), name) for name in changes}


def truth(run, changes, speed):
    """Over the steps that the analysis describes, or a few of them where all are alike."""
    count = 20 if is_steady(changes) and not run.job.unevenness else round(58 / speed.step_seconds)
    return run.job.true_share(range(run.step - count, run.step + 1), **without(changes))


def is_steady(changes):
    return any(changes is CAUSES[name][1] for name in CAUSES.keys() - SPORADIC)


def matrix(*axes):
    """Every combination. One in five runs in CI, which still has each value of each axis."""
    combinations = itertools.product(*map(enumerate, axes))
    return [
        pytest.param(*values, marks=[pytest.mark.wide] * bool(sum(numbers) % 5), id=", ".join(map(str, values)))
        for numbers, values in (zip(*combination, strict=True) for combination in combinations)
    ]


@pytest.mark.parametrize(("name", "shape", "onset"), matrix(CAUSES, SHAPES, ["from the start", "later"]))
def test_a_cause_is_named_with_its_share_within_a_minute(name, shape, onset):
    from_the_start = onset == "from the start"
    cause, changes, ranks, where = CAUSES[name]
    run = Run(SHAPES[shape])
    if not from_the_start:
        assert run.advance(14).costs == ()
    speed = run.advance(16 if is_steady(changes) else 58, **changes)

    assert shares(speed) == {cause: pytest.approx(truth(run, changes, speed), abs=0.05)}
    if (
        name == "loaders that stall" and not speed.costs[0].where
    ):  # it takes a traced step with a stall to know the line
        assert all(model.table.step % 8 for model in run.state.window.traced)
        speed = run.advance(60)
    assert (speed.costs[0].ranks, speed.costs[0].where) == (ranks, where)
    assert {cost.cause.value for seen in run.seen for cost in seen.costs} == {cause}
    if not from_the_start:
        assert speed.usual_step_seconds == pytest.approx(SHAPES[shape].step_seconds(range(20)), rel=0.04)
        assert speed.slowed_since is not None or speed.costs[0].share < 0.2


@pytest.mark.parametrize("shape", SHAPES)
def test_an_even_job_has_no_costs(shape):
    run = Run(SHAPES[shape].but(noise=0.02, loader=on(None, 0.002), host=on(None, 0.003)))
    speed = run.advance(30)
    assert not any(seen.costs or seen.hidden_costs or seen.is_degraded for seen in run.seen)
    assert speed.step_seconds == pytest.approx(run.job.step_seconds(), rel=0.01)
    assert sum(speed.lost_seconds.values()) == 0
    assert sum(speed.delays.values()) < 0.04 * run.now  # with that noise, the slowest is about 3% late


@pytest.mark.parametrize("shape", ["pipeline", "3d"])
def test_a_heavy_stage_is_the_layouts_even_if_it_begins_later(shape):
    run = Run(SHAPES[shape])
    run.advance(14)
    speed = run.advance(16, heavy_last_stage=1.7)
    assert shares(speed) == {"heavy_stage": pytest.approx(run.job.true_share(heavy_last_stage=1), abs=0.03)}
    assert speed.costs[0][2:] == ((), f"stage {run.job.stages - 1}", None)
    assert speed.split.standing_out == ()
    assert sum(speed.delays.values()) < 1


def test_a_stage_that_is_given_more_work_explains_the_whole_slowdown():
    run = Run(Job(replicas=2, stages=2))
    run.advance(8)
    speed = run.advance(12, work=slow_gpu({2, 3}, 2.3))
    assert (list(shares(speed)), speed.is_degraded, speed.unexplained) == (["heavy_stage"], True, None)


def test_a_heavy_middle_stage_accuses_none_of_its_ranks():
    job = Job(replicas=2, stages=4, microbatches=1, work=slow_gpu({4, 5}, 2.5))
    job = job.but(microbatches=8)
    assert [(cost.cause, cost.ranks, cost.where) for cost in Run(job).advance(10).costs] == [
        (SlowCause.HEAVY_STAGE, (), "stage 2")
    ]


def test_with_one_replica_only_its_past_tells_a_slow_gpu_from_a_heavy_stage():
    job = Job(replicas=1, stages=4, microbatches=8)
    (cost,) = Run(job.but(work=slow_gpu({2}, 1.8))).advance(30).costs
    assert (cost.cause, cost.ranks, cost.or_else) == (SlowCause.HEAVY_STAGE, (), SlowCause.SLOW_GPU)

    run = Run(job)
    run.advance(14)
    speed = run.advance(16, work=slow_gpu({2}, 1.8))
    assert shares(speed) == {"slow_gpu": pytest.approx(run.job.true_share(work=EVEN), abs=0.05)}
    assert speed.costs[0].ranks == (2,)


@pytest.mark.parametrize(
    ("shape", "from_the_start", "ranks", "where"),
    [
        ("ddp", False, (), "dp"),
        ("fsdp", False, (), "dp"),
        ("mesh", False, (1,), "tp, dp"),
        ("mesh", True, (1,), "tp, dp"),
        ("pipeline", False, (), "dp of rank 0"),
    ],
)
def test_a_slow_link_is_what_the_slow_groups_have_in_common(shape, from_the_start, ranks, where):
    run = Run(SHAPES[shape])
    if not from_the_start:
        run.advance(14)
    speed = run.advance(16, link=on({1}, 0.15))
    assert shares(speed) == {"slow_link": pytest.approx(run.job.true_share(link=nothing), abs=0.05)}
    assert (speed.costs[0].ranks, sorted(speed.costs[0].where.split(", "))) == (ranks, sorted(where.split(", ")))
    assert shares(run.advance(60 * (shape == "ddp"))) == pytest.approx(shares(speed), abs=0.02)


@pytest.mark.parametrize(("shards", "rank"), [(1, 3), (2, 0), (2, 7)])
def test_a_slow_link_in_a_pipeline_costs_only_what_the_bubble_does_not_hide(shards, rank):
    run = Run(Job(replicas=2, shards=shards, stages=2))
    run.advance(8)
    speed = run.advance(12, link=on({rank}, 0.18))
    assert shares(speed) == {"slow_link": pytest.approx(run.job.true_share(link=nothing), abs=0.02)}


@pytest.mark.parametrize("shape", [Job(replicas=2, shards=2, layers=2), Job(replicas=2, stages=2)])
def test_a_collection_that_holds_other_ranks_up_in_the_next_step_counts_in_full(shape):
    run = Run(shape.but(collection=on({1}, 0.9, every=7)))
    speed = run.advance(steps=70)
    true = run.job.true_share(range(3, run.step + 1), collection=nothing)
    assert shares(speed) == {"garbage_collection": pytest.approx(true, abs=0.02)}
    assert speed.paused_seconds < 1


@pytest.mark.parametrize("factor", [1.3, 1.8])
def test_a_slow_gpu_costs_only_what_the_transfers_beside_its_work_do_not_hide(factor):
    run = Run(Job(layers=4, prefetch=0.4))
    run.advance(8)
    speed = run.advance(40, work=slow_gpu({1}, factor))
    true = run.job.true_share(work=EVEN)
    assert shares(speed) == ({"slow_gpu": pytest.approx(true, abs=0.02)} if true > 0.05 else {})


PAIRS = [("slow GPU", "all loaders"), ("slow GPU", "one loader"), ("uneven batches", "all ranks' code")]


@pytest.mark.parametrize(("pair", "shape"), matrix(PAIRS, ["ddp", "fsdp", "mesh", "pipeline"]))
def test_two_causes_each_get_what_removing_it_alone_would_save(pair, shape):
    run = Run(SHAPES[shape].but(**CAUSES[pair[0]][1], **CAUSES[pair[1]][1]))
    speed = run.advance(58 if run.job.unevenness else 16)
    expected = {CAUSES[name][0]: truth(run, CAUSES[name][1], speed) for name in pair}
    assert shares(speed) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("shape", [Job(replicas=2, shards=2, layers=2), Job(replicas=2, stages=2)])
def test_a_slow_link_hides_a_part_of_what_ranks_in_other_groups_lose(shape):
    run = Run(shape)
    run.advance(8)
    speed = run.advance(12, link=on({3}, 0.3), loader=on({0}, 0.15))
    true = {"slow_link": run.job.true_share(link=nothing), "data_loader": run.job.true_share(loader=nothing)}
    assert shares(speed) == pytest.approx({cause: own for cause, own in true.items() if own > 0.05}, abs=0.03)


def test_a_slow_gpu_among_very_uneven_batches_is_suspected_and_no_node_is_named():
    job = Job(unevenness=0.4, trace_cost=0.001)
    assert Run(job).advance(50).costs[0].or_else is None
    (cost,) = Run(job.but(work=slow_gpu({1}, 1.6))).advance(50).costs
    assert (cost.cause, cost.ranks, cost.or_else) == (SlowCause.UNEVEN_WORK, (), SlowCause.SLOW_GPU)


def test_costs_that_hide_each_other_are_still_told():
    job = Job(work=slow_gpu({1}, 1.67), loader=on({2}, 0.2))
    speed = Run(job).advance(10)
    assert speed.costs == ()
    assert {cost.cause.value: (cost.ranks, round(cost.share, 1)) for cost in speed.hidden_costs} == {
        "slow_gpu": ((1,), 0.4),
        "data_loader": ((2,), 0.4),
    }
    assert speed.joint_share == pytest.approx(job.true_share(work=EVEN, loader=nothing), abs=0.03)


def test_most_ranks_can_be_slow_if_one_is_as_quick_as_ever():
    run = Run(Job())
    run.advance(14)
    assert [cost.ranks for cost in run.advance(20, work=slow_gpu({0, 1, 3}, 1.5)).costs] == [(0, 1, 3)]


def test_more_work_on_every_gpu_is_said_and_at_last_becomes_usual():
    run = Run(Job(replicas=2))
    run.advance(14)
    speed = run.advance(60, seconds=0.5)
    assert (speed.costs, speed.unexplained) == ((), Unexplained.MORE_WORK)
    assert speed.usual_step_seconds == pytest.approx(0.305, rel=0.02)
    speed = run.advance(240)
    assert (speed.slowed_since, speed.usual_step_seconds) == (None, pytest.approx(0.505, rel=0.02))
    assert not any(seen.lastingly_slow for seen in run.seen)


@pytest.mark.parametrize("ranks", [(2,), ()])
def test_without_a_gpu_more_work_is_host_code_at_its_line(ranks):
    run = Run(Job(on_device=False, layers=4))
    assert run.advance(20).costs == ()
    speed = run.advance(16, host=on(ranks or None, 0.2))
    assert shares(speed) == {"host_code": pytest.approx(run.job.true_share(host=nothing), abs=0.03)}
    assert (speed.costs[0].ranks, speed.costs[0].where) == (ranks, "log_metrics (train.py:7)")


def test_steps_in_a_graph_give_the_hosts_share_and_accuse_nobody():
    run = Run(Job(replicas=2, in_a_graph=True))
    run.advance(14)
    speed = run.advance(16, loader=on({1}, 0.2))
    assert shares(speed) == {"data_loader": pytest.approx(run.job.true_share(loader=nothing), abs=0.03)}
    speed = run.advance(58, loader=nothing, work=slow_gpu({1}, 1.6))
    assert (speed.costs, speed.unexplained) == ((), Unexplained.IN_A_GRAPH)


def test_a_sidecar_blames_no_rank_or_link_for_waiting_on_another_pod():
    job = Job(replicas=4, shards=2, layers=4)
    here, there = Run(job, in_sight=range(4)), Run(job, in_sight=range(4, 8))
    for run in (here, there):
        run.advance(14)
        run.advance(30, work=slow_gpu({6}, 1.6))
    assert (here.state.speed.costs, here.state.speed.unexplained) == ((), Unexplained.OUT_OF_SIGHT)
    assert shares(there.state.speed) == {"slow_gpu": pytest.approx(here.job.true_share(work=EVEN), abs=0.03)}
    assert (here.state.speed.counted_here, there.state.speed.counted_here) == (True, False)


def test_long_steps_are_explained_within_ten_of_them():
    run = Run(Job(seconds=30, work=slow_gpu({3}, 1.3)))
    assert [cost.ranks for cost in run.advance(steps=10).costs] == [(3,)]
    run = Run(Job(seconds=30))
    run.advance(steps=12)
    speed = run.advance(steps=10, loader=on({2}, 20))
    assert shares(speed) == {"data_loader": pytest.approx(0.4, abs=0.02)}
    assert (speed.step_seconds, speed.usual_step_seconds) == pytest.approx((50, 30), rel=0.02)


def test_a_modest_slowdown_soon_after_the_start_is_not_taken_for_the_usual_step():
    run = Run(Job(replicas=2, seconds=8))
    run.advance(steps=10)
    speed = run.advance(steps=10, work=slow_gpu({1}, 1.18))
    assert speed.slowed_since is not None
    assert speed.usual_step_seconds == pytest.approx(8.05, rel=0.01)


def test_a_job_that_is_dear_to_trace_is_still_explained_within_a_minute():
    run = Run(Job(trace_cost=0.15, layers=100))
    run.advance(30)
    speed = run.advance(16, work=slow_gpu({2}, 1.6))
    assert shares(speed) == {"slow_gpu": pytest.approx(run.job.true_share(range(20), work=EVEN), abs=0.03)}


def test_a_gpu_that_has_recovered_is_not_accused_while_new_traces_are_awaited():
    run = Run(Job(replicas=2, seconds=0.1, trace_cost=0.1))
    run.advance(6)
    assert run.advance(10, work=slow_gpu({1}, 1.6)).costs
    for series in run._series.values():
        series.schedule.traces = lambda step: False
    assert not run.advance(8, work=EVEN).is_degraded


def test_a_cost_gives_way_to_another_of_the_same_size():
    run = Run(Job(work=slow_gpu({1}, 1.67)))
    run.advance(70)
    assert shares(run.advance(58, work=EVEN, loader=on(None, 0.2))) == {"data_loader": pytest.approx(0.39, abs=0.03)}


@pytest.mark.parametrize("shape", ["ddp", "mesh", "pipeline"])
def test_a_delay_counts_once_and_only_against_the_late_rank(shape):
    run = Run(SHAPES[shape].but(loader=on({1}, 0.2)))
    speed = run.advance(50)
    lost = run.job.true_share(loader=nothing) * run.now
    assert speed.delays[1] == pytest.approx(lost, rel=0.1)
    assert sum(speed.delays.values()) == pytest.approx(speed.delays[1], rel=0.01)
    assert speed.lost_seconds[SlowCause.DATA_LOADER] == pytest.approx(lost, rel=0.1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.wide) for seed in (1, 2))])
def test_warm_up_evaluations_and_checkpoints_are_no_slowdown(seed):
    def pause(rank, step):
        warm_up, evaluation, checkpoint = step < 6, step % 25 == 0, step % 200 == 0 and rank == 0
        return 4.0 * warm_up + 1.5 * evaluation + 90.0 * checkpoint

    run = Run(Job(replicas=2, noise=0.03, pause=pause, seed=seed))
    run.advance(steps=30)
    speed = run.advance(400)
    assert not any(seen.costs or seen.is_degraded for seen in run.seen)
    assert speed.usual_step_seconds == pytest.approx(run.job.but(pause=nothing).step_seconds(), rel=0.02)
    assert speed.paused_seconds == pytest.approx(sum(pause(0, step) for step in range(run.step)), rel=0.2)


def test_a_slowdown_warns_once_it_has_lasted_and_clears_with_its_cause():
    run = Run(Job(replicas=2))
    run.advance(14)
    assert not run.advance(280, loader=on({1}, 0.2)).lastingly_slow
    assert run.advance(40).lastingly_slow
    speed = run.advance(20, loader=nothing)
    assert (speed.lastingly_slow, speed.is_degraded, speed.costs) == (False, False, ())
    times, seconds = zip(*speed.history, strict=True)
    assert times[0] < 10
    assert next(time for time, own in speed.history if own > 0.5) == pytest.approx(14, abs=3)
    assert (seconds[0], max(seconds), seconds[-1]) == pytest.approx((0.307, 0.505, 0.307), rel=0.03)


def replayed(name, replicas):
    """The job of a published trace, and the same with its stages or its replicas made even."""
    with gzip.open(shared(f"slow/{name}.json.gz")) as file:
        phases = json.load(file)
    times = np.stack([phases["forward"], phases["backward"]], axis=-1)[:, :replicas] / 1000
    steps, _, stages, microbatches, _ = times.shape

    def job(own):
        own = np.broadcast_to(own, times.shape)
        passes = lambda step, *place: own[(step % steps, *place)].tolist()  # noqa: E731
        return Job(replicas=replicas, stages=stages, microbatches=microbatches, noise=0.0, passes=passes)

    by_stage = times.mean(axis=(0, 1, 3), keepdims=True)
    return job(times), job(times / by_stage * by_stage.mean(axis=2, keepdims=True)), job(by_stage), range(steps)


@pytest.mark.parametrize(
    ("name", "replicas", "causes"),
    [
        ("heavy-stage", 2, {"heavy_stage"}),
        ("uneven-batches", 4, {"heavy_stage", "uneven_work"}),
        pytest.param("uneven-batches", 32, {"heavy_stage", "uneven_work"}, marks=pytest.mark.wide),
    ],
)
def test_traces_of_real_clusters_get_their_shares_and_accuse_no_machine(name, replicas, causes):
    job, even_stages, even_batches, steps = replayed(name, replicas)
    run = Run(job)
    run.advance(steps=12)
    run.advance(steps=len(steps))
    seconds = job.step_seconds(steps)
    true = {"heavy_stage": even_stages, "uneven_work": even_batches}
    for cause in causes:
        mean = np.mean([shares(seen).get(cause, 0.0) for seen in run.seen])
        assert mean == pytest.approx(1 - true[cause].step_seconds(steps) / seconds, abs=0.05), cause
    assert {(cost.cause.value, cost.ranks) for seen in run.seen for cost in seen.costs} <= {(c, ()) for c in causes}
    assert not any(seen.is_degraded for seen in run.seen)
