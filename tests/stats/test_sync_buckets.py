"""The finer buckets of weight syncs, which older writers lack and older readers ignore."""

import itertools
import json
import struct

from fr_exporter import probe
from fr_exporter.recorder.live.archive import ArchivedJob, TotalsArchive, decode_archive, encode_archive
from fr_exporter.recorder.live.records import decode
from fr_exporter.stats.records import BOUNDS, SYNC_BOUNDS
from tests.support.records import recorded, recording, writers

SECONDS = [9.0, 11.0, 13.0, 61.0, 75.0, 100.0, 119.0, 200.0, 290.0, 5000.0]


def filled(histogram):
    return {le: n for le, n in zip((*histogram.bounds, None), histogram.counts, strict=True) if n}


def record_all(folder):
    with recording(folder):
        for seconds in SECONDS:
            probe.record_weight_sync(seconds, [seconds], size_bytes=8)
        probe.record_weight_sync(0, failed=True, failed_actors=["a"])
    return recorded(folder)


def test_syncs_of_10_to_300_seconds_are_resolved_to_a_quarter(tmp_path):
    assert max(high / low for low, high in itertools.pairwise(SYNC_BOUNDS) if 10 <= low < 300) <= 1.25
    syncs = record_all(tmp_path).weight_syncs
    expected = {10: 1, 12.5: 1, 15: 1, 75: 2, 105: 1, 120: 1, 210: 1, 300: 1, None: 1}
    assert [filled(own) for own in (syncs.duration, syncs.actor_duration, *syncs.stats.values())] == [expected] * 6


def test_without_its_optional_keys_the_section_is_version_1s_and_adds_to_a_new_one(tmp_path):
    new = record_all(tmp_path).weight_syncs
    line, _, doubles = writers(tmp_path)[0].file.sections["weight_sync"].payload.partition(b"\n")
    assert len(doubles) == struct.calcsize(f"{158 + 4}d")
    head = {key: json.loads(line)[key] for key in ("actors", "slowest")}
    old = decode("weight_sync", json.dumps(head).encode() + b"\n" + doubles).weight_syncs
    assert old.duration.bounds == BOUNDS
    assert filled(old.duration) == {10: 1, 15: 2, 120: 4, 300: 2, None: 1}
    both = {10: 2, 12.5: 1, 15: 3, 75: 2, 105: 1, 120: 5, 210: 1, 300: 3, None: 2}
    assert filled((old + new).duration) == filled((new + old).duration) == both


def test_the_archive_keeps_them_beside_version_1s_buckets(tmp_path):
    archive = TotalsArchive({"job": ArchivedJob(record_all(tmp_path), 1.0)})
    document = encode_archive(archive)
    assert decode_archive(document).jobs["job"].records.weight_syncs == archive.jobs["job"].records.weight_syncs
    assert len(json.loads(document)["jobs"][0][1]["records"]["weight_syncs"]["duration"]["buckets"]) == 24
