"""Times the shipped rules on real Prometheus: `python -m benchmarks.rules`, from the repository's root.

One job in pods of 8 ranks, each rank in 12 groups, scraped and evaluated every 5 s. Each pod's series come from the
real analysis and collectors. In the hang, one rank is absent and every other waits in five groups. With --hub,
a hub's series are scraped too, and the sidecars' are thinned as the chart does by default.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.rank import Group, Pending, Position, Probe, Rank, Usage
from fr_exporter.model.records import EventCache, Records
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, Watched, WorldStatus
from fr_exporter.model.timings import Timings
from fr_exporter.model.trace import Call, EntryState, Signature, Trace
from fr_exporter.model.world import World
from tests.support.prometheus import Prometheus, exposition, many_exporters, prometheus
from tests.support.rig import wait_for

POD = 8
CULPRIT = 21
TARGET_SECONDS = 2.0
EVALUATIONS = 3
# Each group's size, and the distance between its members. None spans the world.
MESH = ((None, 1), (8, 1), (None, 8), (16, 8), (8, 128), (2, 1), (4, 8), (64, 1), (None, 1), (32, 8), (8, 1), (None, 8))
WAITED_IN = 5
ALL_REDUCE = Call(Signature("all_reduce", "1024", "Float"), "", "", synchronising=True)


@dataclass(frozen=True)
class Cost:
    ranks: int
    hung: bool
    series: int
    verdict_seconds: float
    trends_seconds: float
    resident_bytes: int


def groups_of(rank: int, size: int) -> tuple[Group, ...]:
    groups = []
    for index, (members, stride) in enumerate(MESH):
        span = min(members * stride, size) if members else size
        first = rank // span * span + rank % stride
        ranks = range(first, first - rank % stride + span, stride)
        groups.append(Group(f"nccl:{index * size + first}", f"mesh_{index}", ranks, on_device=True))
    return tuple(groups)


def last_step(groups: tuple[Group, ...]) -> Trace:
    """One finished collective in each group."""
    rows = len(groups)
    return Trace(
        labels=tuple(group.label for group in groups),
        calls=(ALL_REDUCE,),
        group=np.arange(rows, dtype=np.int16),
        call=np.zeros(rows, np.int32),
        sequence=np.full(rows, 100, np.int64),
        created=np.zeros(rows),
        duration=np.full(rows, np.nan, np.float32),
        state=np.full(rows, EntryState.FINISHED, np.uint8),
        from_start=False,
        gapless=True,
    )


def one_rank(number: int, size: int, hung: bool, now: float) -> Rank:
    groups = groups_of(number, size)
    finished = Position(100, 100, 100, 100, timeout=600)
    waiting = Position(101, 100, 100, 100, Pending(101, ALL_REDUCE, 101), timeout=600)
    waits = WAITED_IN if hung and number != CULPRIT else 0
    positions = {group.label: waiting if index < waits else finished for index, group in enumerate(groups)}
    probe = Probe(f"host-{number // POD}", number % POD, waiting_seconds=1.0, usage=Usage(1.0, 1, "sleeping"))
    idle, sight = 400.0 if hung else 0.0, Sight.at(now, watched=True)
    return Rank(number, now, idle, groups, positions, trace=last_step(groups), probe=probe, sight=sight)


def view(numbers: range, size: int, hung: bool, now: float, source: str) -> WorldStatus:
    ranks = {number: one_rank(number, size, hung, now) for number in numbers}
    groups = {group.label: group for rank in ranks.values() for group in rank.groups}
    world = World(size, ranks, groups, Coverage.OUT_OF_SCOPE)
    verdict = judge(world, Policy())
    due = tuple(replace(culprit, due=True) for culprit in verdict.culprits)
    verdict = replace(verdict, culprits=due, due=hung)
    return WorldStatus("llama", "w", source, world, verdict, Timings(), "0", now - 3600)


def one_pod(first: int, size: int, hung: bool, now: float) -> bytes:
    job = view(range(first, first + POD), size, hung, now, "probe")
    records = {
        "llama": Records(event_caches={("w", n, "estimated"): EventCache(1000, 990, 10) for n in job.world.ranks})
    }
    watched = (Watched("stats", "/stats", True), Watched("dumps", "/dumps", True))
    polled_at = {"stats": now, "dumps": now}
    return exposition(
        Snapshot(taken_at=now, jobs=(job,), records=records, watched=watched, polled_at=polled_at, training_job="llama")
    )


def in_sight(server: Prometheus) -> float:
    time.sleep(0.5)  # asking costs the server time too
    return sum(value for _, value in server.query("world:fr_ranks:count"))


def evaluations(server: Prometheus) -> dict[str, float]:
    """The median of each group's next few."""
    before = {group["lastEvaluation"] for group in server.groups()}
    seen: dict[str, dict[str, float]] = {}
    while not seen or min(map(len, seen.values())) < EVALUATIONS:
        time.sleep(0.5)
        for group in server.groups():
            own = seen.setdefault(group["name"], {})
            if group["lastEvaluation"] not in before:
                own[group["lastEvaluation"]] = group["evaluationTime"]
    return {name: statistics.median(own.values()) for name, own in seen.items()}


def measure(size: int, hung: bool, hub: bool) -> Cost:
    now = time.time()
    texts = {f"pod-{first // POD}": one_pod(first, size, hung, now) for first in range(0, size, POD)}
    if hub:
        texts["hub"] = exposition(Snapshot(jobs=(view(range(size), size, hung, now, "sidecars"),)))
    with (
        tempfile.TemporaryDirectory() as home,
        many_exporters(texts, texts.get) as targets,
        prometheus(Path(home), targets, interval="5s", small=hub) as server,
    ):
        wait_for(lambda: in_sight(server) == size, "the rules to see every rank")
        server.settle(len(targets))  # a hub alone would show every rank
        seconds = evaluations(server)
        paged = [labels["rank"] for labels, _ in server.query("ALERTS{alertname='CollectiveDesync'}")]
        if paged != [str(CULPRIT)] * hung or server.query("prometheus_rule_evaluation_failures_total > 0"):
            raise SystemExit(f"the rules failed, or paged the wrong ranks: {paged}")
        series = int(server.query("count({__name__=~'.+', job!='prometheus'})")[0][1])
        memory = psutil.Process(server.process.pid).memory_info().rss
    fast = seconds["fr-exporter.verdict"] + seconds["fr-exporter.hangs"]
    slow = seconds["fr-exporter.rates"] + seconds["fr-exporter.trends"]
    return Cost(size, hung, series, fast, slow, memory)


def row(ranks: int, job: str, series: float, verdict: float, trends: float, memory: float) -> str:
    return f"| {ranks:,} | {job} | {series:,.0f} | {verdict:.2f} s | {trends:.2f} s | {memory / 1e9:.1f} GB |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4096, choices=[4096, 8192, 16384], help="the largest job")
    parser.add_argument("--hub", action="store_true", help="with a hub, and without the series by group")
    args = parser.parse_args()
    largest = args.ranks
    print("| ranks | job | series | verdict rules | trend rules | Prometheus's memory |\n|---|---|---|---|---|---|")
    costs = []
    for size, hung in ((largest, False), (largest // 4, True), (largest // 2, True), (largest, True)):
        costs.append(cost := measure(size, hung, args.hub))
        figures = (cost.series, cost.verdict_seconds, cost.trends_seconds, cost.resident_bytes)
        print(row(size, "hung" if hung else "healthy", *figures), flush=True)
    for size in (16_384, 100_000):
        if size > largest:
            print(row(size, "hung, extrapolated", *(figure * size / largest for figure in figures)))
    per_rank = ", ".join(f"{1e6 * cost.verdict_seconds / cost.ranks:.0f}" for cost in costs if cost.hung)
    print(f"\nMicroseconds a rank in the hang, by rising size: {per_rank}.")
    slowest, limit = max(c.verdict_seconds + c.trends_seconds for c in costs), TARGET_SECONDS * largest / 4096
    print(f"All rules together: {slowest:.2f} s at worst, against a target of {limit:.0f} s.")
    return int(slowest >= limit)


if __name__ == "__main__":
    raise SystemExit(main())
