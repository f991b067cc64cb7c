import math

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.probe.rank.budget import SAMPLES_SHARE, Budget
from fr_exporter.probe.rank.snapshot_writer import KEPT_WORLDS, Evidence
from fr_exporter.torch_settings import DEFAULT_ENTRIES


@pytest.mark.parametrize(("entries", "seconds"), [(2000, 0.015), (20_000, 0.3)])
def test_samples_fall_on_the_same_instants_everywhere_and_within_the_share(entries, seconds):
    budget = Budget(0)
    budget.spend(entries, seconds, on_a_stall=False)
    instant = budget.next_instant(entries, 1_700_000_000.3)
    period = budget.next_instant(entries, instant) - instant
    assert budget.next_instant(entries, instant - 1.7) == instant
    assert instant % period == 0
    assert SAMPLES_SHARE / 2 < seconds / period <= SAMPLES_SHARE


def test_a_huge_ring_is_never_sampled():
    assert Budget(0).stall_delay(200_000, False, 0) == math.inf


def test_a_job_whose_every_step_looks_like_a_stall_runs_out_of_credit():
    budget, spent, step_seconds = Budget(0), 0.0, 9
    for now in range(0, 100_000, step_seconds):
        if budget.stall_delay(20_000, False, now) < step_seconds:
            budget.spend(20_000, 0.2, on_a_stall=True)
            spent += 0.2
    assert 0 < spent / 100_000 < 1.1 * SAMPLES_SHARE


def test_the_default_ring_is_always_sampled_in_time_for_the_verdict():
    budget, with_frames, step_seconds = Budget(0), 0, 11
    for now in range(0, 10_000, step_seconds):
        assert budget.stall_delay(DEFAULT_ENTRIES, True, now) < Policy().stall_after
        frames = budget.affords_frames(8)
        budget.spend(DEFAULT_ENTRIES, 0.1 if frames else 0.015, on_a_stall=True)
        with_frames += frames
    assert 5 < with_frames < 15


def test_snapshots_of_a_job_that_keeps_restarting_take_bounded_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FR_EXPORTER_DUMP_DIR", str(tmp_path))
    monkeypatch.setenv("FR_EXPORTER_TRAINING_JOB", "../llama")
    for world in range(20):
        for rank in (0, 1):
            identity = {"rank": rank, "world": f"w{world}", "dump_path": ""}
            Evidence(identity).stalled({"progress": 1, "rank": identity}, {}, idle=6)
    kept = list((tmp_path / "fr-exporter/___llama").iterdir())
    assert len(list(tmp_path.rglob("rank_*"))) == 2 * KEPT_WORLDS
    assert tmp_path / "fr-exporter/___llama/w19" in kept
