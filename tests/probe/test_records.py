"""The `record_*` calls."""

import enum
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fr_exporter import probe
from fr_exporter.model.records import EventCache, Records
from tests.support.records import recorded, recording, run_script, writers


@pytest.fixture
def stats(tmp_path):
    with recording(tmp_path):
        yield tmp_path


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 600), st.integers(0, 2**32), st.lists(st.sampled_from([0.0, 0.5, 1.0, 1800.0, 1e6]), max_size=4))
def test_statistics_and_buckets_equal_numpys(tmp_path_factory, size, seed, edges):
    times = [*np.random.default_rng(seed).lognormal(0, 2, size), *edges]
    with recording(tmp_path_factory.mktemp("stats")) as stats:
        probe.record_weight_sync(2.4, times)
        syncs = recorded(stats).weight_syncs
    expected = {"mean": np.mean(times), "min": np.min(times), "max": np.max(times), "median": np.median(times)}
    assert syncs.last.stats == {stat: histogram.total for stat, histogram in syncs.stats.items()} == expected
    assert syncs.last.slowest_actor == str(np.argmax(times))
    at_most = [sum(time <= bound for time in times) for bound in (*syncs.actor_duration.bounds, math.inf)]
    assert list(np.cumsum(syncs.actor_duration.counts)) == at_most


def test_each_actor_has_its_own_history_as_actors_come_and_go(stats):
    probe.record_weight_sync(3, {"a": 1, "b": 2})
    probe.record_weight_sync(9, {"c": np.float32(8), "a": 4})
    actors = recorded(stats).weight_syncs.actors
    history = {name: (actor.syncs, actor.seconds, actor.last_seconds) for name, actor in actors.items()}
    assert history == {"a": (2, 5, 4), "b": (1, 2, 2), "c": (1, 8, 8)}


@pytest.mark.parametrize("no_actors", [None, [], {}, np.array([])])
def test_a_sync_with_only_a_total_has_no_statistics(stats, no_actors):
    probe.record_weight_sync(3, [1, 2])
    probe.record_weight_sync(5, no_actors)
    syncs = recorded(stats).weight_syncs
    assert (syncs.duration.total, syncs.last.stats, syncs.last.slowest_actor) == (8, {}, None)
    assert sum(syncs.stats["mean"].counts) == 1


def test_a_failed_sync_is_counted_but_not_timed(stats):
    probe.record_weight_sync(3, [1], failed=True)
    syncs = recorded(stats).weight_syncs
    assert (syncs.failures.count, syncs.last, sum(syncs.duration.counts)) == (1, None, 0)


def test_plans_are_kept_by_planner_technique_and_reason(stats):
    technique = enum.Enum("Technique", {"EMO": "emo"}).EMO
    probe.record_plan("A", seconds=1, technique="none", failure=None)
    probe.record_plan("A", seconds=2, failure="partition")
    probe.record_plan("A", seconds=4, technique=technique, failure=KeyError("a message that varies"))
    found = {key: (p.runs, p.duration.total, list(p.failures)) for key, p in recorded(stats).plans.items()}
    assert found == {("A", "none"): (2, 3, ["partition"]), ("A", "emo"): (1, 4, ["KeyError"])}


@pytest.mark.parametrize("letter", ['"', "\\", "\n", "\ud800", "é", "🙂"])
def test_full_tables_of_the_longest_names_still_fit_their_sections(stats, letter):
    names = [f"{letter * 200}{number}" for number in range(300)]
    probe.record_weight_sync(1, dict.fromkeys(names, 1.0))
    for number, name in enumerate(names):
        probe.record_plan(names[number % 20], 1 / 3, names[number % 20], failure=name)
    records = recorded(stats)
    assert (len(records.weight_syncs.actors), sum(records.weight_syncs.actor_duration.counts)) == (256, 300)
    assert sum(failed.count for plans in records.plans.values() for failed in plans.failures.values()) == 300
    assert not records.drops


@pytest.mark.parametrize(
    ("what", "call"),
    [
        ("weight_sync", lambda: probe.record_weight_sync(math.nan, [1])),
        ("weight_sync", lambda: probe.record_weight_sync(-1)),
        ("weight_sync", lambda: probe.record_weight_sync(1, [1, math.nan, 2])),
        ("weight_sync", lambda: probe.record_weight_sync(1, {"a": -0.1})),
        ("weight_sync", lambda: probe.record_weight_sync(1, [math.inf])),
        ("weight_sync", lambda: probe.record_weight_sync(1, [None])),
        ("weight_sync", lambda: probe.record_weight_sync(1, "12")),
        ("weight_sync", lambda: probe.record_weight_sync(1, 2)),
        ("event_cache", lambda: probe.record_event_cache(hits=1, misses=-1)),
        ("event_cache", lambda: probe.record_event_cache(hits=math.nan)),
        ("event_cache", lambda: probe.record_event_cache(hits=0.5)),
        ("plan", lambda: probe.record_plan("A", math.inf)),
        ("plan", lambda: probe.record_plan("A", None)),
    ],
)
def test_a_bad_value_gives_one_warning_and_counted_drops(stats, capfd, what, call):
    call()
    call()
    assert recorded(stats) == Records(drops={what: 2})
    assert capfd.readouterr().err.count("fr-exporter:") == 1


def test_an_unwritable_directory_gives_one_warning_and_loses_nothing_once_mended(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("fr_exporter.probe.channel._RETRY_SECONDS", 0)
    (tmp_path / "stats").touch()
    with recording(tmp_path / "stats") as stats:
        probe.record_event_cache(hits=1)
        probe.record_event_cache(hits=1)
        stats.unlink()
        probe.record_event_cache(misses=1)
    assert capfd.readouterr().err.count("fr-exporter:") == 1
    records = recorded(stats)
    assert (records.drops, records.event_caches) == ({"event_cache": 2}, {(None, None, "reported"): EventCache(3, 2)})


def test_threads_lose_nothing(stats):
    def record(number):
        probe.record_weight_sync(1, {number % 7: 1})
        probe.record_event_cache(hits=2, misses=1)
        probe.record_plan("A", 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(record, range(2000)))
    records = recorded(stats)
    assert sum(actor.syncs for actor in records.weight_syncs.actors.values()) == 2000
    assert records.plans["A", "none"].runs == 2000
    assert records.event_caches[None, None, "reported"] == EventCache(6000, 4000)


def test_a_forked_child_starts_afresh_even_inside_a_sync(tmp_path):
    code = """
        import os, sys
        from fr_exporter import probe

        def record():
            probe.record_weight_sync(1), probe.record_event_cache(1), probe.record_plan("A", 1)

        record()
        with probe.weight_sync():
            if not os.fork():
                record()
                sys.exit()
            os.wait()
    """
    run_script(code, tmp_path)
    records = recorded(tmp_path)
    assert (len(writers(tmp_path)), records.running_syncs, records.weight_syncs.failures.count) == (2, (), 0)
    assert (sum(records.weight_syncs.duration.counts), records.plans["A", "none"].runs) == (3, 2)
    assert records.event_caches[None, None, "reported"] == EventCache(2, 2)


def test_importing_the_probe_loads_nothing_else_and_every_public_name_resolves(tmp_path):
    code = """
        import sys
        before = set(sys.modules)
        from fr_exporter import probe
        assert {name.split(".")[0] for name in sys.modules.keys() - before} <= {"fr_exporter"}
        print(all(callable(getattr(probe, name)) for name in probe.__all__), {"numpy", "torch"} & sys.modules.keys())
    """
    assert run_script(code, tmp_path).stdout == "True set()\n"
    assert not writers(tmp_path)
