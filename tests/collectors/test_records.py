"""Which series exist when: what was not measured is absent."""

import pytest

from fr_exporter import probe
from fr_exporter.collectors import event_cache, weight_sync
from fr_exporter.model.records import EventCache, Records, RunningSync
from fr_exporter.model.snapshot import Snapshot
from tests.support.records import recorded, recording


def series(collector, records):
    samples = list(collector.collect(Snapshot(taken_at=100.0, records={"job": records})))
    assert all(len(sample.labels) == len(sample.metric.labels) for sample in samples)
    prefix = f"fr_{collector.__name__.rpartition('.')[2]}_"
    found = {(sample.metric.name.removeprefix(prefix), *sample.labels[1:]): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found


@pytest.mark.parametrize("collector", [event_cache, weight_sync])
def test_a_job_that_recorded_nothing_has_no_series(collector):
    assert series(collector, Records()) == {}


def test_syncs_in_progress_name_their_actors_and_start_the_failures_at_zero():
    running = (RunningSync(40.0, ("a",), 1), RunningSync(90.0, ("a", "b"), 50))
    assert series(weight_sync, Records(running_syncs=running)) == {
        ("failures_total",): 0,
        ("in_progress",): 2,
        ("in_progress_since_timestamp_seconds",): 40.0,
        ("awaited_actors",): 51,
        ("awaited_actor_seconds", "a"): 60.0,
        ("awaited_actor_seconds", "b"): 10.0,
    }


@pytest.mark.parametrize(
    ("failed", "names"),
    [
        (True, {"last_failure_timestamp_seconds"}),
        (False, {"duration_seconds", "last_duration_seconds", "last_success_timestamp_seconds"}),
    ],
)
def test_a_sync_without_actors_has_no_actor_series(tmp_path, failed, names):
    with recording(tmp_path):
        probe.record_weight_sync(1.0, failed=failed)
    always = {"failures_total", "in_progress", "processes"}
    assert {key[0] for key in series(weight_sync, recorded(tmp_path))} == always | names


def test_only_a_living_process_counts_as_one_that_syncs(tmp_path):
    with recording(tmp_path):
        probe.record_weight_sync(1.0)
    assert [series(weight_sync, recorded(tmp_path, alive))["processes",] for alive in (True, False)] == [1, 0]


def test_a_nccl_rank_has_five_event_cache_series_and_its_job_two():
    records = Records(event_caches={("w", 0, "estimated"): EventCache(10, 8, 2)}, event_cache_enabled={("w", 0): True})
    assert series(event_cache, records) == {
        ("requests_total", "w", "0", "estimated"): 10,
        ("hits_total", "w", "0", "estimated"): 8,
        ("hit_ratio", "w", "0", "estimated"): 0.8,
        ("pool_events", "w", "0", "estimated"): 2,
        ("enabled", "w", "0"): 1,
        ("largest_pool_events", "estimated"): 2,
        ("disabled_ranks",): 0,
    }


def test_no_requests_give_no_ratio_and_no_rank_gives_empty_labels():
    found = series(event_cache, Records(event_caches={(None, None, "reported"): EventCache(0, 0)}))
    assert found == {("requests_total", "", "", "reported"): 0, ("hits_total", "", "", "reported"): 0}


def test_a_size_gives_the_bandwidth_of_that_sync_alone_and_a_bad_one_loses_nothing_else(tmp_path):
    with recording(tmp_path):
        probe.record_weight_sync(4.0, size_bytes=10**9)
        found = series(weight_sync, recorded(tmp_path))
        assert (found["last_size_bytes",], found["last_bandwidth_bytes_per_second",]) == (1e9, 2.5e8)
        probe.record_weight_sync(5.0, size_bytes="large")
        found = series(weight_sync, recorded(tmp_path))
        assert (found["last_duration_seconds",], found.get(("last_size_bytes",))) == (5.0, None)
        assert recorded(tmp_path).drops == {"weight_sync": 1}


def test_the_latest_failure_names_its_actors(tmp_path):
    with recording(tmp_path):
        probe.record_weight_sync(0, failed=True, failed_actors=["a"])
        probe.record_weight_sync(0, failed=True, failed_actors="engine-1")
        probe.record_weight_sync(1.0)
    found = series(weight_sync, recorded(tmp_path))
    named = {key[1]: at for key, at in found.items() if key[0] == "actor_last_failure_timestamp_seconds"}
    assert named == {"engine-1": found["last_failure_timestamp_seconds",]}
