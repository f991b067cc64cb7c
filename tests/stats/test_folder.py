"""What we hold on the tmpfs, and what happens when it is full, deleted, or ours alone to clean."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from fr_exporter import probe
from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.probe.channel import channel
from fr_exporter.stats import leftovers
from fr_exporter.stats.layout import SAMPLE_SUFFIX
from fr_exporter.stats.reader import read_stats
from tests.support.namespaces import on_a_tmpfs
from tests.support.records import recorded, recording, run_script, writers
from tests.support.rig import clean_environment, process

PRELUDE = """
import os, pathlib, time
from fr_exporter import probe
from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.probe.channel import channel
from fr_exporter.recorder.live.records import Writer
from fr_exporter.stats.reader import read_stats

folder = pathlib.Path(os.environ["FR_EXPORTER_STATS_DIR"])

def one_process():
    if not os.fork():
        probe.record_weight_sync(1.0, [1.0])
        os._exit(0)
    os.wait()

def fill():
    with open(folder / "filler", "ab", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(4096))
        except OSError:
            pass

def ended():
    return [Writer(read_stats(str(path)), "job", False) for path in folder.glob("*.frstats")]

def syncs(ledger):
    return sum(ledger.update(ended(), time.time())["job"].weight_syncs.duration.counts)
"""


def on_a_small_tmpfs(folder, code):
    command = [*on_a_tmpfs(folder, "size=256k"), sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=clean_environment(FR_EXPORTER_STATS_DIR=folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def held(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def test_ended_processes_never_hold_more_than_the_bound_and_the_loss_is_told(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(leftovers, "MOST_BYTES", 400 << 10)
    monkeypatch.setattr(leftovers, "_AFTER_A_SWEEP", 300 << 10)
    for _ in range(150):
        with recording(tmp_path):
            probe.record_weight_sync(1.0, [1.0])
        assert held(tmp_path) <= (400 + 16) << 10
    assert len(writers(tmp_path)) > 20
    assert recorded(tmp_path).drops["ended_files"]
    assert "no exporter collected the totals" in capfd.readouterr().err


def test_a_sweep_takes_in_other_jobs_folders_and_samples_go_before_totals(tmp_path):
    for job in range(40):
        with recording(tmp_path / f"fr-exporter-job-{job}"):
            probe.record_plan("A", 1)
            channel.publish_sample(bytes(500_000))
        assert held(tmp_path) <= leftovers.MOST_BYTES + 600_000
    assert len(list(tmp_path.rglob("*.frstats"))) == 40
    assert os.path.exists(writers(tmp_path / "fr-exporter-job-39")[0].file.path + SAMPLE_SUFFIX)


def test_a_sweep_spares_the_living_and_what_is_not_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(leftovers, "MOST_BYTES", 0)
    monkeypatch.setattr(leftovers, "_AFTER_A_SWEEP", 0)
    code = "from fr_exporter.probe.channel import channel; channel.publish_sample(b'x'); print(flush=True); input()"
    for folder in ("fr-exporter-ended", "another-name"):
        run_script("from fr_exporter import probe; probe.record_plan('A', 1)", tmp_path / folder)
    environment = clean_environment(FR_EXPORTER_STATS_DIR=tmp_path / "fr-exporter-living")
    with process(
        [sys.executable, "-c", code], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as living:
        living.stdout.readline()
        assert leftovers.sweep(str(tmp_path / "fr-exporter-new")) == 1
        assert {path.name: len(os.listdir(path)) for path in tmp_path.iterdir()} == {
            "another-name": 1,
            "fr-exporter-living": 2,
        }


def test_a_tmpfs_full_of_ended_files_is_recovered_with_its_totals(tmp_path):
    code = """
for _ in range(20):
    one_process()
fill()
ledger = JobTotals(str(folder))
print(syncs(ledger))
ledger.retire(ended())
print(syncs(ledger), len(ended()), len(ledger.problems))
one_process()
print(syncs(ledger), syncs(JobTotals(str(folder))))
"""
    assert on_a_small_tmpfs(tmp_path, code) == ["20", "20", "0", "0", "21", "21"]


def test_totals_whose_room_was_taken_by_another_program_are_archived_later(tmp_path):
    code = """
for _ in range(3):
    one_process()
fill()
ledger = JobTotals(str(folder))
delete = ledger._delete
ledger._delete = lambda name: (delete(name), fill())
ledger.retire(ended())
print(syncs(ledger), len(ledger.problems))
(folder / "filler").unlink()
ledger._delete = delete
one_process()
ledger.retire(ended())
print(syncs(ledger), syncs(JobTotals(str(folder))))
"""
    assert on_a_small_tmpfs(tmp_path, code) == ["3", "1", "4", "4"]


def test_a_rank_can_tell_its_stack_on_a_full_tmpfs_and_takes_no_room_for_a_sample(tmp_path):
    code = """
channel.publish("rank", {})
with channel.guard("sample"):
    channel.publish_sample(bytes(100_000))
fill()
channel.publish("stack", bytes(8000))
sections = read_stats(channel.path).sections
print(len(sections["stack"].payload), sections["drops"].payload.decode(), len(list(folder.glob("*.trace*"))))
"""
    assert on_a_small_tmpfs(tmp_path, code) == ["8000", '{"sample":1}', "0"]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("moved"))])
def test_every_sync_counts_once_though_the_folder_is_deleted_during_the_run(tmp_path, capfd, remove):
    ledger, folder = JobTotals(str(tmp_path / "stats")), tmp_path / "stats"

    def exported():
        records = ledger.update(writers(folder), time.time())["job"]
        return sum(records.weight_syncs.duration.counts), records.plans["A", "none"].runs

    with recording(folder):
        probe.record_plan("A", 1)
        for done in range(1, 121):
            probe.record_weight_sync(1.0, [1.0])
            assert exported() == (done, 1)
            if done == 19:
                remove(folder)
                assert exported() == (done, 1)
    assert capfd.readouterr().err.count("was removed, and has been written again") == 1


def test_the_lock_and_the_mark_of_a_sigterm_outlast_the_folder(tmp_path):
    code = """
import os, shutil
from fr_exporter.probe.channel import channel
from fr_exporter.probe.rank import sigterm
channel.publish("pulse", 1)
sigterm.mark_on_arrival()
shutil.rmtree(os.path.dirname(channel.path))
channel.publish("pulse", 2)
print(channel.path, flush=True)
input()
"""
    environment = clean_environment(FR_EXPORTER_STATS_DIR=tmp_path / "stats")
    with process([sys.executable, "-c", code], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rank:
        path = rank.stdout.readline().decode().strip()
        assert read_stats(path).pid == rank.pid
        rank.terminate()
        assert rank.wait() == -signal.SIGTERM
    assert os.stat(path + ".term").st_size


@pytest.mark.parametrize(("closing", "first"), [("2>&-", ""), ("<&- >&- 2>&-", ""), ("", "os.close(2)")])
def test_with_stderr_closed_a_warning_reaches_no_file_and_ours_take_no_streams_place(tmp_path, closing, first):
    code = f"""
import os
from fr_exporter import probe
from fr_exporter.probe.rank import sigterm
{first}
probe.record_plan("A", 1)
sigterm.mark_on_arrival()
files = [open({str(tmp_path / "checkpoint")!r}, "ab") for _ in range(3)]
assert 2 in [file.fileno() for file in files]
probe.record_plan("A", -1)
"""
    command = ["sh", "-c", f'exec "$@" {closing}', "-", sys.executable, "-c", code]
    subprocess.run(command, env=clean_environment(FR_EXPORTER_STATS_DIR=tmp_path), check=True)
    assert ((tmp_path / "checkpoint").read_bytes(), recorded(tmp_path).drops) == (b"", {"plan": 1})
