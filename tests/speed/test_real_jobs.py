"""Real jobs on an emulated device and on gloo, each of which goes through several causes in turn."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

from tests.support import gloo
from tests.support.exporter import COMMAND, serve
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine, on_rig
from tests.support.rig import clean_environment, free_port, process, shared, wait_for

pytestmark = pytest.mark.slow

JOB = Path(__file__).with_name("job.py")
# What the job is told; the cause, its ranks and its function; and the seconds that it adds to a step.
CAUSES = {
    "slow GPU": ({"work": {"1": 0.2}}, "slow_gpu", [1], "", 0.2),
    "one loader": ({"loader": {"0": 0.3}}, "data_loader", [0], "read_shard", 0.3),
    "all loaders": ({"loader": {"all": 0.2}}, "data_loader", [], "read_shard", 0.2),
    "one rank's code": ({"host": {"1": 0.3}}, "host_code", [1], "log_metrics", 0.3),
    "all ranks' code": ({"host": {"all": 0.2}}, "host_code", [], "log_metrics", 0.2),
    "collections": ({"garbage": {"turn": 0.3}}, "garbage_collection", [], "", 0.3),
    "uneven work": ({"work": {"turn": 0.4}}, "uneven_work", [], "", 0.2),  # with two ranks
    "slow link": ({"link": {"1": 0.1}}, "slow_link", [], "default_pg", None),
}
# On a busy machine, FSDP's own Python leaves the GPU idle in a short step, so a cause adds less than it is told to.
SCALES = {"fsdp": 4, "hybrid_shards": 4}


@pytest.fixture(scope="module", params=[LATEST, pytest.param(OLDER_BACKEND, marks=pytest.mark.wide)])
def torch(request):
    with machine(request.param) as started:
        yield started


def tell(home, causes):
    (home / "job").mkdir(parents=True, exist_ok=True)
    (home / "job/draft").write_text(json.dumps(causes))
    (home / "job/draft").rename(home / "job/causes")


def speed_once(exporter, condition, what):
    def latest():
        return next((job["speed"] for job in exporter.report()["jobs"] if job["speed"]), None)

    return wait_for(
        lambda: (speed := latest()) and condition(speed) and speed,
        lambda: f"{what}; the last word was {latest()}",
        timeout=100,
    )


def usual(exporter):
    return speed_once(exporter, lambda speed: speed["steps"] >= 14, "the usual step")


def has(speed, cause, ranks, function, seconds):
    """A busy machine adds costs of its own, so the size is held against the step as it was measured."""
    return any(
        (cost["cause"], cost["ranks"], (cost["where"] or "").partition(" (")[0]) == (cause, ranks, function)
        and (seconds is None or cost["share"] == pytest.approx(seconds / speed["step_seconds"], abs=0.05))
        for cost in speed["costs"]
    )


def go_through(exporter, home, *names, scale=1):
    for name in names:
        told, *expected = CAUSES[name] if isinstance(name, str) else name
        expected[-1] = expected[-1] and scale * expected[-1]
        tell(home, told)
        speed = speed_once(exporter, lambda speed: has(speed, *expected), name)  # noqa: B023
        print(name, speed["steps"], speed["summary"], speed["costs"], expected[-1])
        if expected[0] != "slow_gpu":
            assert "slow_gpu" not in [cost["cause"] for cost in speed["costs"]]
    return speed


def test_ddp_has_a_slow_gpu_and_then_a_slow_loader(torch, tmp_path):
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="ddp") as job:
        before = usual(exporter)
        go_through(exporter, tmp_path, "slow GPU")
        speed = go_through(exporter, tmp_path, "one loader")
        assert speed["usual_step_seconds"] == pytest.approx(before["step_seconds"], rel=0.15)
        assert "fr-exporter" not in job.output()


@pytest.mark.wide
@pytest.mark.timeout(900)
@pytest.mark.parametrize("workload", ["ddp", "fsdp"])
def test_every_cause_of_a_job_with_one_stage(torch, tmp_path, workload):
    scale = SCALES.get(workload, 1)
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload=workload, scale=scale):
        usual(exporter)
        go_through(exporter, tmp_path, *CAUSES, scale=scale)
        tell(tmp_path, {"work": {"1": 0.2}, "loader": {"all": 0.3}})
        both = (("slow_gpu", [1], "", 0.2 * scale), ("data_loader", [], "read_shard", 0.3 * scale))
        speed_once(exporter, lambda speed: all(has(speed, *cost) for cost in both), "two causes")


@pytest.mark.wide
@pytest.mark.parametrize(
    ("workload", "ranks"),
    [("functional", 2), ("accumulation", 2), ("two_optimizers", 2), ("no_optimizer", 2), ("hybrid_shards", 4)],
)
def test_a_gpu_that_is_slow_from_the_first_step(torch, tmp_path, workload, ranks):
    tell(tmp_path, CAUSES["slow GPU"][0])
    scale = SCALES.get(workload, 1)
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=ranks, script=JOB, workload=workload, scale=scale):
        assert go_through(exporter, tmp_path, "slow GPU", scale=scale)["step_seconds"] >= 0.5 * scale
        go_through(exporter, tmp_path, "one loader", scale=scale)


@pytest.mark.wide
def test_a_slow_gpu_in_a_job_that_waits_for_its_links_costs_what_the_step_has_grown_by(torch, tmp_path):
    """FSDP's transfers run beside the work, so the step grows by less than the slow rank's work does."""
    links = {"link": {"all": 0.15}}
    tell(tmp_path, links)
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="fsdp", scale=2):
        before = usual(exporter)["step_seconds"]
        speed = go_through(exporter, tmp_path, (links | {"work": {"1": 0.4}}, "slow_gpu", [1], "", None))
    growth = speed["step_seconds"] - before
    assert growth < 0.8 - 0.1 * speed["step_seconds"]
    assert speed["costs"][0]["share"] == pytest.approx(growth / speed["step_seconds"], abs=0.05)


@pytest.mark.wide
def test_a_slow_gpu_among_a_thousand_collectives_a_second(torch, tmp_path):
    """The emulated device takes about as long for a collective as the work between two, so only the rank is checked."""
    tell(tmp_path, {"work": {"1": 0.3}})
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="many"):
        go_through(exporter, tmp_path, ({"work": {"1": 0.3}}, "slow_gpu", [1], "", None))


@pytest.mark.wide
def test_a_cpu_that_runs_many_steps_ahead_does_not_spoil_their_time(torch, tmp_path):
    tell(tmp_path, {"sync_every": 10})
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="functional"):
        speed = speed_once(exporter, lambda speed: speed["steps"] >= 40, "steps")
        assert (speed["step_seconds"], speed["usual_step_seconds"]) == pytest.approx((0.32, 0.32), abs=0.04)


@pytest.mark.wide
def test_a_mesh_names_the_rank_that_its_slow_groups_share(torch, tmp_path):
    with serve(tmp_path) as exporter, torch.job(tmp_path, script=JOB, workload="mesh"):
        usual(exporter)
        go_through(exporter, tmp_path, ({"link": {"1": 0.15}}, "slow_link", [1], "mesh_dp, mesh_tp", 0.3), "slow GPU")


@contextlib.contextmanager
def hub_of_two_pods(torch, home, **flags):
    pods = [home / "pod-0", home / "pod-1"]
    with (
        serve(pods[0]) as first,
        serve(pods[1]) as second,
        serve(home / "hub", "--sidecars", f"{first.address},{second.address}") as hub,
        torch.job(
            home, script=JOB, per_rank=lambda rank: {"FR_EXPORTER_STATS_DIR": pods[rank // 2] / "stats"}, **flags
        ),
    ):
        yield hub


@pytest.mark.wide
@pytest.mark.timeout(600)
def test_hybrid_shards_through_a_hub(torch, tmp_path):
    """Each pod has one replica's two shards."""
    with hub_of_two_pods(torch, tmp_path, workload="hybrid_shards", scale=2) as hub:
        usual(hub)
        uneven = ({"work": {"turn": 0.4}}, "uneven_work", [], "", 0.3)
        names = ("slow GPU", "one loader", "all ranks' code", "collections", uneven)
        go_through(hub, tmp_path, *names, scale=2)


@pytest.mark.wide
def test_a_pipeline_through_a_hub(torch, tmp_path):
    """Its ranks are replica 0's two stages, and then replica 1's. Each pod has one replica."""
    with hub_of_two_pods(torch, tmp_path, workload="pipeline") as hub:
        usual(hub)
        # Work of 0.3 and 0.7 s takes 0.775 s, and the same spread evenly 0.625 s.
        heavy = ({"work": {"1": 0.4, "3": 0.4}}, "heavy_stage", [], "stage 1", 0.15)
        go_through(hub, tmp_path, heavy, "slow GPU", "all loaders")


@pytest.mark.wide
def test_steps_that_are_graphs_have_their_time_and_the_hosts_share(torch, tmp_path):
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="graph") as job:
        assert speed_once(exporter, lambda speed: speed["steps"] >= 20, "replays")["step_seconds"] >= 0.3
        go_through(exporter, tmp_path, "one loader", "all ranks' code")
        assert "fr-exporter" not in job.output()


@pytest.mark.wide
def test_a_loader_with_workers_is_named_by_its_dataset(torch, tmp_path):
    with serve(tmp_path) as exporter, torch.job(tmp_path, ranks=2, script=JOB, workload="ddp", workers=1):
        usual(exporter)
        go_through(exporter, tmp_path, ({"loader": {"1": 0.6}}, "data_loader", [1], "Shards.__iter__", None))


@pytest.mark.wide
@pytest.mark.timeout(600)
def test_gloo_gives_all_that_needs_no_gpu(tmp_path):
    script = [JOB, "--home", tmp_path / "job", "--backend", "gloo"]
    with serve(tmp_path) as exporter, gloo.fork(tmp_path, script, ranks=2):
        usual(exporter)
        names = ("one loader", "all loaders", "one rank's code", "all ranks' code", "collections", "uneven work")
        go_through(exporter, tmp_path, *names)


def test_on_gloo_a_rank_that_is_late_for_two_groups_is_charged_once(tmp_path):
    tell(tmp_path, {"loader": {"2": 0.2}})
    script = [JOB, "--home", tmp_path / "job", "--backend", "gloo", "--workload", "mesh", "--work", "0.1"]
    with serve(tmp_path) as exporter, gloo.fork(tmp_path, script, ranks=4):
        speed_once(exporter, lambda speed: has(speed, "data_loader", [2], "read_shard", 0.2), "the loader")
        speed_once(exporter, lambda speed: speed["steps"] >= 14, "the steps that are traced in any job")
        scrape = exporter.scrape()
    delay = scrape.value("fr_straggler_delay_seconds_total", rank=2) / scrape.value("fr_step_duration_seconds_count")
    assert 0.1 < delay < 0.25


@pytest.mark.wide
def test_run_serve_ends_the_jobs_log_with_what_to_fix(tmp_path):
    tell(tmp_path, {"loader": {"1": 0.2}})
    launcher = [sys.executable, *gloo.torchrun(2)[1:], JOB, "--home", tmp_path / "job", "--backend=gloo", "--steps=30"]
    flags = ["--serve", "--web.listen-address", f"127.0.0.1:{free_port()}", "--stats-dir", tmp_path / "stats"]
    environment = clean_environment(**gloo.GLOO, FR_EXPORTER_LINGER="3")
    with (tmp_path / "log").open("w") as log:
        with process([*COMMAND, "run", *flags, "--", *launcher], env=environment, stderr=log) as job:
            assert job.wait(200) == 0
        wait_for(lambda: "last verdict" in (tmp_path / "log").read_text(), "the exporter to stop")
    print(said := (tmp_path / "log").read_text())
    assert " took 30 steps in " in said
    assert "fr-exporter: Fix this first: rank 1 on " in said
    assert "waits for its DataLoader in read_shard (job.py:" in said


@pytest.mark.wide
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "speed_up", "causes"),
    [("heavy-stage", 1, {"heavy_stage"}), ("uneven-batches", 8, {"heavy_stage", "uneven_work"})],
)
def test_a_real_clusters_trace_accuses_no_machine(tmp_path, name, speed_up, causes):
    ranks = 8 if name == "heavy-stage" else 4
    launcher = ["torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    script = [shared("slow/replay.py"), shared(f"slow/{name}.json.gz"), "--speed", speed_up, "--seconds", 300]
    command = on_rig(LATEST, *launcher, *script)
    with serve(tmp_path) as exporter, gloo.launch(tmp_path, command, variables={"NOGPU_DIR": tmp_path / "wire"}):
        wait_for(lambda: any(job["speed"] for job in exporter.report()["jobs"]), "steps", timeout=400)
        speed = speed_once(exporter, lambda speed: speed["steps"] >= 24, "steps")
    print(speed)
    costs = speed["costs"] + speed["hidden_costs"]
    # The heavy stage of the trace with uneven batches truly costs about 0.05, so it may be left out.
    assert causes - {"heavy_stage"} <= {cost["cause"] for cost in costs} <= causes
    assert not any(cost["ranks"] for cost in costs)
    if name == "heavy-stage":  # its published slowdown is 1.18
        assert (speed["costs"][0]["share"], speed["costs"][0]["where"]) == (pytest.approx(0.15, abs=0.03), "stage 3")
