"""Every query of every dashboard, on real Prometheus with the shipped rules.

The sidecars' series are dropped as the chart does by default. `hung` has 1,000 ranks in two pods, and `slow` has 24.
Their series, and their hub's, come from the real analysis and collectors, and have no namespace, as on Slurm.
`lone` has no hub. `rl` is a real exporter that watches the real probe and real TorchRec.
"""

import functools
import json
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import replace

import numpy as np
import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.histogram import Histogram
from fr_exporter.model.rank import Group, Pending, Position, Probe, Rank
from fr_exporter.model.records import EventCache, Records
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.speed import Cost, SlowCause, Speed, Split
from fr_exporter.model.timings import Timings
from fr_exporter.model.trace import Call, Frame, Signature
from fr_exporter.model.world import World
from grafana.generate import FOLDER
from tests.rules import verdicts
from tests.support.exporter import COMMAND, serve
from tests.support.prometheus import exposition, many_exporters, prometheus, target
from tests.support.rig import ROOT, clean_environment, free_port, library, process, wait_for

pytestmark = pytest.mark.slow

BOARDS = {path.stem.removeprefix("fr-exporter-"): json.loads(path.read_text()) for path in FOLDER.iterdir()}
CULPRIT, SUSPECT, STRAGGLER, LEAKER = 777, 778, 5, 3
POD_OF = ["hung-a"] * 500 + ["hung-b"] * 500
STEP = 2

SYNCS = """
import sys
from fr_exporter import probe

for _ in range(6):
    probe.record_weight_sync(2.5, {"engine-0": 1.0, "engine-1": 2.0, "engine-2": 1.5})
try:
    with probe.weight_sync():
        raise TimeoutError
except TimeoutError:
    pass
sys.stdin.readline()
probe.record_weight_sync(9.5, {"engine-0": 1.0, "engine-1": 9.0, "engine-2": 2.0})
with probe.weight_sync() as sync, sync.actor("engine-1"):
    sys.stdin.readline()
"""


def seen_now():
    return Sight.at(time.time(), watched=True)


def job(name, size, ranks, timings=None):
    world = World(
        size, {rank.rank: rank for rank in ranks}, {g.label: g for g in ranks[0].groups}, Coverage.OUT_OF_SCOPE
    )
    return WorldStatus(name, "w", "probe", world, judge(world, Policy()), timings or Timings(), "0", 1.0)


def hung_ranks(numbers):
    group = Group("nccl:0", "default_pg", range(1000), on_device=True)
    pending = Pending(11, Call(Signature("all_reduce", "8", "Float"), "", "", synchronising=True), 11)
    positions = {False: Position(11, 10, 10, 10, pending, 600), True: Position(10, 10, 10, 10, None, 600)}
    ranks = [
        Rank(n, time.time(), 360, (group,), {"nccl:0": positions[n == CULPRIT]}, probe=Probe("h"), sight=seen_now())
        for n in numbers
    ]
    odd = {
        CULPRIT: {"stack": (Frame("load", "data.py", 41),), "probe": Probe("h", gpu_uuid="GPU-7")},
        SUSPECT: {"positions": {"nccl:0": positions[True]}, "hidden_wait": HiddenWait.STORE},
    }
    return [replace(rank, **odd.get(rank.rank, {})) for rank in ranks]


def hung(numbers):
    return exposition(Snapshot(jobs=(job("hung", 1000, hung_ranks(numbers)),), node="node-7"))


@functools.cache
def hung_whole():
    def placed(rank):
        return replace(rank, probe=replace(rank.probe, pod=POD_OF[rank.rank], node="node-7"))

    whole = job("hung", 1000, list(map(placed, hung_ranks(range(1000)))))
    world = replace(whole.world, sidecars={number: f"{pod}:19870" for number, pod in enumerate(POD_OF)})
    due = tuple(replace(one, due=True, stack=world.ranks[one.rank].stack) for one in whole.verdict.culprits)
    return replace(whole, source="sidecars", world=world, verdict=replace(whole.verdict, culprits=due, due=True))


def hub(t):
    """With the series of dcgm-exporter and node_exporter, and a history that grows by the second."""
    jobs = (hung_whole(), replace(slow_job(t), source="sidecars"), *verdicts.hub(verdicts.still(30), name="still").jobs)
    others = f"""
        DCGM_FI_DEV_XID_ERRORS{{UUID="GPU-7",err_msg="off the bus"}} 79
        node_uname_info{{nodename="node-7"}} 1
        node_infiniband_state_id{{device="mlx5_0",port="1"}} 4
        node_infiniband_state_id{{device="mlx5_1",port="1"}} 1
        fr_incidents_total{{training_job="hung",cause="absent",scope="job"}} {t}
        fr_incidents_total{{training_job="hung",cause="dead"}} {t}
        fr_incident_gpu_seconds_lost_total{{training_job="hung",cause="absent",scope="job"}} {3600 * t}
        fr_node_incident_jobs{{node="node-7"}} 3
        fr_node_incident_jobs{{node="node-8"}} 1
        fr_line_incident_jobs{{where="load (data.py:41)"}} 2
    """
    return (
        exposition(Snapshot(jobs=tuple(replace(one, namespace="") for one in jobs))) + textwrap.dedent(others).encode()
    )


def slow_job(t):
    """After `t` seconds, with ten times as many collectives in one group as in the other."""
    groups = (Group("nccl:0", "", range(24), True), Group("nccl:1", "mesh_tp", range(24), True))
    positions = {"nccl:0": Position(int(200 * t), int(200 * t)), "nccl:1": Position(int(2000 * t), int(2000 * t))}
    waited = {n: t * (0.1 if n == STRAGGLER else 0.9) for n in range(24)}
    ranks = [
        Rank(n, time.time(), 0, groups, positions, probe=Probe("h", waiting_seconds=waited[n]), sight=seen_now())
        for n in range(24)
    ]
    durations, skews = (Histogram((0.01, 0.1), counts, t) for counts in ((0, int(99 * t), 0), (int(99 * t), 0, 0)))
    kind = ("all_reduce", "mesh_tp")
    timings = Timings(durations={kind: durations}, skews={kind: skews})
    shares = np.array([[0.2, 0.8, 0, 0, 0] if n == STRAGGLER else [0.2, 0, 0, 0, 0.8] for n in range(24)])
    speed = Speed(
        0.05,
        0.01,
        Histogram((1.0,), (int(100 * t), 0), 0.05 * int(100 * t)),
        counted_here=True,
        costs=(Cost(SlowCause.DATA_LOADER, 0.8, (STRAGGLER,), "load (data.py:41)"),),
        split=Split(np.arange(24), np.zeros(24), shares, np.zeros(24), (STRAGGLER,), on_device=True),
        lost_seconds={SlowCause.DATA_LOADER: 0.8 * t, SlowCause.SLOW_GPU: 0.0},
        delays={STRAGGLER: 0.8 * t},
    )
    return replace(job("slow", 24, ranks, timings), speed=speed)


def slow(t):
    own = slow_job(t)
    caches = {("w", n, "estimated"): EventCache(int(1e4 * t), int(1e4 * t), 12) for n in range(24)}
    caches["w", LEAKER, "counted"] = EventCache(int(1e4 * t), int(0.75e4 * t), 99)
    records = Records(event_caches=caches, event_cache_enabled={("w", n): n != 0 for n in range(24)})
    off = [replace(own.world.ranks[0], probe=Probe("h", recorder="off"))]
    jobs = (own, job("blind", 2, off))
    return exposition(Snapshot(jobs=jobs, records={"slow": records}))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    library("torchrec")
    home, began = tmp_path_factory.mktemp("dashboards"), time.time() - 100
    environment = clean_environment(FR_EXPORTER_STATS_DIR=home / "stats", FR_EXPORTER_DUMP_DIR=home / "dumps")
    fixed = {"hung-a": hung(range(500)), "hung-b": hung(range(500, 1000))}
    fixed["b"] = exposition(verdicts.sidecar("b", verdicts.named(), name="lone"))
    moving = {"slow": slow, "hub": hub}
    gone = target(f"127.0.0.1:{free_port()}", pod="gone")
    with (
        serve(home, "--training-job", "rl") as exporter,
        process(
            [*COMMAND, "run", "--", sys.executable, ROOT / "examples/torchrec_planner.py"], env=environment
        ) as planner,
        process([sys.executable, "-c", SYNCS], env=environment, stdin=subprocess.PIPE, bufsize=0) as learner,
        many_exporters([*fixed, *moving], lambda pod: fixed.get(pod) or moving[pod](time.time() - began)) as pods,
    ):
        for pod in pods:
            del pod["labels"]["namespace"]
        targets = [*pods, target(exporter.address, pod="driver"), gone]
        with prometheus(home, targets, interval=f"{STEP}s", small=True) as running:
            wait_for(lambda: running.query("fr_weight_sync_failures_total == 1"), "the first syncs to be scraped")
            learner.stdin.write(b"\n")
            assert planner.wait() == 0
            scraped = "fr_planner_runs_total == 4 and on () fr_weight_sync_awaited_actors"
            wait_for(lambda: running.query(scraped), "the last records to be scraped")
            wait_for(lambda: running.query("count_over_time(fr_incidents_total[1h]) > 1"), "the hub's history")
            running.settle(6)
            yield running


def filled(text, job, namespace=".*"):
    values = {"namespace": namespace, "training_job": job, "world": ".*", "__rate_interval": "5m", "__range": "1h"}
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], text)


def shown(server, panel, job):
    """What the panel shows at its right edge: each line's value by its legend, or each row's by its other columns."""
    found, end = {}, time.time()
    for query in panel["targets"]:
        expression, legend = filled(query["expr"], job), query.get("legendFormat", "")
        if query.get("instant"):
            series = server.query(expression)
        else:
            result = server.api("query_range", query=expression, start=end - 20 * STEP, end=end, step=STEP)["result"]
            series = [(one["metric"], float(one["values"][-1][1])) for one in result]
        if panel["type"] == "table":
            columns = panel["transformations"][0]["options"]["include"]["names"]
            legend = " ".join(f"{{{{{column}}}}}" for column in columns if column != "Value")
        for labels, value in series:
            name = " ".join(re.sub(r"\{\{(\w+)\}\}", lambda match, own=labels: own.get(match[1], ""), legend).split())
            assert name not in found, f"two series are both shown as {name!r}"
            found[re.sub(r"127\.0\.0\.1:\d+", "ADDRESS", name)] = value
    return found


def leads(name):
    """The named line is the only one above zero."""
    return lambda lines: [line for line, value in lines.items() if value > 1e-9] == [name]


def only(name, low, high=float("inf")):
    return lambda lines: lines.keys() == {name} and low < lines[name] < high


def near(value):
    return pytest.approx(value, rel=0.02)


def bucket(lines):
    """The lowest bucket that has anything in it."""
    return min(float(bound) for bound, value in lines.items() if value)


STATES = {"hung": 4, "lone": 4, "still": 2.5, "slow": 1, "blind": 2}
PLANNER = "EmbeddingShardingPlanner none"
# By dashboard and panel: the job to select, and what the panel must show.
EXPECTED = {
    "jobs": {
        "Desync": (".*", {"": 2}),
        "Standstill": (".*", {"": 1}),
        "Stalled": (".*", {"": 0}),
        "No data": (".*", {"": 1}),
        "Healthy": (".*", {"": 1}),
        "Ranks": (".*", {"": 1031}),
        "Exporters down": (".*", {"": 1}),
        "Jobs": (".*", STATES),
        "Culprits": (
            ".*",
            {
                "hung 777 absent hung-b node-7 load (data.py:41) hung-b:19870 http://hub:19870": 1,
                "lone 2 absent b node-b fetch_batch (data.py:12) b:19870 http://b:19870": 1,
            },
        ),
        "State by job": (".*", STATES),
        "Timeout used": (".*", {"hung": near(0.6), "lone": near(0.2)}),
        "Slow jobs": (".*", {"slow data_loader load (data.py:41)": 80}),
        "Worst stragglers": (".*", leads(f"slow rank {STRAGGLER}")),
        "Incidents": (".*", only("hung absent", 0)),
        "GPU-hours lost": (".*", only("hung absent", 0)),
        "Nodes that stop jobs": (".*", {"node-7": 3}),
        "Lines that stop jobs": (".*", {"load (data.py:41)": 2}),
        "Blind exporters": (".*", {"blind recorder_off": 1}),
        "Exporter CPU": (".*", only("busiest", 0)),
        "Exporter memory": (".*", only("largest", 1e7)),
    },
    "job": {
        "State": ("hung", {"": 4}),
        "Culprit": ("hung", {"rank 777: absent": 1}),
        "Waiting ranks": ("hung", {"": 998}),
        "Timeout used": ("hung", {"": near(0.6)}),
        "Ranks out of sight": ("blind", {"": 1}),
        "Culprits": ("hung", {"hung w 777 absent load (data.py:41) hung-b node-7 hung-b:19870 http://hub:19870": 1}),
        "Suspects": ("hung", {"778 hung-b node-7": 1}),
        "GPU errors": ("hung", {"777 node-7 GPU-7 off the bus": 79}),
        "InfiniBand links": ("hung", {"node-7 mlx5_1 1 is down": 1}),
        "Ranks that stand still and wait in nothing": (
            "hung",
            {"777 idle hung-b hung-b:19870": 360, "778 blocked hung-b hung-b:19870": 360},
        ),
        "State by world": ("hung", {"w": 4}),
        "Ranks by state": ("hung", {"waiting": 998, "idle": 1, "blocked": 1}),
        "Lag by rank": ("hung", {"rank 777": 360, "rank 778": 360}),
        "Collectives behind": ("hung", {f"{rank} nccl:0 hung-b hung-b:19870": 1 for rank in (777, 778)}),
        "Progress by group": (
            "slow",
            lambda lines: len(lines) == 2 and 0 < lines["mesh_tp"] == near(10 * lines["unnamed"]),
        ),
        "What ranks wait in": ("hung", {"nccl:0 all_reduce": 998}),
        "Time of a step": ("slow", {"w": near(0.05), "w usual": 0.01}),
        "Lost time by cause": ("slow", only("data_loader", 0)),
        "Costs": ("slow", {f"data_loader {STRAGGLER} h load (data.py:41)": 80}),
        "Ranks that stand out": ("slow", {"5 data_loader": 80, "5 work": 20, "median work": 20}),
        "Stragglers": ("slow", leads(f"rank {STRAGGLER}")),
        "Time inside collectives": (
            "slow",
            lambda lines: 0 < lines["most"] == near(lines["median"]) and lines["median"] == near(9 * lines["least"]),
        ),
        "Collective durations": ("slow", lambda lines: bucket(lines) == 0.1),
        "Duration, 95th percentile": ("slow", only("all_reduce mesh_tp", 0.01, 0.1)),
        "Arrival skew": ("slow", lambda lines: bucket(lines) == 0.01),
        "Arrival skew, 95th percentile": ("slow", only("all_reduce mesh_tp", 0, 0.01)),
    },
    "sources": {
        "Latest sync": ("rl", {"": 9.5}),
        "Slowest actor": ("rl", {"engine-1": 9}),
        "Since the last success": ("rl", only("", 0, 600)),
        "In progress for": ("rl", only("", 0, 600)),
        "Failed syncs": ("rl", {"": 1}),
        "Actors' times": (
            "rl",
            lambda lines: lines["+Inf"] == near(3 * lines[min(filter(lines.get, lines), key=float)]),
        ),
        "Mean, min, max and median": ("rl", {"mean": 4, "min": 1, "max": 9, "median": 2, "whole sync": 9.5}),
        "Slowest actors": ("rl", {"engine-0": 1, "engine-1": 9, "engine-2": 2}),
        "Actors against their own history": (
            "rl",
            {"engine-0": near(1), "engine-1": near(4.5), "engine-2": near(4 / 3)},
        ),
        "Awaited actors": ("rl", only("engine-1 ADDRESS", 0)),
        "Hit ratio": (
            "slow",
            {f"{who}, counted": near(0.75) for who in ("all ranks", "worst rank")}
            | {f"{who}, estimated": 1 for who in ("all ranks", "worst rank")},
        ),
        "Misses by rank": ("slow", leads(f"rank {LEAKER}, counted")),
        "Largest pool": ("slow", {"counted": 99, "estimated": 12}),
        "Ranks with the cache off": ("slow", {"": 1}),
        "Plans": ("rl", {PLANNER: 4}),
        "Failed plans": (
            "rl",
            lambda rows: list(rows.values()) == [1] * 3 and f"{PLANNER} insufficient_storage" in rows,
        ),
        "Planning time": ("rl", only(PLANNER, 0)),
    },
}
PANELS = {
    (name, panel["title"]): panel for name, b in BOARDS.items() for panel in b["panels"] if panel["type"] != "row"
}


@pytest.mark.parametrize(("board", "title"), sorted(PANELS))
def test_the_panel_shows_what_happened(server, board, title):
    job, expected = EXPECTED[board][title]
    found = shown(server, PANELS[board, title], job)
    assert expected(found) if callable(expected) else found == expected, found


@pytest.mark.parametrize("job", ["hung", "slow"])
def test_no_panel_grows_with_the_ranks(server, job):
    assert {key: n for key, panel in PANELS.items() if (n := len(shown(server, panel, job))) > 10} == {}


def test_a_healthy_job_shows_no_culprit_and_no_lag(server):
    assert shown(server, PANELS["job", "Culprit"], "slow") == {"nobody": 0}
    for title in ("Culprits", "Lag by rank", "Collectives behind", "What ranks wait in"):
        assert shown(server, PANELS["job", title], "slow") == {}
    assert shown(server, PANELS["job", "Waiting ranks"], "slow") == {"": 0}


@pytest.mark.parametrize(("board", "jobs"), [("jobs", {*STATES}), ("job", {*STATES}), ("sources", {*STATES, "rl"})])
def test_the_variables_list_their_values(server, board, jobs):
    expected = {"namespace": {"ml"}, "training_job": jobs, "world": {"w"}}
    for variable in BOARDS[board]["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert set(server.api(f"label/{label}/values", **{"match[]": filled(series, "hung")})) == expected[label]


@pytest.mark.parametrize(
    ("board", "job", "alerts"),
    [
        ("jobs", ".*", {"CollectiveDesync", "RankHoldsUpJob", "WeightSyncFailed", "PlannerFailed"}),
        ("job", "hung", {"CollectiveDesync"}),
        ("sources", "rl", {"WeightSyncFailed", "PlannerFailed"}),
    ],
)
def test_the_annotations_mark_the_jobs_alerts(server, board, job, alerts):
    (annotation,) = BOARDS[board]["annotations"]["list"]
    assert {labels["alertname"] for labels, _ in server.query(filled(annotation["expr"], job))} == alerts


def test_the_slower_alerts_start_on_this_data_and_read_well(server):
    summaries = {one["labels"]["alertname"]: one["annotations"]["summary"] for one in server.api("alerts")["alerts"]}
    assert summaries["WeightSyncSlow"] == "Weight syncs of rl take 3.8 times as long as they did."
    assert summaries["WeightSyncUneven"] == "Actor engine-1 of rl takes 4.5 times as long to sync as it did."
    assert summaries["EventCacheMissing"] == "1 of slow's ranks keep allocating CUDA events after warm-up."
    assert summaries["ExporterDown"] == "The exporter in gone does not answer, so its ranks are out of sight."
    assert summaries["ExporterBlind"] == "1 of blind's exporters could miss a hang: recorder_off."
    assert summaries["PlannerFailed"].startswith("EmbeddingShardingPlanner found no plan for rl: ")
