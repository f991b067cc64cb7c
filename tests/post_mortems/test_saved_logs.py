"""A log reads the same however it was saved or pasted, and the logs of different jobs stay apart."""

import csv
import io
import json
import os
import re
import subprocess
import tarfile
import textwrap

import pytest

from tests.support.exporter import COMMAND
from tests.support.logs import (
    C10D,
    GLOO_TIMEOUT,
    REAL,
    crash,
    desync_report,
    failed_check,
    fingerprint,
    log,
    notes,
    real,
    signal,
    timeout,
    torchrun,
    watchdog,
)
from tests.support.post_mortem import analyze, hang, named, only

KEY_ERROR = "KeyError: 'label'"
HANG = [timeout(1), timeout(2), timeout(3)]
ECC = "Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered"
REPORT = desync_report(0, "[2] finished collective #6, but didn't join collective #7", started=[0, 1, 3])
CHECKS = [
    failed_check(r, fingerprint(r, "512" if r == 2 else "8"), fingerprint(0, "8") if r == 2 else fingerprint(2, "512"))
    for r in range(4)
]
LOGS = {name: (real(name), expected) for name, expected in REAL.items()} | {
    name: ("\n".join(lines), expected)
    for name, (lines, expected) in {
        "gave up": ([crash(1, GLOO_TIMEOUT), timeout(0), timeout(3), signal(2)], ({2: "absent"}, [])),
        "later error": ([timeout(0), timeout(1), timeout(3), crash(2, KEY_ERROR)], ({}, [2])),
        "ecc": ([watchdog(2, ECC), torchrun(2, -6)], ({2: "dead"}, [])),
        "report": ([timeout(0), REPORT], ({2: "absent"}, [])),
        "check": (CHECKS, ({2: "mismatch"}, [])),
    }.items()
}


def hard_wrap(width):
    return lambda lines: [line[at : at + width] for line in lines for at in range(0, len(line) or 1, width)]


def as_csv(lines):
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(
        [["time", "message"], *(["0", own] for own in lines)]
    )
    return [text.getvalue()]


FORMS = {
    **{f"wrapped at {width}.log": hard_wrap(width) for width in (60, 80, 97, 132, 160, 204)},
    "wrapped and trimmed.log": lambda lines: [line.rstrip() for line in hard_wrap(100)(lines)],
    "wrapped and padded.log": lambda lines: [line.ljust(120) for line in hard_wrap(120)(lines)],
    "wrapped among other text.log": lambda lines: ["It hangs, see below. " * 20, *hard_wrap(110)(lines)],
    "wrapped with a prefix.log": lambda lines: hard_wrap(90)([f"3: {line}" for line in lines]),
    "wrapped at words.log": lambda lines: [
        p for line in lines for p in textwrap.wrap(line, 100, break_on_hyphens=False)
    ],
    "from a web page.log": lambda lines: [line.replace(" ", "\xa0") for line in lines],
    "newest first.log": lambda lines: lines[::-1],
    "newest first and wrapped.log": lambda lines: hard_wrap(140)(lines[::-1]),
    "docker.jsonl": lambda lines: [json.dumps({"log": f"{line}\n"}).replace("<", "\\u003c") for line in lines],
    "export-2026.json": lambda lines: [json.dumps([{"textPayload": line} for line in lines[::-1]], indent=2)],
    "one line.json": lambda lines: [json.dumps({"events": [{"message": own} for own in ["step"] * 40_000 + lines]})],
    "one record.json": lambda lines: [json.dumps({"message": "\n".join(lines)})],
    "export.csv": as_csv,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_in_any_form(tmp_path, form):
    found = {}
    for name, (text, _) in LOGS.items():
        log(tmp_path, *FORMS[form](text.splitlines()), name=form)
        found[name] = [named(job) for job in analyze(tmp_path)["jobs"]]
    assert found == {name: [expected] for name, (_, expected) in LOGS.items()}


def test_the_attempts_of_a_log_that_has_its_newest_line_first(tmp_path):
    forwards = analyze(log(tmp_path, real("2.14.1-restart")))["jobs"]
    backwards = analyze(log(tmp_path, *real("2.14.1-restart").splitlines()[::-1]))["jobs"]
    assert [(job["world"], named(job)) for job in backwards] == [(job["world"], named(job)) for job in forwards]


@pytest.mark.parametrize("width", range(90, 200, 9))
def test_lines_that_are_cut_short_still_show_who_waited(tmp_path, width):
    lines = [line[: width + len(line) % 3] for rank in (0, 1, 9, 10) for line in timeout(rank, size=1024).splitlines()]
    job = only(log(tmp_path, *lines))
    assert (job["culprits"], job["waiting"]) == ([], [0, 1, 9, 10])


def test_the_end_of_a_log_calls_no_rank_silent_and_no_victim_a_suspect(tmp_path):
    lines = real("2.14.1-stuck").splitlines()
    first = next(n for n, line in enumerate(lines) if "Some NCCL operations" in line)
    job = only(log(tmp_path, *lines[first:]))
    assert (named(job), "silent" in job["summary"]) == (({}, [2]), False)


@pytest.mark.parametrize("lines", [1, 3])
def test_a_traceback_that_has_lost_its_beginning(tmp_path, lines):
    assert named(only(log(tmp_path, *crash(2).splitlines()[-lines:], torchrun(2, 1)))) == ({2: "dead"}, [])


def deduplicated(text, count):
    return [f"(Worker pid=7) {line}\x1b[32m [repeated {count}x across cluster]\x1b[0m" for line in text.splitlines()]


def test_ranks_whose_lines_ray_hid_are_not_silent(tmp_path):
    job = only(log(tmp_path, timeout(0), *deduplicated(timeout(2), 14)))
    assert (job["size"], job["culprits"], "silent" in job["summary"]) == (15, [], False)
    assert all(words in notes(job) for words in ("13 more that timed out", "worker-*.err", "RAY_DEDUP_LOGS=0"))
    assert only(tmp_path, "--world-size", 15)["waiting"] == list(range(15))


def test_a_rank_that_is_behind_is_not_blamed_where_ray_hid_others_like_it(tmp_path):
    assert only(log(tmp_path, timeout(0), *deduplicated(signal(3), 3)))["culprits"] == []


def test_json_that_is_no_log_is_passed_over(tmp_path):
    log(hang(2).write(tmp_path), json.dumps({"text": crash(1)}).replace("[rank1]: ", ""), name="samples.jsonl")
    assert only(tmp_path)["notes"] == []


def test_an_export_in_an_archive(tmp_path):
    file = log(tmp_path, *FORMS["docker.jsonl"](real("2.14.1-raise").splitlines()), name="pod.jsonl")
    with tarfile.open(tmp_path / "logs.tar", "w") as archive:
        archive.add(file, "pod.jsonl")
    assert "pod.jsonl:13: rank 2 raised" in notes(only(tmp_path / "logs.tar"))


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("slurm-998.err", "slurm-1002.err"),
        ("slurm-7_1.out", "slurm-7_2.out"),
        ("llama.o4711", "llama.o4712"),
        ("llama-4711-node0.log", "llama-4712-node0.log"),
        ("4711/rank_0.log", "4712/rank_1.log"),
        ("2026-06-26.log", "2026-07-03.log"),
        ("run1/train.log", "run2/train.log"),
        ("bert.log", "llama.log"),
        ("train_old.log", "train.log"),
    ],
)
def test_the_crash_of_another_job_is_not_the_cause_and_comes_second(tmp_path, earlier, later):
    log(tmp_path, *HANG, name=later)
    log(tmp_path, crash(0, KEY_ERROR), name=earlier)
    hung, crashed = analyze(tmp_path)["jobs"]
    assert (named(hung), "KeyError" in json.dumps(hung)) == (({}, [0]), False)
    assert (named(crashed), f"{earlier}:6: " in notes(crashed)) == (({0: "dead"}, []), True)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("slurm-1002.out", "slurm-1002.err"),
        ("llama-4711-node0.log", "llama-4711-node1.log"),
        ("gpu-a.log", "gpu-b.log"),
        ("llama-master-0.log", "llama-worker-0.log"),
        ("attempt_0/0/stderr.log", "attempt_0/1/stderr.log"),
        ("logs/rank_0.log", "train.log"),
    ],
)
def test_the_files_of_one_job_are_read_together(tmp_path, one, other):
    log(tmp_path, crash(0, KEY_ERROR), name=one)
    log(tmp_path, *HANG, name=other)
    assert named(only(tmp_path)) == ({0: "dead"}, [])


@pytest.mark.parametrize("sign", ["file's time", "line's time", "job id"])
def test_files_that_are_named_alike_are_told_apart_by_times_and_job_ids(tmp_path, sign):
    before = {"file's time": "", "line's time": "2026-06-26 09:00:00 step 5", "job id": "SLURM_JOB_ID=4711"}[sign]
    old = log(tmp_path, before, crash(0, KEY_ERROR), name="rank_0.log")
    new = log(tmp_path, "SLURM_JOB_ID=4712", *HANG, name="rank_1.log")
    if not before:
        os.utime(old, (new.stat().st_mtime - 7 * 86400,) * 2)
    assert sorted(len(job["culprits"]) for job in analyze(tmp_path)["jobs"]) == [0, 1]
    assert named(only(tmp_path, "--folders", "join")) == ({0: "dead"}, [])


def test_last_weeks_crash_in_the_same_file_is_another_attempt(tmp_path):
    jobs = analyze(log(tmp_path, "2026-06-26 09:00:00 step 5", crash(0, KEY_ERROR), *HANG))["jobs"]
    assert {job["world"]: named(job) for job in jobs} == {"attempt-1": ({0: "dead"}, []), "attempt-2": ({}, [0])}


def test_the_newest_failure_comes_first_whatever_its_name_or_state(tmp_path):
    log(tmp_path, torchrun(1, -9, day="0626"), name="a.log")
    log(tmp_path, *HANG, name="b.log")
    log(tmp_path, torchrun(1, -9, day="0701"), name="c.log")
    log(tmp_path, "ERROR a line that says little", name="d.log")
    assert [job["name"] for job in analyze(tmp_path)["jobs"]] == ["b", "c", "a", "d"]
    shown = subprocess.run([*COMMAND, "analyze", tmp_path], capture_output=True, text=True).stdout
    assert re.findall(r"(?m)^(\w) default:", shown) == ["b", "c", "a", "d"]


def test_a_quote_has_the_line_number_that_grep_gives(tmp_path):
    lines = ["10%\r20%\r30%"] * 50_000 + [crash(1, GLOO_TIMEOUT, C10D), crash(None, KEY_ERROR)]
    assert re.findall(r"job\.log:(\d+)", notes(only(log(tmp_path, *lines)))) == ["50012", "50006"]
