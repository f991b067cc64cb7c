"""Each kind of failure that a log can show: who died, who only waited, and whom PyTorch itself names."""

import re
import subprocess

import pytest

from tests.support.exporter import COMMAND
from tests.support.logs import (
    C10D,
    GLOO_TIMEOUT,
    crash,
    desync_report,
    failed_check,
    fingerprint,
    log,
    notes,
    signal,
    timeout,
    torchrun,
    watchdog,
)
from tests.support.post_mortem import analyze, hang, named, only
from tests.support.story import Story

ENDED = "Process group watchdog thread terminated with exception: "
STUCK = "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress."
GAVE_UP = [
    "RuntimeError: DeepEP error: CPU recv timeout",
    "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /ready",
    "torch.distributed.DistBackendError: [1] is setting up NCCL communicator and got error: Socket Timeout",
    GLOO_TIMEOUT,
    "TimeoutError",
    "mesh.errors.BarrierFailed: the barrier timed out",
]


@pytest.mark.parametrize("error", GAVE_UP)
def test_a_rank_that_gave_up_waiting_is_a_victim(tmp_path, error):
    job = only(log(tmp_path, crash(1, error), timeout(0), timeout(3), signal(2)))
    assert (named(job), job["waiting"]) == (({2: "absent"}, []), [0, 1, 3])
    assert f"Rank 1 gave up waiting: job.log:6: {error}" in notes(job)


@pytest.mark.parametrize("error", GAVE_UP)
def test_such_timeouts_show_a_hang_without_any_watchdog(tmp_path, error):
    job = only(log(tmp_path, *(crash(rank, error) for rank in range(3)), torchrun(0, 1)))
    assert (job["state"], named(job)) == ("stalled", ({}, [3]))


@pytest.mark.parametrize(
    ("error", "file"),
    [
        ("RuntimeError: DataLoader timed out after 30 seconds", "train.py"),
        ("requests.exceptions.ReadTimeout: Read timed out.", "train.py"),
        ("TimeoutError: timed out", "/usr/lib/python3.12/socket.py"),
        ("TypeError: load() got an unexpected keyword argument 'timeout'", "train.py"),
        ("RuntimeError: CUDA error: the launch timed out and was terminated", "train.py"),
        ("torch.AcceleratorError: CUDA error: an illegal memory access was encountered", C10D),
        ("RuntimeError: CUDA error: unspecified launch failure", "train.py"),
        ("StopIteration", "train.py"),
    ],
)
def test_a_rank_that_waited_for_no_other_rank_is_dead(tmp_path, error, file):
    assert named(only(log(tmp_path, crash(1, error, file), timeout(0), timeout(2)))) == ({1: "dead"}, [])


def test_the_cuda_error_that_ends_a_kernels_timeout_is_no_cause(tmp_path):
    trap = "CUDA error: unspecified launch failure"
    lines = ["DeepEP timeout check failed: rank = 1, thread = 0, value = 1024)", crash(1, f"RuntimeError: {trap}")]
    assert named(only(log(tmp_path, *lines, watchdog(3, ENDED + trap), timeout(0)))) == ({}, [2])


def test_the_rank_that_sent_a_dump_signal_waited(tmp_path):
    job = only(log(tmp_path, signal(1, 7), signal(2), signal(3, 7)))
    assert (named(job), job["waiting"]) == (({2: "absent"}, []), [0, 1, 3])
    job = only(log(tmp_path, signal(1), signal(2)))
    assert (job["state"], named(job)) == ("stalled", ({}, [1, 2]))


def test_timeouts_that_name_no_rank_are_counted_and_quoted(tmp_path):
    job = only(log(tmp_path, *[crash(None, GLOO_TIMEOUT, C10D)] * 5))
    assert (job["state"], job["size"], job["culprits"]) == ("stalled", 5, [])
    assert "5 processes" in notes(job)
    assert GLOO_TIMEOUT in notes(job)


@pytest.mark.parametrize(("count", "suspects"), [(3, []), (2, [1, 2, 3])])
def test_such_timeouts_clear_the_other_ranks_only_if_they_are_enough(tmp_path, count, suspects):
    job = only(log(tmp_path, *[crash(None, GLOO_TIMEOUT, C10D)] * count, timeout(0), torchrun(0, -6, at="12:10:05")))
    assert (job["size"], named(job), "silent" in job["summary"]) == (4, ({}, suspects), False)


@pytest.mark.parametrize("error", ["CUDA error: uncorrectable ECC error encountered", "HIP error: invalid device"])
@pytest.mark.parametrize("step", [1, -1])
def test_an_error_in_the_watchdog_is_a_death_wherever_its_line_stands(tmp_path, error, step):
    job = only(log(tmp_path, *[watchdog(5, ENDED + error), timeout(0), timeout(6)][::step]))
    assert named(job) == ({5: "dead"}, [])
    assert error in job["summary"]


def test_a_watchdog_that_lost_a_peer_or_failed_later_is_no_cause(tmp_path):
    lost = watchdog(1, ENDED + "NCCL error: remote process exited or there was a network error")
    later = watchdog(2, ENDED + "CUDA error: an illegal memory access was encountered", at="12:10:30")
    assert only(log(tmp_path, lost, later, timeout(0), timeout(3)))["culprits"] == []


def test_of_two_watchdog_errors_the_much_earlier_is_the_cause(tmp_path):
    errors = [
        watchdog(rank, ENDED + "CUDA error: misaligned address", f"12:00:{at}") for rank, at in [(1, 40), (2, 10)]
    ]
    assert named(only(log(tmp_path, *errors))) == ({2: "dead"}, [])


@pytest.mark.parametrize("backend", ["HCCL", "XCCL", "MCCL"])
def test_any_backends_timeout(tmp_path, backend):
    lines = [timeout(rank).replace("NCCL", backend).replace("NumelIn=8, NumelOut=8, ", "") for rank in (0, 1, 3)]
    job = only(log(tmp_path, *lines, signal(2).replace("NCCL", backend), crash(None, "EOFError")))
    assert (named(job), job["culprits"][0]["group"]) == (({2: "absent"}, []), f"{backend.lower()}:0")
    assert "likelier" not in notes(job)


@pytest.mark.parametrize(
    ("lines", "suspects"),
    [
        ([watchdog(5, STUCK)], [5]),
        ([watchdog(1, "Heartbeat monitor timed out! Process will be terminated"), torchrun(1, -6, at="12:09:00")], [1]),
        ([watchdog(2, STUCK, "12:08:00"), timeout(0), timeout(1), timeout(3)], [2]),
        ([timeout(0), timeout(2), watchdog(0, STUCK, "12:18:00")], [1]),  # it got stuck while it aborted
        ([watchdog(0, STUCK), watchdog(1, STUCK), watchdog(3, STUCK)], [0, 1, 2, 3]),
    ],
)
def test_a_stuck_watchdog_makes_a_suspect(tmp_path, lines, suspects):
    job = only(log(tmp_path, *lines))
    assert (job["state"], named(job)) == ("stalled", ({}, suspects))


@pytest.mark.parametrize(("status", "name"), [(-4, "SIGILL"), (-5, "SIGTRAP"), (-8, "SIGFPE"), (139, "SIGSEGV")])
def test_any_fatal_signal_is_a_death(tmp_path, status, name):
    for lines in torchrun(6, status), "\n".join(torchrun(6, status).splitlines()[-3:]):
        job = only(log(tmp_path, lines))
        assert (named(job), f"Rank 6 died of {name} (job.log:" in notes(job)) == (({6: "dead"}, []), True)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([], [], ({}, [])),  # the end of a log, whose timeouts may be cut off
        (["free(): invalid pointer"], [], ({2: "dead"}, [])),
        ([], [timeout(4), timeout(5)], ({2: "dead"}, [])),
        ([crash(0, "RuntimeError: Connection closed by peer", C10D)], [], ({}, [2])),
    ],
)
def test_an_abort_is_a_death_only_where_it_cannot_be_the_watchdogs(tmp_path, before, after, expected):
    assert named(only(log(tmp_path, *before, torchrun(2, -6), *after))) == expected


@pytest.mark.parametrize(
    "line",
    [
        "srun: error: gpu-7: task 2: Segmentation fault (core dumped)",
        "mpirun noticed that process rank 2 with PID 51 on node gpu-7 exited on signal 8 (Floating point exception).",
        "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGBUS",
        "[rank: 2] Child process with PID 51 terminated with code -11. Forcefully terminating all other processes",
    ],
)
def test_other_launchers_report_a_death(tmp_path, line):
    assert named(only(log(tmp_path, line, timeout(0), timeout(3)))) == ({2: "dead"}, [])
    assert only(log(tmp_path, timeout(0), timeout(3), line))["culprits"] == []


def test_a_task_that_runs_torchrun_is_no_rank(tmp_path):
    lines = ["srun: error: gpu-7: task 1: Killed", torchrun(0, 1)]
    assert only(log(tmp_path, *lines))["culprits"] == []


@pytest.mark.parametrize(
    "line",
    [
        "gpu-7:51:60 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got completion with status 12",
        "2026-07-03 12:00:00 ERROR the checkpoint is missing",
        "[rank1]:[E703 12:00:00.1 Backend.cpp:7] a failure that is new",
        "slurmstepd: error: Node failure on gpu-7",
        "OSError: [Errno 28] No space left on device",
        "run.sh: line 4: 51 Segmentation fault python train.py",
    ],
)
def test_an_error_that_matches_no_pattern_is_quoted(tmp_path, line):
    job = only(log(tmp_path, *["step 1 error: 0.25"] * 20_000, line, "step 2 error: 0.24"))
    assert job["state"] == "no_data"
    assert "job.log:20001: " in notes(job)
    assert line[-25:] in notes(job)


def test_a_log_with_no_error_has_no_failure(tmp_path):
    lines = ["timeout=600", "step 1 error: 0.25, errors 0", "[rank0]:[W703 12:00:00.1 PG.cpp:1] a warning", "done"]
    assert analyze(log(tmp_path, *lines))["jobs"] == []


@pytest.mark.parametrize(
    ("finding", "started", "expected"),
    [
        ("[5] finished collective #6, but didn't join collective #7", [0, 1, 2, 3, 4], ({5: "absent"}, [])),
        ("[1] finished collective #7, but didn't join collective #8", [0, 2], ({1: "absent"}, [])),
        ("[1, 2] finished collective #6, but didn't join collective #7", [0, 3], ({}, [1, 2])),
        ("ranks [2] are the lagging ranks that caused this timeout.", [0, 1, 3], ({2: "absent"}, [])),
        ("- [3] joined but didn't finish collective #5", [0, 1, 2], ({}, [3])),
        ("- [0, 1, 2] joined but didn't finish collective #7", [0, 1, 2], ({}, [])),
    ],
)
def test_the_desync_report_names_the_rank(tmp_path, finding, started, expected):
    report = desync_report(0, finding, started=started)
    assert named(only(log(tmp_path, timeout(0), report))) == named(only(log(tmp_path, report))) == expected


def test_a_report_of_a_smaller_group_is_only_quoted(tmp_path):
    report = desync_report(0, "[1] finished collective #6, but didn't join collective #7", started=[0])
    job = only(log(tmp_path, timeout(2, group=("5", "tp"), own=0), report))
    assert (job["culprits"], "in the numbers of a smaller group: job.log:5: [1] finished" in notes(job)) == ([], True)


@pytest.mark.parametrize(
    ("reporter", "who", "suspects"), [(0, "Rank 5", [5]), (0, "Ranks 2, 6", [2, 6]), (2, "Rank 1", [0, 1])]
)
def test_a_monitored_barrier_names_the_ranks(tmp_path, reporter, who, suspects):
    job = only(log(tmp_path, crash(reporter, f"RuntimeError: [Rank 0]: {who} failed to pass monitoredBarrier in 9 ms")))
    assert (job["state"], named(job)) == ("stalled", ({}, suspects))


@pytest.mark.parametrize(
    "odd", [{"shape": "512"}, {"shape": "32, 32"}, {"op": "BROADCAST"}, {"dtype": "Half"}, {"sequence": 6}]
)
@pytest.mark.parametrize("ranks", [range(4), range(4, 8)])
def test_the_fingerprint_check_names_the_rank(tmp_path, odd, ranks):
    usual, other = fingerprint(0), fingerprint(1, **odd)
    lines = [failed_check(r, *((other, usual) if r % 4 == 1 else (fingerprint(r % 4), other))) for r in ranks]
    assert named(only(log(tmp_path, *lines)))[0] == {ranks[1]: "mismatch"}


def test_a_wait_whose_length_the_log_does_not_state_is_shown_without_one(tmp_path):
    usual, other = fingerprint(0), fingerprint(1, "512")
    lines = [failed_check(r, *((other, usual) if r == 1 else (fingerprint(r), other))) for r in range(4)]
    (tmp_path / "train.log").write_text("\n".join(lines))
    told = subprocess.run([*COMMAND, "analyze", tmp_path], capture_output=True, text=True).stdout
    assert "waited in all_reduce" in told
    assert "10 s" not in told


def test_one_failed_check_cannot_tell_which_side_is_wrong(tmp_path):
    job = only(log(tmp_path, failed_check(0, fingerprint(0), fingerprint(1, "512"))))
    assert (job["state"], named(job)) == ("desync", ({}, [0, 1]))


def test_no_sentence_calls_the_culprit_a_victim(tmp_path):
    for odd in timeout(2, sequence=6), timeout(2, size=4):
        job = only(log(tmp_path, odd, timeout(0), timeout(1), timeout(3)))
        assert (list(named(job)[0]), "victim" in notes(job)) == ([2], False)


@pytest.mark.parametrize(
    "lines",
    [
        [timeout(0, sequence=60).replace("completed work: 59", "completed work: 41")],
        [
            timeout(0, sequence=60).splitlines()[0],
            desync_report(0, "[1] finished collective #40, but didn't join collective #41", started=[0]),
        ],
    ],
)
def test_nothing_is_shown_as_finished_that_the_log_says_is_not(tmp_path, lines):
    shown = subprocess.run([*COMMAND, "analyze", log(tmp_path, *lines)], capture_output=True, text=True).stdout
    assert re.search(r"#58 +#59 +#60", shown)
    assert re.search(r"rank 0 +unfinished +unfinished +all_reduce", shown)


@pytest.mark.parametrize("asked", [False, True])
def test_a_rank_that_gave_up_waiting_is_no_culprit_of_the_dumps_either(tmp_path, asked):
    story = Story(4).run()
    story.call(by=[0, 1], finished=False)
    file = log(story.write(tmp_path), crash(2, GAVE_UP[0]))
    assert named(only(tmp_path, *[file] * asked)) == ({3: "absent"}, [])


def test_the_timeouts_in_a_log_beside_dumps_are_quoted_with_them(tmp_path):
    log(hang(2).write(tmp_path), crash(0, GLOO_TIMEOUT, C10D))
    job = only(tmp_path)
    assert (named(job), GLOO_TIMEOUT in notes(job)) == (({2: "absent"}, []), True)
