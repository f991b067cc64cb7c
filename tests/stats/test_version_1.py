"""Every later release must read these files. Never regenerate them."""

import gzip
import shutil
from pathlib import Path

from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.model.records import EventCache
from tests.support.records import recorded

FIXTURES = Path(__file__).parent / "fixtures"


def check_totals(records):
    syncs = records.weight_syncs
    assert (syncs.duration.total, syncs.failures.count, syncs.last.slowest_actor) == (6.4, 1, "c")
    assert [le for le, n in zip(syncs.duration.bounds, syncs.duration.counts, strict=False) if n] == [3.0, 5.0]
    assert syncs.last.stats == {"mean": 2.25, "min": 1.0, "max": 3.75, "median": 2.0}
    assert (sum(syncs.actor_duration.counts), syncs.stats["median"].total) == (6, 4.0)
    assert (syncs.actors["c"].syncs, syncs.actors["c"].seconds, syncs.actors["c"].last_seconds) == (2, 5.75, 3.75)
    plans = records.plans["EmbeddingShardingPlanner", "none"]
    assert (plans.runs, plans.duration.total, plans.failures["insufficient_storage"].count) == (2, 1.5, 1)
    assert records.event_caches[None, None, "reported"] == EventCache(100, 98)
    assert records.drops == {"plan": 1}


def test_a_version_1_stats_file_is_read(tmp_path):
    (tmp_path / "1.frstats").write_bytes(gzip.decompress((FIXTURES / "records-v1.frstats.gz").read_bytes()))
    records = recorded(tmp_path)
    check_totals(records)
    assert records.event_caches[None, None, "counted"] == EventCache(50, 38, pool=12)
    assert records.event_caches[None, None, "estimated"] == EventCache(50, 40, pool=10)
    assert records.event_cache_enabled == {(None, None): True}
    assert [sync.awaited for sync in records.running_syncs] == [("c",)]


def test_a_version_1_archive_is_read(tmp_path):
    shutil.copy(FIXTURES / "archive-v1.json", tmp_path)
    check_totals(JobTotals(str(tmp_path)).update([], now=0)["job"])
