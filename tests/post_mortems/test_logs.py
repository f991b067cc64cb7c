"""Job logs: real ones, and the lines of releases that are not installed here."""

import gzip
import json
import random
import re

import pytest

from tests.support.logs import REAL, crash, log, real, signal, timeout
from tests.support.post_mortem import FIXTURES, analyze, hang, named, only, unpacked
from tests.support.story import Story

LAUNCHERS = {
    "srun": lambda line: f" 7: {line}",
    "mpirun": lambda line: f"[1,0]<stderr>:{line}",
    "ray": lambda line: f"\x1b[36m(RayTrainWorker pid=12, ip=10.0.0.1)\x1b[0m {line}",
    "kubectl": lambda line: f"[pod/llama-0/trainer] 2026-12-25T21:14:08.1Z {line}\r",
    "progress bar": lambda line: f" 50%|█████     | 5/10 [00:01<00:01]\r{line}",
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}),
}


@pytest.mark.parametrize("name", REAL)
def test_real_logs(name):
    assert named(only(FIXTURES / f"{name}.log")) == REAL[name]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_real_logs_under_any_launchers_prefix(tmp_path, launcher):
    found = {name: named(only(log(tmp_path, *map(LAUNCHERS[launcher], real(name).splitlines())))) for name in REAL}
    assert found == REAL


@pytest.mark.parametrize("name", REAL)
def test_a_file_for_each_rank_and_one_for_the_launcher(tmp_path, name):
    for line in real(name).splitlines(keepends=True):
        rank = re.search(r"\[rank(\d)\]", line)
        with (tmp_path / (f"rank_{rank[1]}.log" if rank else "launcher.log")).open("a") as file:
            file.write(line)
    assert named(only(tmp_path)) == REAL[name]


@pytest.mark.parametrize("encode", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())])
def test_a_log_that_is_compressed_or_saved_by_powershell(tmp_path, encode):
    (tmp_path / "saved").write_bytes(encode(real("2.14.1-stuck")))
    assert named(only(tmp_path / "saved")) == REAL["2.14.1-stuck"]


@pytest.mark.parametrize("filler", [261_900, 262_050, 327_500, 900_000])
def test_a_line_is_found_wherever_a_block_ends(tmp_path, filler):
    assert named(only(log(tmp_path, "x" * filler, crash(2), timeout(0), timeout(1)))) == ({2: "dead"}, [])


@pytest.mark.parametrize("version", ["2.1", "2.3", "2.4", "2.8"])
def test_each_releases_lines(tmp_path, version):
    usual = [timeout(rank, version) for rank in (0, 1, 3)]
    assert named(only(log(tmp_path, *usual))) == ({}, [2])
    assert named(only(log(tmp_path, timeout(2, version, op="BROADCAST"), *usual))) == ({2: "mismatch"}, [])


def test_the_first_to_time_out_is_called_a_victim():
    (note,) = only(FIXTURES / "2.14.1-stuck.log")["notes"]
    assert note.startswith("Rank 0 timed out first")
    assert "is a victim" in note


def test_a_silent_last_rank_needs_the_jobs_size(tmp_path):
    file = log(tmp_path, timeout(0), timeout(1))
    assert "--world-size" in only(file)["next_step"]
    assert named(only(file, "--world-size", 3)) == ({}, [2])


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([signal(2), signal(3, 7)], ({2: "absent"}, [])),
        ([signal(3)], ({3: "absent"}, [2])),
        ([signal(2), signal(3)], ({}, [2, 3])),  # one may wait for the other, in a group with a longer timeout
        ([signal(2, -1, -1), signal(3, 7)], ({}, [2])),
        ([signal(2, 6, 3452013982), signal(3, 7)], ({}, [2])),
    ],
)
def test_counters_that_are_behind(tmp_path, others, expected):
    assert named(only(log(tmp_path, timeout(0), timeout(1), *others))) == expected


@pytest.mark.parametrize(
    "lines",
    [
        [timeout(rank, op="ALLTOALL_BASE", size=8 + (rank == 1)) for rank in range(3)],
        [timeout(rank, op="SEND" if rank else "RECV") for rank in range(3)],
        [timeout(rank, size=8 + (rank == 5), group=("1", "tp"), own=rank % 2) for rank in range(6)],
    ],
)
def test_what_may_differ_between_ranks_blames_nobody(tmp_path, lines):
    job = only(log(tmp_path, *lines))
    assert (job["state"], job["culprits"]) == ("stalled", [])


def test_the_guilty_ranks_log_alone_shows_the_hang(tmp_path):
    job = only(log(tmp_path, signal(1)))
    assert (job["state"], named(job)) == ("stalled", ({}, [1]))


def test_an_exception_that_came_first_is_the_cause_and_a_lost_peer_is_not(tmp_path):
    lost = crash(1, "RuntimeError: Connection closed by peer", "torch/distributed/distributed_c10d.py")
    job = only(log(tmp_path, lost, crash(2), timeout(0), crash(0, "RuntimeError: CUDA error")))
    assert named(job) == ({2: "dead"}, [])
    assert job["notes"][0].endswith("rank 2 raised torch.OutOfMemoryError: CUDA out of memory., in step (train.py:9)")


def test_an_exception_that_may_have_been_caught_is_shown_and_blames_nobody(tmp_path):
    job = only(log(tmp_path, crash(1, "OSError: retrying").replace("[rank1]: ", ""), timeout(0), timeout(2)))
    assert named(job) == ({}, [1])
    assert "if it was not caught" in job["notes"][0]


def test_an_out_of_memory_kill_is_shown(tmp_path):
    kill = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
    assert only(log(tmp_path, kill, timeout(0), timeout(2)))["notes"][0].endswith(kill)


def test_a_real_restart_gives_two_worlds_and_a_stale_signal_blames_nobody():
    first, second = analyze(FIXTURES / "2.14.1-restart.log")["jobs"]
    assert (first["world"], named(first)) == ("attempt-1", ({2: "absent"}, []))
    assert (second["world"], named(second)) == ("attempt-2", ({}, [0, 2, 3]))


def test_a_requeued_jobs_log_has_a_world_for_each_attempt(tmp_path):
    names = ["2.14.1-stuck", "2.16.0-stuck", "2.14.1-size", "2.14.1-subgroup"]
    assert [named(job) for job in analyze(log(tmp_path, *map(real, names)))["jobs"]] == [REAL[name] for name in names]


@pytest.mark.parametrize("version", ["2.3", "2.8"])
def test_attempts_are_matched_across_the_hosts_logs(tmp_path, version):
    attempts = {"12:10:00": (0, 1, 3), "12:25:00": (0, 3, 2)}
    for host in range(2):
        lines = [
            timeout(r, version, at=at, sequence=7 - n)
            for n, at in enumerate(attempts)
            for r in attempts[at]
            if r // 2 == host
        ]
        log(tmp_path, *lines, name=f"host-{host}.out")
    assert [job["suspects"] for job in analyze(tmp_path)["jobs"]] == [[2], [1]]


def test_a_log_stands_in_for_a_missing_dump(tmp_path):
    (unpacked("2.14.1-stuck", tmp_path) / "rank_2").unlink()
    assert named(only(tmp_path)) == ({}, [2])
    job = only(tmp_path, FIXTURES / "2.14.1-stuck.log")
    assert (job["source"], named(job)) == ("dumps", ({2: "absent"}, []))


def test_the_log_of_another_hang_is_not_mixed_with_the_dumps(tmp_path):
    log(unpacked("2.14.1-stuck", tmp_path), timeout(0), timeout(1), signal(3))
    assert sorted(job["source"] for job in analyze(tmp_path)["jobs"]) == ["dumps", "logs"]


def test_lines_that_name_no_group_prove_no_gpu_to_be_behind(tmp_path):
    lines = [
        timeout(rank, sequence=40 if rank == 2 else 500).splitlines()[0] for rank in range(4)
    ]  # as grep leaves them
    job = only(log(tmp_path, *lines))
    assert (job["state"], job["culprits"]) == ("stalled", [])


@pytest.mark.parametrize("files", [1, 2])
def test_a_number_in_one_of_several_groups_is_not_taken_for_a_rank(tmp_path, files):
    for group in range(2):
        lines = [timeout(3 * group + own, "2.1", size=8 + (own + group == 0), own=own) for own in range(3)]
        with (tmp_path / f"host-{group % files}.log").open("a") as file:
            print(*lines, sep="\n", file=file)
    assert only(tmp_path)["culprits"] == []


LOADER = "RuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly"


@pytest.mark.parametrize("name", ["2.16.0-killed", "2.14.1-raise"])
def test_an_exception_while_the_launcher_stops_the_rest_is_not_the_cause(tmp_path, name):
    text = re.sub("(?m)^(?=.*failed .exitcode)", crash(0, LOADER) + "\n", real(name))
    assert named(only(log(tmp_path, text))) == ({2: "dead"}, [])


def test_nor_is_it_where_each_rank_has_its_own_log(tmp_path):
    log(tmp_path, real("2.16.0-killed"))
    log(tmp_path, crash(0, LOADER), name="rank_0.log")
    job = only(tmp_path)
    assert (named(job), "likelier" in " ".join(job["notes"])) == (({2: "dead"}, []), False)


@pytest.mark.parametrize(
    "lines",
    [
        ["slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-07-03T12:00:00 DUE TO TIME LIMIT ***", crash(1, LOADER)],
        [crash(1, "OSError: retrying").replace("]: ", "]:")],  # caught, under `torchrun --role rank --tee`
        [crash(1, "KeyError: 5").replace("]: ", "]:W703 12:00:00.1 7 torch/_dynamo/utils.py:1] "), "[rank1]: done"],
        [crash(1, "RuntimeError: Socket Timeout")],
        [crash(1, "torch.distributed.checkpoint.api.CheckpointException: CheckpointException ranks:dict_keys([2])")],
    ],
)
def test_a_traceback_that_does_not_show_the_rank_to_have_gone_first(tmp_path, lines):
    assert only(log(tmp_path, *lines, timeout(0), timeout(3)))["culprits"] == []


def test_the_global_rank_is_taken_behind_torchruns_own_mark(tmp_path):
    lines = [f"[rank0]:{line}" for text in (crash(2), timeout(0), timeout(1)) for line in text.splitlines()]
    assert named(only(log(tmp_path, *lines))) == ({2: "dead"}, [])


def test_the_summaries_of_two_hosts_that_run_into_each_other_blame_nobody_else(tmp_path):
    killed = real("2.16.0-killed").splitlines()
    other = re.sub(r"(rank +: )(\d)(?= \(local)", r"\g<1>1\2", real("2.14.1-raise")).splitlines()
    other = [line.replace("21:16:20", "21:16:29") for line in other if "[rank2]" not in line]
    job = only(log(tmp_path, *(line for pair in zip(killed, other, strict=True) for line in pair)))
    assert named(job)[0].keys() <= {2}
    assert "Local rank 2 of one host died of SIGKILL" in job["notes"][0]


def test_the_logs_of_two_jobs_of_the_same_moment_stay_two(tmp_path):
    log(tmp_path, *(timeout(rank) for rank in (0, 1, 3)), signal(2), name="slurm-1.out")
    log(tmp_path, *(timeout(rank, sequence=90) for rank in (0, 2, 3)), signal(1, 89, 89), name="slurm-2.out")
    found = {(job["name"], job["world"]): named(job)[0] for job in analyze(tmp_path)["jobs"]}
    assert found == {("slurm-1", "default"): {2: "absent"}, ("slurm-2", "default"): {1: "absent"}}


def test_a_copy_of_a_log_changes_nothing(tmp_path):
    files = [log(tmp_path, real("2.14.1-subgroup"), name=name) for name in ("a.log", "b.log")]
    assert named(only(*files)) == REAL["2.14.1-subgroup"]


@pytest.mark.parametrize("without", [(), (0,)])
def test_dumps_from_before_a_hang_do_not_make_its_log_healthy(tmp_path, without):
    log(Story(4).run().write(tmp_path, waited=1, without=without), signal(3, 3, 3))
    assert analyze(tmp_path)["status"] == 1


def test_the_exception_of_the_rank_that_left_no_dump_is_shown(tmp_path):
    log(hang(2).write(tmp_path, without=[2]), crash(2), name="rank_2.log")
    job = only(tmp_path)
    assert (named(job), "rank 2 raised torch.OutOfMemoryError" in job["notes"][-1]) == (({}, [2]), True)


@pytest.mark.parametrize("name", REAL)
def test_no_part_of_a_real_log_blames_another_rank_or_is_healthy(tmp_path, name):
    lines, chance = real(name).splitlines(), random.Random(name)
    for _ in range(5):
        first, last = sorted(chance.sample(range(len(lines)), 2))
        for part in lines[first:last], [line for line in lines if chance.random() < 0.6], chance.sample(lines, last):
            result = analyze(log(tmp_path, *part))
            assert result["status"]
            assert all(named(job)[0].keys() <= {*REAL[name][0], *REAL[name][1]} for job in result["jobs"])
