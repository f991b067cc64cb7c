"""The rules against `analyze`, with each job's ranks spread over one exporter, two, and one each."""

import json
import os
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits
from tests.support.exporter import COMMAND
from tests.support.prometheus import exposition, many_exporters, prometheus
from tests.support.rig import shared
from tests.support.simulation import simulate
from tests.support.story import blamed, watched, world_of

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("RULES_EXAMPLES", "60"))
FIRST_SEED = int(os.environ.get("RULES_FIRST_SEED", "0"))
LAYOUTS = {
    "one": lambda rank, size: 0,
    "halves": lambda rank, size: 2 * rank // size,
    "alternate": lambda rank, size: rank % 2,
    "each": lambda rank, size: rank,
}
# Prometheus has not scraped these yet.
UNSCRAPED = {"halves": [{0}, {1}], "alternate": [{0}, {1}], "each": [set(range(0, 99, 3)), set(range(1, 99, 2))]}


def views(name, ranks, world_with, source, in_part=False):
    """For each layout, each exporter's own verdict on its share of the ranks."""
    for layout, pod_of in LAYOUTS.items():
        shares = defaultdict(list)
        for rank in ranks:
            shares[pod_of(rank, max(ranks) + 1)].append(rank)
        for pod, share in shares.items():
            world = world_with(share)
            job = Job(name, layout, source, world, judge(world, Policy()))
            yield f"pod-{pod}", job
            for index, absent in enumerate(UNSCRAPED.get(layout, ()) if in_part else ()):
                if pod not in absent:
                    yield f"pod-{pod}", replace(job, label=f"{layout}, part {index}")


def named_by_the_rules(home, spread):
    """By job and layout, each culprit's cause. Also checks that nobody else was named on the way there."""
    pods = defaultdict(list)
    for pod, job in spread:
        pods[pod].append(job)
    texts = {pod: exposition(Snapshot(jobs=tuple(jobs))) for pod, jobs in pods.items()}
    with many_exporters(texts, texts.get) as targets, prometheus(home, targets, interval="3s") as server:
        server.settle(len(targets))
        named, ever = defaultdict(dict), defaultdict(set)
        for labels, _ in server.query("rank:fr_culprit:info"):
            named[labels["training_job"], labels["world"]][int(labels["rank"])] = labels["cause"]
        for labels, _ in server.query("last_over_time(rank:fr_culprit:info[1h])"):
            ever[labels["training_job"], labels["world"]].add(int(labels["rank"]))
    return named, ever


def test_the_real_nccl_dumps_give_the_injected_ranks_in_every_layout(tmp_path):
    injected = {"gpu-error": {12: "frozen", 14: "frozen"}, "gil-held": {9: "absent", 14: "absent"}}
    spread = []
    for name, culprits in injected.items():
        folder = shared(f"dumps/{name}")
        (job,) = json.loads(subprocess.run([*COMMAND, "analyze", folder, "--json"], capture_output=True).stdout)["jobs"]
        assert {culprit["rank"]: culprit["cause"] for culprit in job["culprits"]} == culprits
        dumps = [load((folder / f"_dump_{rank}").read_bytes(), rank, time.time(), Limits()) for rank in range(16)]
        spread += views(name, range(16), lambda share, all=dumps: assemble([all[rank] for rank in share], {}), "dumps")

    named, _ = named_by_the_rules(tmp_path, spread)
    assert named == {(name, layout): culprits for name, culprits in injected.items() for layout in LAYOUTS}


@dataclass
class Case:
    name: str
    faults: dict
    plain: bool  # at rest, and none of the cases in which docs/alerts.md says that PromQL cannot tell
    analysed: dict
    named: dict = None  # by layout
    ever: dict = None


def has_bare_counters(world):
    return any(rank.unplaced for rank in world.ranks.values())


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each job as dumps; and, where it has come to rest, as probes would show it, each knowing its own groups."""
    found, spread = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
        job = simulate(seed)
        whole = world_of(job.dumps)

        def dumped(share, dumps=job.dumps):
            return world_of({rank: dumps[rank] for rank in share})

        def probed(share, whole=whole):
            return watched(whole, share)

        for source, world_with in [("dumps", dumped)] + [("probe", probed)] * job.complete:
            ranks = sorted(job.dumps if source == "dumps" else whole.ranks)
            if ranks:
                analysed = blamed(judge(world_with(ranks), Policy()))
                plain = job.complete and "deadlock" not in job.faults.values()
                plain = plain and not (source == "dumps" and has_bare_counters(whole))
                found.append(Case(f"{source}-{seed}", job.faults, plain, analysed))
                spread += views(found[-1].name, ranks, world_with, source, in_part=True)
    named, ever = named_by_the_rules(tmp_path_factory.mktemp("simulated"), spread)
    for case in found:
        case.named = {layout: named[case.name, layout] for layout in LAYOUTS}
        case.ever = {layout: ranks for (name, layout), ranks in ever.items() if name == case.name}
    return found


def test_no_innocent_rank_is_named_even_while_only_some_pods_have_been_scraped(cases):
    assert [case for case in cases if not set().union(*case.ever.values()) <= case.faults.keys()] == []


def test_one_exporter_gives_the_verdict_of_analyze(cases):
    assert [case for case in cases if case.named["one"] != case.analysed] == []


def test_across_pods_a_job_at_rest_gets_the_culprits_of_analyze(cases):
    checked = [case for case in cases if case.plain]
    assert [case for case in checked if any(named != case.analysed for named in case.named.values())] == []
    assert {cause for case in checked for cause in case.analysed.values()} == {"absent", "frozen", "mismatch"}
