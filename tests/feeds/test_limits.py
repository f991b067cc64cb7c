"""No file can crash, hang or exhaust the exporter, and a refusal names its limit."""

import json
import os
import pickle
import struct
import subprocess

import pytest

from fr_exporter.feeds.decoding import quota
from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.refusal import Limits
from tests.support.exporter import COMMAND, serve
from tests.support.rig import missing, program
from tests.support.story import Story

GOOD = pickle.dumps(Story(1).run().dumps()[0][0])


def analyze(folder, *flags, wrapper=()):
    done = subprocess.run([*wrapper, *COMMAND, "analyze", folder, "--json", *flags], capture_output=True, text=True)
    assert done.stderr == ""
    return json.loads(done.stdout)


def doubling(levels):
    """A few hundred bytes of tuple, whose hash takes 2 ** levels steps."""
    return b"\x80\x02})" + b"2\x86" * levels + b"Ns."


def nested_lists():
    entry = Story(1).run(1).dumps()[0][0]["entries"][0] | {"input_sizes": "HERE"}
    data = pickle.dumps({"pg_config": {}, "entries": [entry]}, 2)
    return data.replace(b"X\x04\x00\x00\x00HERE", b"]" * 50_000 + b"a" * 49_999)


HOSTILE = {
    "a memo of gigabytes": (b"\x80\x02]r" + struct.pack("<I", 1 << 30) + b".", "--decode-memory-mb"),
    "a hash that never ends": (doubling(200), "--decode-seconds"),
    "a tuple too deep to hash": (b"\x80\x02})" + b"\x85" * 3_000_000 + b"Ns.", "nested"),
    "deep JSON": (b"[" * 100_000, "nested"),
    "deep sizes": (nested_lists(), "nested"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_file_is_refused_and_its_neighbours_are_read(kind):
    data, words = HOSTILE[kind]
    decoder = Decoder(Pool(Limits(decode_memory_mb=512, decode_seconds=60 if "never" not in kind else 2)), 1)
    try:
        before, refusal, after = decoder.map([Task(GOOD, 0, 0), Task(data, 0, 0), Task(GOOD, 0, 0)])
    finally:
        decoder.close()
    assert isinstance(before, Dump)
    assert isinstance(after, Dump)
    assert words in refusal.detail


def test_a_file_that_vanishes_or_turns_into_a_fifo_after_the_scan(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    decoder = Decoder(Pool(Limits()), 1)
    try:
        outcomes = list(decoder.map([Task(str(tmp_path / name), 0, 0) for name in ("gone", "fifo")]))
    finally:
        decoder.close()
    assert [outcome.reason for outcome in outcomes] == ["io_error", "not_a_dump"]


@pytest.mark.parametrize("flag", ["--max-dump-mb", "--max-entries", "--max-groups", "--max-jobs"])
def test_past_a_limit_the_refusal_names_its_flag(tmp_path, flag):
    for job in "ab":
        Story(1, tp=[[0]]).run().write(tmp_path / job)
    if flag == "--max-dump-mb":
        os.truncate(tmp_path / "a/rank_0", 1 << 40)  # reading it would take all day
    report = analyze(tmp_path, flag, "1")
    assert report["unreadable"]
    assert all(file["reason"] == "limit" and flag in file["detail"] for file in report["unreadable"])


def test_unreadable_files_and_folders_are_named(tmp_path):
    Story(2).run().write(tmp_path / "job")
    (tmp_path / "job/rank_1").chmod(0)
    (tmp_path / "locked").mkdir(0)
    unprivileged = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if subprocess.run([*unprivileged, "true"]).returncode:
        missing("root cannot drop its capabilities here")
    report = analyze(tmp_path, wrapper=unprivileged)
    assert [file["detail"] for file in report["unreadable"]] == ["Permission denied"] * 2
    assert report["jobs"][0]["ranks_in_sight"] == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/sidecar",
            {"pod/cpu.max": "50000 100000", "pod/sidecar/cpu.max": "max 100000", "pod/sidecar/memory.max": 256 << 20},
        ),
        (
            "4:cpu,cpuacct:/gone\n3:memory:/gone",
            {
                "cpu/cpu.cfs_quota_us": 100000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 256 << 20,
            },
        ),
    ],
    ids=["cgroup2", "cgroup1"],
)
def test_workers_follow_the_containers_quota_not_the_hosts_cores(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    (tmp_path / "own").write_text(membership)
    assert (quota.cpus(tmp_path, tmp_path / "own"), quota.memory_mb(tmp_path, tmp_path / "own")) == (192, None)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (quota.cpus(tmp_path, tmp_path / "own"), quota.memory_mb(tmp_path, tmp_path / "own")) == (1, 256)


@pytest.mark.parametrize("option", ["-v", "-d"])
def test_a_refusal_for_memory_names_the_shells_limit_where_that_is_the_lower(tmp_path, option):
    (tmp_path / "rank_0").write_bytes(b"\x80\x02]r" + struct.pack("<I", 1 << 27) + b".")  # a memo of 2 GB
    limited = ("bash", "-c", f'ulimit {option} {1500 << 10}; exec "$@"', "-")
    (refusal,) = analyze(tmp_path, wrapper=limited)["unreadable"]
    assert f"the 1500 MB that `ulimit {option}` allows" in refusal["detail"]


def test_by_default_only_our_own_folder_is_searched_and_none_whose_name_begins_alike(tmp_path):
    for folder in ("fr-exporter/llama/w", "fr-exporter-checkout/demo"):
        Story(2).run().write(tmp_path / folder)
    with serve(tmp_path, FR_EXPORTER_DUMP_DIR="", TORCH_FR_DUMP_TEMP_FILE=tmp_path / "rank_") as exporter:
        assert [job["world"] for job in exporter.report()["jobs"]] == ["fr-exporter/llama/w"]
