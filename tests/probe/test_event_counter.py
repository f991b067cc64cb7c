"""The counting library, and the estimate measured against it. `make test-cuda-build` runs these on a real torch."""

import random
import subprocess
from collections import defaultdict
from dataclasses import dataclass

import pytest

from fr_exporter.model.records import EventCache
from fr_exporter.probe.sources.event_estimate import Estimate
from fr_exporter.probe.sources.kept_works import KeptWorks
from tests.support.exporter import serve
from tests.support.records import recorded, run_script
from tests.support.rig import wait_for
from tests.support.works import counting, player, some_torch, stand_in_torch


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    return some_torch(tmp_path_factory.mktemp("torch"))


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return stand_in_torch(tmp_path_factory.mktemp("stand-in"))


def bursts(*names, **options):
    return "bursts", {"names": names, **options}


def counted(stats):
    return recorded(stats).event_caches.get((None, None, "counted"), EventCache(0, 0, 0))


def run_counting(torch, stats, code):
    command, environment = counting(torch, stats, "-c", code)
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_counts_reach_metrics_exactly(torch, tmp_path):
    with serve(tmp_path) as exporter, player(torch, tmp_path / "stats") as play:

        def figures():
            scrape = exporter.scrape()
            names = ("requests_total", "hits_total", "pool_events", "hit_ratio")
            return [scrape.value(f"fr_event_cache_{name}", source="counted") for name in names]

        def expect(requests, misses, pool):
            wanted = [requests, requests - misses, pool, (requests - misses) / requests]
            wait_for(lambda: figures() == wanted, lambda: f"{wanted}, not {figures()}")

        play(bursts("main", size=10))
        expect(10, misses=10, pool=10)
        play(bursts("main", size=10))
        expect(20, misses=10, pool=10)
        play(bursts("main", size=25))
        expect(45, misses=25, pool=25)
        play(bursts("main", size=5, timing=True))  # two events each, from a list of their own
        expect(55, misses=35, pool=35)
        play(bursts("main", size=50, cached=False), bursts("main", size=1))
        expect(56, misses=35, pool=35)
        play(bursts(*"abcd", size=500, repeats=20))  # each thread has its own cache
        expect(40_056, misses=2035, pool=2035)
        play(*(("end", {"thread": name}) for name in "abcd"))
        expect(40_056, misses=2035, pool=35)
        play(bursts("e", size=500))  # a new thread's events are misses, though their addresses may be old
        expect(40_556, misses=2535, pool=535)
        assert exporter.scrape().value("fr_event_cache_enabled") == 1


def test_a_process_that_makes_no_work_has_no_file(torch, tmp_path):
    done = run_counting(torch, tmp_path / "stats", "import torch")
    assert "fr-exporter:" not in done.stderr
    assert not list(tmp_path.glob("stats/*.frstats"))


def test_the_last_counts_are_published_at_exit_and_not_again_by_a_forked_child(stand_in, tmp_path):
    code = "import os, torch\nfor _ in range(3): torch.library.make_work(0, 1)\nif os.fork(): os.wait()"
    run_counting(stand_in, tmp_path / "stats", code)
    assert counted(tmp_path / "stats") == EventCache(requests=3, hits=0, pool=3)


def test_a_leak_past_the_tables_limit_is_still_counted(stand_in, tmp_path):
    run_counting(stand_in, tmp_path / "stats", "import torch\nfor _ in range(300_000): torch.library.make_work(1, 1)")
    assert counted(tmp_path / "stats") == EventCache(requests=600_000, hits=0, pool=600_000)


def test_an_exception_from_the_cache_reaches_its_caller(stand_in, tmp_path):
    done = run_counting(stand_in, tmp_path / "stats", "import torch; print(torch.library.exception_arrives() & 1)")
    assert done.stdout == "1\n"


def test_a_torch_with_another_signature_runs_uncounted(tmp_path):
    other = stand_in_torch(tmp_path, "-DOTHER_SIGNATURE")
    done = run_counting(other, tmp_path / "stats", "import torch; print(bool(torch.library.make_work(0, 1)))")
    assert done.stdout == "True\n"
    assert done.stderr.count("has no CUDA event cache that this release knows") == 1
    assert not recorded(tmp_path / "stats").event_caches


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import torch; load()", "torch was imported first"),
        ("load('no-such-library.so'); import torch", "reinstall with a C compiler"),
    ],
)
def test_it_says_why_it_cannot_count(stand_in, tmp_path, code, reason):
    done = run_script(
        f"from fr_exporter.probe.sources.event_counter import load; {code}", tmp_path, **stand_in.variables
    )
    assert reason in done.stderr


# Schedules are 30 s of simulated time, in milliseconds.


@dataclass(frozen=True)
class Work:
    created: int
    done: int
    thread: str = "main"
    p2p: bool = False
    kept: str = ""  # the language whose code never lets go of its handle

    @property
    def retired(self):
        return (self.done // 100 + 1) * 100 + 7  # the watchdog's next round


def steady(**options):
    return [Work(at, at + 5, **{name: rule(at // 10) for name, rule in options.items()}) for at in range(0, 30_000, 10)]


def steps(threads=("main",)):
    """The CPU queues 100 to 200 works in a moment, and the GPU finishes them over about a second."""
    chance, works, start = random.Random(1), [], 0
    for step in range(28):
        size = chance.randint(100, 200)
        works += [Work(start + n // 4, start + 20 + n * 900 // size, threads[step % len(threads)]) for n in range(size)]
        start += chance.randint(1030, 1060)
    return works


def leaking(language):
    return steady(kept=lambda number: "" if number % 10 else language)


def spike():
    return sorted([*steady(), *[Work(12_010, 12_015)] * 300], key=lambda work: work.created)


def estimated(works, timing, with_entries):
    """Observes the counters and the calls' times each 0.4 s and, if asked, a ring of 2,000 entries every 10 s."""
    entries, counts = [], {False: 0, True: 0}
    for work in works:
        counts[work.p2p] += 1
        numbers = {"collective_seq_id": counts[False], "p2p_seq_id": counts[True], "status": counts[work.p2p]}
        times = {"time_created_ns": work.created, "time_discovered_completed_ns": work.retired}
        entries.append({"pg_id": 0, "thread_id": work.thread, "kept": work.kept, **numbers, **times})

    estimate, handles = Estimate(timing=False), KeptWorks()
    handles.update(0, 0, 0.0)
    for now in range(400, 40_001, 400):
        queued = [entry for entry in entries if entry["time_created_ns"] <= now]
        done = next((e["status"] for e in reversed(queued) if e["time_discovered_completed_ns"] <= now), -1)
        calls, times = queued[-1]["collective_seq_id"], defaultdict(list)
        for entry in queued:
            if entry["time_created_ns"] > now - 400:
                times[entry["thread_id"]].append(entry["time_created_ns"] / 1000)
        kept = handles.update(sum(entry["kept"] == "python" for entry in queued), calls, now / 1000)
        counters = {0: (queued[-1]["status"], done if timing else -1, done)}
        estimate.observe(counters, calls, now / 1000, kept=kept, times=times)
        if with_entries and now % 10_000 == 0:
            ring = [entry | {"retired": entry["time_discovered_completed_ns"] <= now} for entry in queued[-2000:]]
            estimate.learn(*estimate.read(ring))
        requests, hits, _ = estimate.figures()
    return requests, requests - hits


@pytest.fixture(scope="module")
def count(torch, tmp_path_factory):
    stats = tmp_path_factory.mktemp("schedules") / "stats"

    def requests_and_misses(name, works, timing):
        made = [
            (work.created, "make", {"thread": f"{name}/{work.thread}", "name": f"{name}/{n}", "timing": timing})
            for n, work in enumerate(works)
        ]
        freed = [(work.retired, "free", {"name": f"{name}/{n}"}) for n, work in enumerate(works) if not work.kept]
        before, requests = counted(stats), len(works) * (1 + timing)
        play(*(step[1:] for step in sorted(made + freed, key=lambda step: step[:2])))
        wait_for(lambda: counted(stats).requests == before.requests + requests, "the count")
        return requests, requests - (counted(stats).hits - before.hits)

    with player(torch, stats) as play:
        yield requests_and_misses


# The table in docs/performance.md: requests and misses as counted, from the counters alone, and with entries.
@pytest.mark.parametrize(
    ("name", "works", "timing", "table"),
    [
        ("steady", steady(), False, [(3000, 11), (3000, 11), (3000, 11)]),
        ("steps", steps(), False, [(4231, 200), (4231, 198), (4231, 200)]),
        ("steps with timing", steps(), True, [(8462, 400), (8462, 396), (8462, 400)]),
        ("steps on two threads", steps(("forward", "backward")), False, [(4231, 398), (4231, 394), (4231, 398)]),
        ("one short spike", spike(), False, [(3300, 311), (3300, 311), (3300, 311)]),
        ("p2p in the same group", steady(p2p=lambda n: n % 3 == 1), False, [(3000, 11), (2000, 7), (3000, 11)]),
        ("Python keeps", leaking("python"), False, [(3000, 309), (3000, 272), (3000, 272)]),
        ("C++ keeps", leaking("c++"), False, [(3000, 309), (3000, 11), (3000, 11)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_estimates_error_is_as_documented(count, name, works, timing, table):
    found = [count(name, works, timing), estimated(works, timing, False), estimated(works, timing, True)]
    assert found == table
