"""The estimate. test_event_counter.py measures its error."""

import itertools
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fr_exporter.backends import NCCL, find
from fr_exporter.model.records import EventCache
from fr_exporter.probe.sources import event_cache
from fr_exporter.probe.sources.event_estimate import Estimate
from fr_exporter.probe.sources.event_pools import PoolEstimate
from tests.support.records import recorded, recording, writers

observe, refine = partial(event_cache.observe, NCCL), partial(event_cache.refine, NCCL)
observe_pools = partial(event_cache.observe, find("nccl2"), calls=0, torch_version="2.16.0")
refine_pools = partial(event_cache.refine, find("nccl2"))


@pytest.fixture
def stats(tmp_path, monkeypatch):
    """Observations are a minute apart."""
    monkeypatch.setattr(event_cache, "time", SimpleNamespace(monotonic=itertools.count(step=60).__next__))
    with recording(tmp_path):
        yield tmp_path


def estimate(stats):
    return recorded(stats).event_caches.get((None, None, "estimated"))


def entry(collective, created, completed=None, *, p2p=0, group=0):
    times = {"time_created_ns": created, "time_discovered_completed_ns": completed, "retired": completed is not None}
    return {"pg_id": group, "collective_seq_id": collective, "p2p_seq_id": p2p, **times}


def test_a_healthy_rank_has_a_hit_rate_from_its_counters_alone(stats):
    observe({0: (-1, -1, -1)}, 0, "2.13.0+cu130")
    assert estimate(stats) is None
    observe({0: (10, -1, -1), 1: (5, -1, 3)}, 15, "2.13.0+cu130")
    observe({0: (900, -1, 899), 1: (100, -1, 100)}, 1000, "2.13.0+cu130")
    assert estimate(stats) == EventCache(requests=1000, hits=988, pool=12)


def test_nothing_is_written_while_nothing_changes(stats):
    for _ in range(3):
        observe({0: (10, -1, 5)}, 10, "2.13.0")
        refine([entry(10, 1)])
    assert writers(stats)[0].file.sections["event_cache"].update == 1


@pytest.mark.parametrize(
    ("version", "setting", "on"),
    [
        ("2.4.1", "1", False),
        ("2.5.1", "", False),
        ("2.5.1", "True", True),
        ("2.10.0a0+git", "", True),
        ("2.6", "0", False),
    ],
)
def test_there_is_an_estimate_only_where_the_cache_is_on(stats, monkeypatch, version, setting, on):
    monkeypatch.setenv("TORCH_NCCL_CUDA_EVENT_CACHE", setting)
    observe({0: (10, -1, 5)}, 10, version)
    refine([entry(10, 1)])
    assert recorded(stats).event_cache_enabled == {(None, None): on}
    assert (estimate(stats) is not None) == on


def test_a_jump_between_the_p2p_and_collective_counts_is_no_depth(stats):
    observe({0: (5000, -1, 100)}, 100, "2.13.0")
    observe({0: (101, -1, 5000)}, 101, "2.13.0")
    observe({0: (5001, -1, 101)}, 101, "2.13.0")
    assert estimate(stats) == EventCache(requests=5001, hits=5000, pool=1)


def test_entries_show_a_peak_that_fell_between_observations(stats):
    observe({0: (4, -1, 4)}, 4, "2.13.0")
    observe({0: (100, -1, 100)}, 100, "2.13.0")
    refine([entry(number, number, 500) for number in range(91, 101)])
    observe({0: (200, -1, 200)}, 200, "2.13.0")
    assert estimate(stats) == EventCache(requests=200, hits=190, pool=10)


def test_members_of_a_batch_and_entries_that_never_retire_hold_no_events(stats):
    observe({0: (50, -1, 50)}, 50, "2.13.0")
    never_retired = [entry(number, number) for number in range(1, 10)]
    refine([*never_retired, entry(10, 10, 11), *(entry(10, 20 + member, p2p=1) for member in range(8))])
    assert estimate(stats).pool == 1


def test_the_works_of_one_round_of_the_watchdog_are_held_together_though_none_is_seen_unfinished():
    estimate = Estimate(timing=False)
    for tick in range(5):
        estimate.observe({0: (56 * tick, -1, 56 * tick)}, 56 * tick, now=0.4 * tick)
    assert estimate.figures() == (224, 210, 14)


def test_each_group_of_nccl2_has_a_pool_and_a_call_takes_two_events(stats):
    observe_pools({0: (-1, -1, -1)})
    assert estimate(stats) is None
    observe_pools({0: (9, -1, -1), 1: (4, -1, 2)})
    observe_pools({0: (899, -1, 898), 1: (99, -1, 99)})
    assert estimate(stats) == EventCache(requests=2000, hits=1976, pool=24)
    for _ in range(2):
        refine_pools([entry(number, number, 500, group=1) for number in range(96, 101)])
        assert estimate(stats) == EventCache(requests=2000, hits=1976, pool=30)
    observe_pools({0: (999, -1, 999)})
    assert estimate(stats) == EventCache(requests=2200, hits=2170, pool=20)


def test_a_call_on_nccl2_takes_the_events_of_the_work_that_it_has_just_found_finished(stats):
    observe_pools({0: (99, -1, 99)})
    refine_pools([entry(number, 1000 * number, 1000 * number + 1030) for number in range(1, 101)])
    assert estimate(stats).pool == 2


def test_a_pool_that_overflows_misses_again_at_every_step():
    estimate = PoolEstimate()
    for step in range(3):
        estimate.observe({0: (801 * step + 800, -1, 801 * step)})
        estimate.observe({0: (801 * step + 800, -1, 801 * step + 799)})
    requests, hits, pool = estimate.figures()
    assert (requests - hits, pool) == (2 * (800 + 299 + 299), 1002)


def test_nccl2_has_no_estimate_with_the_cache_off(stats, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_CUDA_EVENT_CACHE", "0")
    observe_pools({0: (9, -1, 5)})
    assert (estimate(stats), recorded(stats).event_cache_enabled) == (None, {(None, None): False})


status = st.tuples(*[st.integers(-1, 50)] * 3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.dictionaries(st.integers(0, 2), status), st.integers(0, 99), st.integers(0, 99))))
def test_requests_and_hits_never_fall_whatever_the_counters_do(observations):
    estimate, before = Estimate(timing=False), (0, 0)
    for counters, calls, peak in observations:
        estimate.observe(counters, calls, now=calls)
        estimate.learn({"main": peak}, {0: (calls % 2, peak)})
        requests, hits, pool = estimate.figures()
        assert (requests >= before[0], hits >= before[1], max(hits, pool) <= requests) == (True, True, True)
        before = (requests, hits)
