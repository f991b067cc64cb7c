"""`fr-exporter run`, as a launcher and a scheduler see it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from subprocess import PIPE

import psutil
import pytest

from fr_exporter.stats.layout import dump_directories
from tests.support.exporter import COMMAND, fetch, serve
from tests.support.interpreters import conda_python
from tests.support.records import run_script
from tests.support.rig import clean_environment, free_port, process, wait_for
from tests.support.story import Story


def run(*arguments, stdin=None, cwd=None, **variables):
    command = [*COMMAND, "run", *map(str, arguments)]
    environment = clean_environment(**variables)
    return subprocess.run(command, env=environment, input=stdin, cwd=cwd, capture_output=True, text=True)


def settings(*flags, **options):
    lines = run(*flags, "--", "env", **options).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines if line.startswith(("TORCH_FR_", "TORCH_NCCL_", "FR_EXPORTER_")))


def test_flags_reach_the_recorder_and_the_probe(tmp_path):
    flags = ["--dump-dir=out/dumps", "--stats-dir=stats", "--training-job=llama", "--count-events", "--sample=off"]
    assert settings(*flags, cwd=tmp_path) == {
        "TORCH_FR_BUFFER_SIZE": "2000",
        "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
        "TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/out/dumps/rank_",
        "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": f"{tmp_path}/out/dumps/rank_",
        "FR_EXPORTER_DUMP_DIR": f"{tmp_path}/out/dumps",
        "FR_EXPORTER_STATS_DIR": f"{tmp_path}/stats",
        "FR_EXPORTER_TRAINING_JOB": "llama",
        "FR_EXPORTER_COUNT_EVENTS": "1",
        "FR_EXPORTER_SAMPLE": "off",
    }
    assert (tmp_path / "out/dumps").is_dir()


def test_the_users_settings_are_neither_replaced_nor_outranked(tmp_path):
    theirs = {
        "TORCH_NCCL_TRACE_BUFFER_SIZE": "0",
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
        "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "/theirs/trace_",
    }
    seen = settings("--dump-dir", tmp_path, **theirs)
    assert {k: v for k, v in seen.items() if k.startswith("TORCH_")} == theirs | {"TORCH_FR_BUFFER_SIZE": "0"}


def test_ranks_are_not_pointed_at_one_file_under_a_dynamic_name(tmp_path):
    assert "TORCH_FR_DUMP_TEMP_FILE" not in settings("--dump-dir", tmp_path, TORCH_FR_DUMP_DYNAMIC_FILE_NAME=1)


@pytest.mark.parametrize(
    ("value", "folders"),
    [
        ("runs/lr=1,bs=2", ["runs/lr=1,bs=2"]),
        ("runs/lr=1,bs=2/dumps, runs/lr=2,bs=2", ["runs/lr=1,bs=2/dumps", "runs/lr=2,bs=2"]),
        ("a,b,", ["a", "b"]),
        ("/a,/b=2", ["/a", "/b=2"]),
        ("made,whole", ["made,whole"]),
        ("made=1,made=2", ["made=1", "made=2"]),
    ],
)
def test_a_comma_separates_dump_folders_unless_it_is_part_of_a_name(value, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for made in ("made,whole", "made=1", "made=2"):
        os.mkdir(made)
    assert dump_directories(value) == folders


@pytest.mark.parametrize(
    ("flags", "variables", "folder"),
    [
        ([], {"FR_EXPORTER_DUMP_DIR": "runs/lr=1,bs=2"}, "runs/lr=1,bs=2"),
        ([], {"FR_EXPORTER_DUMP_DIR": "a,b"}, "a"),
        (["--dump-dir=a,b"], {}, "a,b"),
    ],
)
def test_pytorch_and_the_probe_get_the_same_dump_folder(flags, variables, folder, tmp_path):
    seen = settings(*flags, cwd=tmp_path, **variables)
    assert seen["TORCH_FR_DUMP_TEMP_FILE"] == f"{tmp_path}/{folder}/rank_"
    assert dump_directories(seen["FR_EXPORTER_DUMP_DIR"])[0] == f"{tmp_path}/{folder}"


def test_the_exporter_watches_a_folder_with_a_comma_in_its_name(tmp_path):
    Story(2).run().write(tmp_path / "lr=1,bs=2")
    with serve(tmp_path, FR_EXPORTER_DUMP_DIR=tmp_path / "lr=1,bs=2") as exporter:
        wait_for(lambda: exporter.report()["jobs"], "its dumps")


def test_with_stderr_closed_our_errors_stay_out_of_the_jobs_output_and_it_stays_closed():
    command = [*COMMAND, "run", "--dump-dir=/dev/null/dumps", "--", "sh", "-c", "[ -e /proc/$$/fd/2 ] || echo closed"]
    assert (
        subprocess.check_output(["sh", "-c", 'exec "$@" 2>&-', "-", *command], env=clean_environment()) == b"closed\n"
    )


def test_a_dump_folder_that_cannot_be_made_does_not_stop_the_job():
    done = run("--dump-dir", "/dev/null/dumps", "--", "sh", "-c", "echo trained $TORCH_FR_DUMP_TEMP_FILE")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "trained\n", 1)


def test_another_interpreter_gets_the_probe_and_nothing_else_of_ours():
    code = (
        "import importlib.util as u, json, sys;"
        "print(json.dumps(['fr_exporter.probe.boot' in sys.modules, bool(u.find_spec('numpy')), sys.path]))"
    )
    attached, sees_numpy, path = json.loads(run("--", conda_python(), "-c", code, PYTHONPATH="/theirs").stdout)
    alone = subprocess.check_output([conda_python(), "-c", code], env=clean_environment(PYTHONPATH="/theirs"))
    assert (attached, sees_numpy) == (True, False)
    assert [entry for entry in path if not entry.endswith("probe/site")] == json.loads(alone)[2]


def test_without_serve_the_exporter_is_not_loaded():
    imports = run("--dump-dir=/dev/null/dumps", "--", "true", PYTHONPROFILEIMPORTTIME=1).stderr
    assert ("fr_exporter.cli.flags.parser" in imports, "numpy" in imports) == (True, False)


def test_streams_arguments_and_the_exit_status_pass_through():
    done = run("--", "sh", "-c", 'cat; echo "$@" >&2; exit 7', "sh", "--serve", "--", "-h", stdin="batch")
    assert (done.returncode, done.stdout, done.stderr) == (7, "batch", "--serve -- -h\n")


def test_the_job_ignores_no_signal_that_it_would_not_have():
    command = ["grep", "SigIgn", "/proc/self/status"]
    assert run("--", *command).stdout == subprocess.check_output(command, text=True)


def test_the_job_has_our_pid_so_every_signal_reaches_it():
    with process([*COMMAND, "run", "--", "sh", "-c", "echo $$; exec cat"], stdin=PIPE, stdout=PIPE) as job:
        assert int(job.stdout.readline()) == job.pid
        job.send_signal(signal.SIGUSR1)
        assert job.wait() == -signal.SIGUSR1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 2),
        (["--"], 2),
        (["--sample=often", "--", "true"], 2),
        (["--log.format", "json", "--", "true"], 2),
        (["--serve", "--log.fromat", "json", "--", "true"], 2),
        (["--serve", "--max-jobs", "many", "--", "true"], 2),
        (["--", "no-such-launcher"], 127),
        (["--", "/dev/null"], 126),
    ],
)
def test_bad_input_gets_one_line(arguments, status):
    done = run(*arguments)
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:13]) == (status, 1, "fr-exporter: ")


@contextlib.contextmanager
def served_job(home, port):
    """A job that runs until its input ends. Yields it and a function that lists its exporter's processes."""

    def leftovers():
        found = psutil.process_iter(["environ", "status"])
        marked = [p for p in found if (p.info["environ"] or {}).get("FR_EXPORTER_STATS_DIR") == str(home / "stats")]
        return [p for p in marked if p.pid != job.pid and p.info["status"] != psutil.STATUS_ZOMBIE]

    script = "from fr_exporter import probe; probe.record_plan('A', 1);"
    script += "import sys; print('started', flush=True); sys.stdin.read(); sys.exit(3)"
    flags = ["--serve", f"--web.listen-address=127.0.0.1:{port}", "--stall-after=3", f"--dump-dir={home}/dumps"]
    flags[1:1] = ["--log.format", "json", "--web.metrics-only"]
    environment = clean_environment(FR_EXPORTER_STATS_DIR=home / "stats", FR_EXPORTER_LINGER=0.5)
    command = [*COMMAND, "run", *flags, "--", sys.executable, "-c", script]
    with (home / "log").open("w") as log, process(command, env=environment, stdin=PIPE, stdout=PIPE, stderr=log) as job:
        try:
            assert job.stdout.readline() == b"started\n"
            yield job, leftovers
        finally:
            for ours in leftovers():
                with contextlib.suppress(psutil.NoSuchProcess):
                    ours.kill()


def serving(port):
    with contextlib.suppress(OSError):
        return b"fr_exporter_" in fetch(f"http://127.0.0.1:{port}/metrics")
    return False


@pytest.mark.parametrize(("ending", "status"), [("exits", 3), ("is killed", -signal.SIGKILL)])
def test_the_exporter_serves_while_the_job_runs_and_ends_with_it(ending, status, tmp_path):
    port = free_port()
    with served_job(tmp_path, port) as (job, leftovers):
        wait_for(lambda: serving(port), (tmp_path / "log").read_text)
        assert psutil.Process(job.pid).children() == []
        assert any("--stall-after=3.0" in ours.cmdline() for ours in leftovers())
        wait_for(lambda: '"msg": "listening"' in (tmp_path / "log").read_text(), "a line in the format asked for")
        job.stdin.close() if ending == "exits" else job.kill()
        wait_for(lambda: not leftovers(), "the exporter to end")
        assert job.wait() == status
    assert not (tmp_path / "stats").exists()


def test_the_files_of_another_run_are_left_alone(tmp_path):
    run_script("from fr_exporter import probe; probe.record_plan('B', 1)", tmp_path / "stats")
    (others,) = (tmp_path / "stats").iterdir()
    holder = socket.create_server(("127.0.0.1", 0))  # so that no exporter archives them
    with holder, served_job(tmp_path, holder.getsockname()[1]) as (job, leftovers):
        job.stdin.close()
        wait_for(lambda: not leftovers(), "the exporter to end")
    assert list((tmp_path / "stats").iterdir()) == [others]


def test_a_taken_port_does_not_harm_the_job_and_is_tried_again(tmp_path):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.listen()
        port = holder.getsockname()[1]
        with served_job(tmp_path, port) as (job, _):
            wait_for(lambda: "in use" in (tmp_path / "log").read_text(), (tmp_path / "log").read_text)
            holder.close()
            wait_for(lambda: serving(port), (tmp_path / "log").read_text)
            job.stdin.close()
            assert job.wait() == 3
