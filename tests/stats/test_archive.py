"""The archive holds all that the model has of an ended process."""

import dataclasses
import json
from pathlib import Path

from fr_exporter.model.histogram import Histogram
from fr_exporter.model.records import Actor, EventCache, Failures, LastSync, Plans, Records, WeightSyncs
from fr_exporter.recorder.live.archive import ArchivedJob, TotalsArchive, decode_archive, encode_archive
from fr_exporter.stats.records import BOUNDS, SYNC_BOUNDS

OF_LIVING_PROCESSES = {"running_syncs", "syncing_processes"}


def test_every_field_of_the_model_comes_back():
    coarse, fine = (Histogram(bounds, tuple(range(len(bounds) + 1)), 9.5) for bounds in (BOUNDS, SYNC_BOUNDS))
    last, failures = LastSync(5.0, 2.0, {"max": 1.5}, "a", 4096), Failures(2, 4.0)
    syncs = WeightSyncs(fine, coarse, {"max": fine}, {"a": Actor(3, 4.5, 1.5, 5.0)}, failures, last, ("b",))
    records = Records(
        weight_syncs=syncs,
        plans={("planner", "none"): Plans(coarse, {"partition": failures})},
        event_caches={("world", 3, "counted"): EventCache(10, 7, 2)},
        event_cache_enabled={(None, None): True},
        drops={"plan": 1},
    )
    left_at_default = {
        field.name
        for part in (records, syncs, last)
        for field in dataclasses.fields(part)
        if not getattr(part, field.name)
    }
    assert left_at_default == OF_LIVING_PROCESSES, "give a new field a value here, and a place in the archive"
    archive = TotalsArchive({"job \udce9": ArchivedJob(records, 6.0)}, ("1.frstats",), 1)
    assert decode_archive(encode_archive(archive)) == archive


def test_what_is_written_has_every_key_of_version_1_for_an_older_exporter_that_shares_the_folder():
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    stored = Path(__file__).with_name("fixtures").joinpath("archive-v1.json").read_bytes()
    assert holds(json.loads(encode_archive(decode_archive(stored))), json.loads(stored))
