import errno
import fcntl
import gzip
import json
import os
import random
import struct
import time
from dataclasses import replace

import pytest

from fr_exporter import probe
from fr_exporter.feeds.stats import job_totals as ledger_module
from fr_exporter.feeds.stats.job_totals import ENDED_JOB_SECONDS, JobTotals
from fr_exporter.model.records import EventCache
from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources import event_cache
from fr_exporter.recorder.live.records import SECTIONS, Writer, in_weight_sync
from fr_exporter.stats.reader import Section, read_stats
from tests.support.records import recording, writers
from tests.support.rig import ROOT

FIXTURES = ROOT / "tests/stats/fixtures"


def one_sync():
    probe.record_weight_sync(1.0, [1.0])


def writer(directory, record=one_sync, *, job="job", alive=False, world=None, rank=None):
    with recording(directory):
        record()
        return Writer(read_stats(channel.path), job, alive, world, rank)


def with_section(writer, name, payload):
    return replace(writer, file=replace(writer.file, sections={**writer.file.sections, name: Section(99, payload)}))


def totals(ledger, listed):
    return ledger.update(listed, time.time())["job"]


def syncs(ledger, listed):
    return sum(totals(ledger, listed).weight_syncs.duration.counts)


@pytest.fixture
def ledger(tmp_path):
    return JobTotals(str(tmp_path))


def test_writers_add_up_by_job_and_the_latest_sync_is_the_last(tmp_path, ledger):
    first = writer(tmp_path)
    second = writer(tmp_path, lambda: probe.record_weight_sync(5.0, [2.0, 4.0]))
    jobs = ledger.update([second, first, writer(tmp_path, job="another")], time.time())
    added = jobs["job"].weight_syncs
    assert (added.duration.total, added.last.seconds, added.last.slowest_actor) == (6.0, 5.0, "1")
    assert (added.actors["0"].syncs, added.actors["0"].seconds, added.actors["0"].last_seconds) == (2, 3.0, 2.0)
    assert jobs["another"].weight_syncs.duration.total == 1.0


def test_totals_that_did_not_change_are_the_same_object(tmp_path, ledger):
    listed = [writer(tmp_path)]
    assert totals(ledger, listed) is totals(ledger, listed)


def test_retiring_deletes_the_file_and_changes_no_total(tmp_path, ledger):
    ended, live = writer(tmp_path), writer(tmp_path, alive=True)
    before = totals(ledger, [ended, live])
    ledger.retire([ended, live])
    assert [found.file.path for found in writers(tmp_path)] == [live.file.path]
    assert totals(ledger, [live]) == totals(ledger, [ended, live]) == totals(JobTotals(str(tmp_path)), [live]) == before


def test_a_file_that_outlives_its_archiving_is_counted_once_however_long(tmp_path, ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "REMEMBERED_FILES", 2)
    ended = writer(tmp_path)
    content = (tmp_path / ended.file.path).read_bytes()
    ledger.retire([ended])
    (tmp_path / ended.file.path).write_bytes(content)
    for _ in range(5):
        ledger.retire([writer(tmp_path)])
    restarted = JobTotals(str(tmp_path))
    assert syncs(restarted, [ended]) == 6
    restarted.retire([ended])
    assert (syncs(restarted, []), writers(tmp_path)) == (6, [])


def test_the_archive_stops_growing_as_ranks_restart(tmp_path, ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "REMEMBERED_FILES", 4)
    sizes = []
    for attempt in range(60):
        ledger.retire([writer(tmp_path, lambda: probe.record_event_cache(1), world=f"w{attempt}", rank=0)])
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert sizes[-1] == sizes[20]


def test_two_exporters_retiring_in_any_order_agree(tmp_path):
    chance, ledgers, listings, written = (
        random.Random(0),
        [JobTotals(str(tmp_path)), JobTotals(str(tmp_path))],
        [[], []],
        0,
    )
    for _ in range(150):
        index = chance.randrange(2)
        if chance.random() < 0.6:  # else it acts on a listing that the other has made stale
            writer(tmp_path)
            written += 1
            listings[index] = writers(tmp_path, alive=False)
            assert syncs(ledgers[index], listings[index]) == written
        ledgers[index].retire([found for found in listings[index] if chance.random() < 0.5])
    assert [syncs(each, writers(tmp_path, alive=False)) for each in ledgers] == [written, written]


def test_an_exporter_that_was_held_up_doubles_nothing(tmp_path, ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "REMEMBERED_FILES", 2)
    stale, other = [writer(tmp_path)], JobTotals(str(tmp_path))
    assert syncs(ledger, stale) == 1
    other.retire(stale)
    for _ in range(5):
        other.retire([writer(tmp_path)])
    assert syncs(ledger, stale) == syncs(ledger, []) == 6


def test_it_does_not_wait_for_another_exporters_lock(tmp_path, ledger):
    ended = writer(tmp_path)
    with (tmp_path / "archive-v1.json.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger.retire([ended])
        assert (syncs(ledger, [ended]), len(writers(tmp_path)), ledger.problems) == (1, 1, {})
    ledger.retire([ended])
    assert (syncs(ledger, []), writers(tmp_path)) == (1, [])


def test_in_a_read_only_directory_files_stay_and_count(tmp_path, ledger, monkeypatch):
    ended, real_open = writer(tmp_path), os.open

    def read_only(path, flags, *rest):  # chmod would not stop root
        if flags & os.O_CREAT:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", read_only)
    ledger.retire([ended])
    assert syncs(ledger, [ended]) == syncs(ledger, []) == len(writers(tmp_path)) == 1
    assert "Read-only file system" in ledger.problems[str(tmp_path / "archive-v1.json")]


def test_a_file_that_is_unlisted_or_removed_by_hand_still_counts(tmp_path, ledger):
    live = writer(tmp_path, alive=True)
    assert syncs(ledger, [live]) == syncs(ledger, []) == syncs(ledger, [live]) == 1
    os.unlink(live.file.path)
    assert syncs(ledger, []) == syncs(ledger, []) == 1


def test_a_spoiled_archive_is_reported_and_then_replaced(tmp_path, ledger):
    ledger.retire([writer(tmp_path)])
    (tmp_path / "archive-v1.json").write_text("{")
    assert (syncs(ledger, []), len(ledger.problems)) == (1, 1)
    ledger.retire([writer(tmp_path)])
    assert syncs(JobTotals(str(tmp_path)), []) == 2


def test_a_job_that_ended_long_ago_is_no_longer_exported(tmp_path, ledger):
    ledger.retire([writer(tmp_path)])
    assert ledger.update([], time.time() + ENDED_JOB_SECONDS + 1) == {}


def test_an_ended_writer_has_no_sync_in_progress_and_no_pool(tmp_path, ledger):
    def record():
        probe.weight_sync().__enter__()
        event_cache.set_counted(hits=8, misses=2, pool=2)

    live = writer(tmp_path, record, alive=True, world="w", rank=3)
    records = totals(ledger, [live])
    assert (len(records.running_syncs), records.event_cache_enabled) == (1, {("w", 3): True})
    assert records.event_caches == {("w", 3, "counted"): EventCache(10, 8, pool=2)}
    records = totals(ledger, [replace(live, alive=False)])
    assert (records.running_syncs, records.event_cache_enabled) == ((), {})
    assert records.event_caches == {("w", 3, "counted"): EventCache(10, 8)}


def test_a_ranks_counters_last_as_long_as_it_has_a_file(tmp_path, ledger):
    old, new = (writer(tmp_path, lambda: probe.record_event_cache(5), world="w", rank=0) for _ in range(2))
    totals(ledger, [old, new])
    ledger.retire([old])
    assert totals(ledger, [new]).event_caches == {("w", 0, "reported"): EventCache(10, 10)}
    ledger.retire([new])
    assert ledger.update([], time.time()) == {}


def test_labels_are_bounded_across_writers_and_no_run_is_lost(tmp_path, ledger):
    def record(index):
        for number in range(10):
            probe.record_plan(f"planner-{index}-{number}", 1.0, failure=f"reason-{index}-{number}")
        probe.record_weight_sync(1.0, {f"actor-{index}-{number}": 1.0 for number in range(100)})

    listed = [writer(tmp_path, lambda index=index: record(index)) for index in range(8)]
    records = totals(ledger, listed)
    assert (len(records.plans), sum(plans.runs for plans in records.plans.values())) == (33, 80)
    assert len({reason for plans in records.plans.values() for reason in plans.failures}) == 25
    assert len(records.weight_syncs.actors) == 256
    assert "actor-7-0" in records.weight_syncs.actors
    for ended in reversed(listed):
        ledger.retire([ended])
        assert totals(ledger, listed).plans == records.plans


def test_a_malformed_section_keeps_its_last_value_and_spares_the_rest(tmp_path, ledger):
    good = writer(tmp_path)
    assert syncs(ledger, [good]) == 1
    bad = with_section(with_section(good, "weight_sync", b"{}\n"), "drops", b'{"plan": 2}')
    assert (syncs(ledger, [bad]), totals(ledger, [bad]).drops) == (1, {"plan": 2})
    assert "weight_sync section is malformed" in ledger.problems[good.file.path]
    assert (syncs(ledger, [good]), ledger.problems) == (1, {})


ODD = [None, True, -1, 0.5, 1e300, 10**400, float("nan"), "", "\ud800\n" * 99, [], {}, [[]], {"": 1}]


def mutated(chance, value):
    if not isinstance(value, list | dict) or not value or chance.random() < 0.1:
        return chance.choice(ODD)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(chance, value[key])
    return value


def damaged(chance, payload):
    line, newline, numbers = payload.partition(b"\n")
    at, kind = chance.randrange(len(payload)), chance.random()
    if kind < 0.2:
        return payload[:at] + chance.choice([b"", b"[" * 5000, chance.randbytes(2) + payload[at + 2 :]])
    if numbers and kind < 0.7:
        at = chance.randrange(0, len(numbers), 8)
        odd = struct.pack("<d", chance.choice([-1, 0, 0.5, 1e308, float("inf"), float("nan")]))
        return line + newline + numbers[:at] + odd + numbers[at + 8 :]
    return json.dumps(mutated(chance, json.loads(line))).encode() + newline + numbers


def test_no_damaged_section_or_archive_raises_or_gives_a_value_unfit_for_export(tmp_path):
    (tmp_path / "1.frstats").write_bytes(gzip.decompress((FIXTURES / "records-v1.frstats.gz").read_bytes()))
    (good,), archive = writers(tmp_path), (FIXTURES / "archive-v1.json").read_bytes()
    chance, refused = random.Random(0), []
    for _ in range(int(os.environ.get("PROPERTY_EXAMPLES", 1500))):
        name = chance.choice(list(SECTIONS))
        bad = with_section(good, name, damaged(chance, good.file.sections[name].payload))
        (tmp_path / "archive-v1.json").write_bytes(damaged(chance, archive) if chance.random() < 0.3 else archive)
        ledger = JobTotals(str(tmp_path))
        records = ledger.update([bad], now=0)["job"]
        refused.append(bool(ledger.problems))
        assert in_weight_sync(bad.file) == bool(records.running_syncs) or name == "syncing"
        assert not any(odd in repr(records) for odd in ("=nan", " nan", "=inf", " inf", "=-", " -", "'\\ud800"))
    assert set(refused) == {True, False}
