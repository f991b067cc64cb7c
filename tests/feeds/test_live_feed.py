"""Stats files written here, from a version-1 recording of a real gloo hang."""

import contextlib
import gzip
import json
import os
import random
import sys
import time
from subprocess import PIPE

import pytest

from fr_exporter.collectors.registry import SUCCESS, samples
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.stats.feed import LiveFeed
from fr_exporter.monitor.snapshots import judge_once
from fr_exporter.recorder.refusal import Limits
from fr_exporter.report.document import report
from fr_exporter.stats.reader import read_stats
from fr_exporter.stats.writer import StatsWriter
from tests.support.fuzz import mutate
from tests.support.rig import ROOT, missing, process, wait_for

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "400"))


@pytest.fixture
def recorded(tmp_path):
    (tmp_path / "stats").mkdir()
    for file in (ROOT / "tests/stats/fixtures/ranks-v1").iterdir():
        (tmp_path / "stats" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    return tmp_path / "stats"


def test_version_1_rank_sections_and_samples_are_read_whole(recorded):
    feed = LiveFeed(Settings(), Pool(Limits()), str(recorded))
    try:
        view = wait_for(lambda: (view := feed.poll()).files_read == 2 and view, "both samples")
    finally:
        feed.close()
    (job,) = view.observations
    waiting, stuck = job.world.ranks.values()
    assert (job.name, job.world.size, view.unreadable) == ("llama", 2, ())
    assert [rank.positions["gloo:0"][:2] for rank in (waiting, stuck)] == [(11, 10), (10, 10)]
    assert (str(waiting.pending["gloo:0"].call.signature), waiting.timeout) == ("all_reduce(8 Float)", 600)
    assert (stuck.stack[0].function, stuck.probe.host, stuck.probe.dump_path) == (
        "hold_until_released",
        "node-0",
        "/dumps/rank_1",
    )


def test_by_user_a_rank_that_another_user_writes_is_no_part_of_the_job(recorded):
    if os.geteuid():
        missing("giving a file to another user needs root")
    os.chown(recorded / "1.frstats", 54321, -1)
    with contextlib.closing(LiveFeed(Settings(by_user=True), Pool(Limits()), str(recorded))) as feed:
        jobs = {seen.name: list(seen.world.ranks) for seen in feed.poll().observations}
    assert jobs == {"root:llama": [0], "54321:llama": [1]}


def test_a_living_world_is_not_superseded_by_a_second_job_with_its_name_and_label(recorded):
    sections = {name: json.loads(s.payload) for name, s in read_stats(str(recorded / "0.frstats")).sections.items()}
    for file in recorded.iterdir():
        file.unlink()
    write = (
        "import json, sys; from fr_exporter.stats.writer import StatsWriter; writer = StatsWriter(sys.argv[1]); "
        "[writer.write(n, json.dumps(s).encode()) for n, s in json.loads(input()).items()]; print(flush=True); input()"
    )
    feed = LiveFeed(Settings(), Pool(Limits()), str(recorded))
    with contextlib.ExitStack() as stack:
        stack.callback(feed.close)
        ranks = []
        for started in (1.0, 2.0):
            ranks.append(stack.enter_context(process([sys.executable, "-c", write, recorded], stdin=PIPE, stdout=PIPE)))
            sections["rank"]["started"] = started
            ranks[-1].stdin.write(json.dumps(sections).encode() + b"\n")
            ranks[-1].stdin.flush()
            ranks[-1].stdout.readline()
        labels = {seen.started_at: seen.label for seen in feed.poll().observations}
        assert labels[2.0] == sections["rank"]["world"] != labels[1.0]
        ranks[0].kill()
        ranks[0].wait()
        assert [seen.started_at for seen in feed.poll().observations] == [2.0]


def test_rank_sections_with_fields_of_the_wrong_type_or_value(recorded):
    sections = {name: json.loads(s.payload) for name, s in read_stats(str(recorded / "0.frstats")).sections.items()}
    sections |= {"pause": {"reason": "checkpoint", "until": 1}, "end": {"epoch": 7, "at": 1, "error": "ValueError: x"}}
    for file in recorded.glob("*.trace"):
        file.unlink()
    (recorded / "0.frstats").unlink()
    other, refused = (recorded / "1.frstats").read_bytes(), 0
    for seed in range(2 * EXAMPLES):
        (recorded / "1.frstats").write_bytes(other)
        dice, writer = random.Random(seed), StatsWriter(str(recorded))
        damaged = dice.choice(["process", "rank", "rank", "pulse", "pulse", "stack", "pause", "end"])
        for name, section in json.loads(json.dumps(sections)).items():
            payload = json.dumps(mutate(section, dice) if name == damaged else section).encode()
            writer.write(name, payload)
        writer.close()
        feed = LiveFeed(Settings(), Pool(Limits()), str(recorded))
        try:
            snapshot = judge_once(feed.poll(), Settings(), 0)
            assert all(sample.value for sample in samples(snapshot)[SUCCESS])
            json.dumps(report(snapshot), allow_nan=False)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        finally:
            feed.close()
        assert any(1 in job.world.ranks for job in snapshot.jobs) or damaged == "rank"
        refused += bool(snapshot.unreadable)
        for file in recorded.iterdir():
            file.unlink()
    assert EXAMPLES / 4 < refused < 2 * EXAMPLES


@pytest.mark.parametrize(
    ("idle", "then", "stall_after", "sleeps"), [(0, 0, 10, 2), (0, 0.8, 10, 1), (0.8, 0, 10, 1), (0, 0, 2, 1)]
)
def test_a_reading_goes_unjudged_only_while_all_ranks_advance(recorded, monkeypatch, idle, then, stall_after, sleeps):
    sections = {name: json.loads(s.payload) for name, s in read_stats(str(recorded / "0.frstats")).sections.items()}
    monkeypatch.setattr("fr_exporter.stats.reader._lock_holder", lambda fd: (True, None))
    with contextlib.closing(StatsWriter(str(recorded / "live"))) as writer:

        def beat(idle):
            for name, value in (sections | {"pulse": sections["pulse"] | {"idle": idle, "at": time.time()}}).items():
                writer.write(name, json.dumps(value).encode())

        feed, slept = LiveFeed(Settings(stall_after=stall_after), Pool(Limits()), str(recorded / "live")), []
        beat(idle)
        feed.poll()
        monkeypatch.setattr(time, "sleep", lambda seconds: slept.append(seconds) or beat(then))
        feed.wait()
        feed.close()
    assert len(slept) == sleeps
