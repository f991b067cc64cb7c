"""SIGKILL at a random moment, for writers and for exporters that are archiving."""

import os

from tests.support.records import run_script

ROUNDS = int(os.environ.get("KILL_ROUNDS", 2000))

# These fork from a small single-threaded process of their own, which pytest's is not.
PRELUDE = """
import os, pathlib, random, signal, time
from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.probe import record_plan, record_weight_sync
from fr_exporter.recorder.live.records import Writer, decode
from fr_exporter.stats.reader import read_stats

directory = os.environ["FR_EXPORTER_STATS_DIR"]
chance = random.Random(0)

def writers():
    files = [read_stats(str(path)) for path in pathlib.Path(directory).glob("*.frstats")]
    return [Writer(file, "job", file.locked) for file in files]

def start(work):
    ready, say_ready = os.pipe()
    if not (pid := os.fork()):
        try:
            work(lambda: os.write(say_ready, b"."))
        finally:
            os._exit(0)
    os.close(say_ready)
    assert os.read(ready, 1)
    os.close(ready)
    return pid

def kill(pid, within):
    time.sleep(chance.uniform(0, within))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
"""


def test_no_torn_value_is_exported_when_writers_are_killed_mid_update(tmp_path):
    code = """
def record_for_ever(say_ready):
    record_weight_sync(4.0, [2.0] * 64)
    say_ready()
    while True:
        record_weight_sync(4.0, [2.0] * 64)

def whole_syncs(syncs):
    count = sum(syncs.duration.counts)
    assert (syncs.duration.total, syncs.actor_duration.total) == (4 * count, 128 * count)
    assert {(actor.syncs, actor.seconds) for actor in syncs.actors.values()} == {(count, 2 * count)}
    assert {sum(histogram.counts) for histogram in syncs.stats.values()} == {count}
    return count

count = 0
for round in range(ROUNDS):
    pid = start(record_for_ever)
    (live,) = writers()
    kill(pid, within=0.0005)
    (dead,) = writers()
    before, after = (whole_syncs(decode("weight_sync", w.file.sections["weight_sync"].payload).weight_syncs)
                     for w in (live, dead))
    assert 0 < before <= after and live.alive and not dead.alive
    count += after
    os.unlink(dead.file.path)
print(count)
"""
    assert int(run_script(f"{PRELUDE}\nROUNDS = {ROUNDS}{code}", tmp_path).stdout) > ROUNDS


def test_nothing_is_lost_or_doubled_when_exporters_are_killed_while_archiving(tmp_path):
    code = """
def record(say_ready):
    record_weight_sync(1.0, [1.0])
    record_plan("planner", 1.0)
    say_ready()

def archive_one_by_one(say_ready):
    ledger, found = JobTotals(directory), writers()
    say_ready()
    for writer in found:
        ledger.retire([writer])

interrupted = 0
for round in range(1, ROUNDS + 1):
    for _ in range(3):
        os.waitpid(start(record), 0)
    within = 0.001 * (1 + len(writers()))
    kill(start(archive_one_by_one), within)
    interrupted += bool(writers())
    records = JobTotals(directory).update(writers(), time.time())["job"]
    assert sum(records.weight_syncs.duration.counts) == records.plans["planner", "none"].runs == 3 * round
print(interrupted)
"""
    assert int(run_script(f"{PRELUDE}\nROUNDS = {ROUNDS // 20}{code}", tmp_path).stdout) > 0
