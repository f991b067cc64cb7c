"""The real exporter on a dump directory that changes."""

import os
import pickle
import shutil
import signal
import socket
import time

import pytest

from tests.support.exporter import serve
from tests.support.live import only_job, verdicts, wait_for_job
from tests.support.rig import wait_for
from tests.support.story import Story, write_dumps

NO_RESCAN = ("--rescan", "3600")


def hang(culprit=2, size=4):
    story = Story(size).run()
    story.call(by=[rank for rank in range(size) if rank != culprit], finished=False)
    return story


def wait_for_culprits(exporter, *ranks):
    wait_for(lambda: exporter.scrape().culprits() == dict.fromkeys(ranks, "absent"), exporter.report)


def files_read(exporter):
    return exporter.scrape().value("fr_exporter_files_read_total")


def refused(exporter):
    return {file["path"]: file["reason"] for file in exporter.report()["unreadable"]}


def test_a_directory_that_appears_late_is_replaced_and_goes(tmp_path):
    dumps = tmp_path / "dumps"
    with serve(tmp_path, *NO_RESCAN) as exporter:
        assert exporter.report() == {"jobs": [], "unreadable": []}
        hang(2).write(dumps)
        wait_for_culprits(exporter, 2)
        dumps.rename(tmp_path / "old")
        hang(1).write(tmp_path / "new").rename(dumps)
        wait_for_culprits(exporter, 1)
        hang(3).write(dumps)  # seen only if the new directory is watched
        wait_for_culprits(exporter, 3)
        shutil.rmtree(dumps)
        wait_for_culprits(exporter)


def test_the_rescan_finds_writes_that_inotify_cannot_see(tmp_path):
    (tmp_path / "dumps").mkdir()
    for file in Story(4).run().write(tmp_path / "elsewhere").iterdir():
        (tmp_path / "dumps" / file.name).symlink_to(file)
    with serve(tmp_path, "--rescan", "0.2") as exporter:
        assert only_job(exporter)["state"] == "healthy"
        hang().write(tmp_path / "elsewhere")
        wait_for_culprits(exporter, 2)


def test_more_events_than_inotify_can_queue_lose_nothing(tmp_path):
    dumps = tmp_path / "dumps"
    dumps.mkdir()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        events = min(int(limit.read()), 100_000)
    with serve(tmp_path, "--rescan", "1") as exporter:
        os.kill(exporter.process.pid, signal.SIGSTOP)
        for number in range(events // 2 + 10):
            (dumps / f"{number}.log").touch()
            (dumps / f"{number}.log").unlink()
        hang().write(dumps / "late")
        os.kill(exporter.process.pid, signal.SIGCONT)
        wait_for_culprits(exporter, 2)


def test_only_changed_files_are_read_again_and_each_change_of_verdict_is_one_line(tmp_path):
    story = Story(4).run()
    story.write(tmp_path / "dumps")
    with serve(tmp_path, "--rescan", "0.1", "--training-job", "llama") as exporter:
        assert files_read(exporter) == 4
        story.call(by=[0], finished=False)
        write_dumps(tmp_path / "staged", {0: story.dumps()[0]})
        (tmp_path / "staged/rank_0").rename(tmp_path / "dumps/rank_0")
        wait_for_culprits(exporter, 1, 2, 3)
        wait_for(lambda: exporter.scrape().value("fr_collective_compared_total"), "later scans")
        assert files_read(exporter) == 5
    assert [(line["training_job"], line["state"]) for line in verdicts(exporter)] == [
        ("llama", "healthy"),
        ("llama", "desync"),
    ]


def test_a_half_written_file_is_retried_and_not_reported(tmp_path):
    story = hang()
    story.write(tmp_path / "dumps", without=[2])
    data = pickle.dumps(story.dumps()[2][0], 2)
    with serve(tmp_path) as exporter, (tmp_path / "dumps/rank_2").open("wb", buffering=0) as file:
        file.write(data[:100])
        os.utime(file.name, (time.time() + 600,) * 2)
        (tmp_path / "dumps/rank_0").touch()
        wait_for(lambda: files_read(exporter) == 4, "a scan after the first half")
        file.write(data[100:])
        wait_for_culprits(exporter, 2)
    assert [line for line in exporter.log() if line["msg"] == "dump refused"] == []


def test_bad_dumps_are_counted_and_logged_once_and_other_files_pass_quietly(tmp_path, monkeypatch):
    dumps = hang(size=9).write(tmp_path / "dumps")
    whole = (dumps / "rank_4").read_bytes()
    bad = {
        "rank_4": (whole[:-20], "truncated"),
        "rank_5": (pickle.dumps({"entries": [ValueError()]}), "unsafe"),
        "rank_6": (b"Segmentation fault\n", "not_a_dump"),
        "rank_7": (pickle.dumps({"pg_config": {}, "entries": 7}), "malformed"),
        "rank_8": (whole[:200] + b"\xff" * 50 + whole[250:], "corrupt"),
    }
    quiet = {
        "train.log": b"x",
        "worker_3": b"step 1\n",
        "config_1.json": b'{"lr": 1}',
        "rng_0.pkl": pickle.dumps(set),
        "core.12": b"\x7fELF",
    }
    for name, data in ({name: data for name, (data, _) in bad.items()} | quiet).items():
        (dumps / name).write_bytes(data)
        os.utime(dumps / name, (time.time() - 60,) * 2)
    os.mkfifo(dumps / "rank_10")
    monkeypatch.chdir(dumps)  # a socket's path has to be short
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("rank_11")
    (dumps / "rank_12").symlink_to("rank_12")
    (dumps / "rank_13").symlink_to("nowhere")
    (dumps / "rank_14").symlink_to("/dev/zero")
    (dumps / "loop").symlink_to(dumps)
    with serve(tmp_path, "--rescan", "0.1") as exporter:
        job = only_job(exporter)
        assert ([culprit["rank"] for culprit in job["culprits"]], job["suspects"]) == ([2], [4, 5, 6, 7, 8])
        assert refused(exporter) == {name: reason for name, (_, reason) in bad.items()}
        (dumps / "rank_4").write_bytes(whole)
        wait_for_job(exporter, suspects=[5, 6, 7, 8])
        counts = exporter.scrape().select("fr_exporter_files_refused_total")
    assert {sample.labels["reason"]: sample.value for sample in counts} == {reason: 1 for _, reason in bad.values()}
    logged = [(line["path"], line["reason"]) for line in exporter.log() if line["msg"] == "dump refused"]
    assert sorted(logged) == [(str(dumps / name), reason) for name, (_, reason) in bad.items()]


def test_jobs_attempts_prefixes_and_replicas_are_separate_worlds(tmp_path):
    dumps = tmp_path / "dumps"
    hang(1).write(dumps / "llama/attempt-0")
    Story(4).run().write(dumps / "llama/attempt-1")
    write_dumps(dumps / "shared", hang(2).dumps(), "a_trace_{}")
    write_dumps(dumps / "shared", Story(4).run().dumps(), "b_trace_{}.json")
    by_host = hang(3).dumps()
    for rank, dump in by_host.items():
        write_dumps(dumps / "hosts", {rank: dump}, f"trace_node0{rank // 2}_{{}}")
        write_dumps(dumps / "hosts", {rank: dump}, f"trace_node0{rank // 2}_{{}}.json")
    write_dumps(
        dumps / "ft_quorum_3", Story(4).run().dumps() | {4 + r: dump for r, dump in hang(0).dumps().items()}, "{}"
    )
    hang(2).write(dumps / os.fsdecode(b'caf\xe9 "x"\n'))
    with serve(tmp_path) as exporter:
        found = {(job["name"], job["world"]): [c["rank"] for c in job["culprits"]] for job in exporter.report()["jobs"]}
        odd = 'caf\\udce9 "x"\\n'
        assert exporter.scrape().value("fr_rank_culprit", training_job=odd, rank=2) == 1
    assert found == {
        ("llama", "llama/attempt-0"): [1],
        ("llama", "llama/attempt-1"): [],
        ("shared", "shared/a_trace_"): [2],
        ("shared", "shared/b_trace_"): [],
        ("hosts", "hosts"): [3],
        ("ft_quorum_3", "ft_quorum_3/replica0"): [],
        ("ft_quorum_3", "ft_quorum_3/replica1"): [0],
        (odd, odd): [2],
    }


@pytest.mark.parametrize("variable", ["TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "XDG_CACHE_HOME"])
def test_with_no_dump_dir_it_looks_where_pytorch_writes(tmp_path, variable):
    write_dumps(tmp_path / "torch", hang().dumps(), "comm_lib_trace_rank_{}")
    write_dumps(tmp_path / "torch/hub", hang(1).dumps())
    value = tmp_path if variable == "XDG_CACHE_HOME" else tmp_path / "torch/comm_lib_trace_rank_"
    with serve(tmp_path, FR_EXPORTER_DUMP_DIR="", HOME=tmp_path, **{variable: value}) as exporter:
        culprits = exporter.scrape().select("fr_rank_culprit", training_job="torch")
    assert [sample.labels["rank"] for sample in culprits] == ["2"]


def test_logs_and_archives_are_listed_with_the_command_that_reads_them(tmp_path):
    dumps = hang(2).write(tmp_path / "dumps")
    files = {"slurm-7.out": "x", "pod-1.json": '{"log": "x"}', "config.json": "{}", "node 1.tar.gz": "x"}
    with serve(tmp_path) as exporter:
        wait_for_culprits(exporter, 2)
        for name, text in files.items():
            (dumps / name).write_text(text)
        wait_for(lambda: len(exporter.report().get("skipped", ())) == 3, exporter.report)
        assert {file["path"]: file["command"] for file in exporter.report()["skipped"]} == {
            "node 1.tar.gz": f"fr-exporter analyze '{dumps}/node 1.tar.gz'",
            "pod-1.json": f"fr-exporter analyze {dumps}",
            "slurm-7.out": f"fr-exporter analyze {dumps}",
        }
        assert f"<code>fr-exporter analyze {dumps}</code>" in exporter.get("/").decode()
