"""Stacks that only another process can read."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fr_exporter.feeds.stats import py_spy
from fr_exporter.feeds.stats.py_spy import PySpyReader, Subject, read_stack
from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.trace import Frame
from fr_exporter.report.frames import from_outside, library_call
from tests.support.exporter import serve
from tests.support.gloo import launch
from tests.support.live import STALL, ever_blamed, verdicts, wait_for_job
from tests.support.rig import free_port, process, program, wait_for


@pytest.mark.slow
def test_the_worker_that_a_rank_waits_on_and_then_the_line_that_holds_the_gil_reach_the_hub(tmp_path):
    def read_from_outside(of):
        def found():
            report = next(iter(hub.report()["jobs"]), {"culprits": []})
            culprits = [c for c in report["culprits"] if c["outside"] and c["outside"]["of"] == of]
            return culprits and culprits[0]["outside"]["frames"] and (report["summary"], culprits[0])

        return wait_for(found, lambda: f"{hub.report()}; the job said {job.output()}", 60)

    command = [sys.executable, Path(__file__).with_name("loading.py"), tmp_path / "job"]
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with (
        serve(tmp_path, *STALL) as exporter,
        serve(tmp_path / "hub", *STALL, "--sidecars", exporter.address) as hub,
        launch(tmp_path, command, variables=address) as job,
    ):
        wait_for(lambda: (exporter.scrape().value("fr_collective_completed_sequence", rank=1) or 0) > 5, job.output)
        (job.home / "worker").touch()
        summary, culprit = read_from_outside("loader_worker")
        assert (culprit["now_in"]["function"], culprit["library_call"]["what"]) == ("train", "a DataLoader")
        assert culprit["outside"]["command"] == f"py-spy dump --nonblocking --pid {job.pid('worker')}"
        assert (
            f"in a DataLoader; its worker (pid {job.pid('worker')}) is in read_from_a_dead_server (loading" in summary
        )
        wait_for(lambda: "in a DataLoader" in verdicts(exporter)[-1]["summary"], exporter.log, 60)

        (job.home / "worker").unlink()
        wait_for_job(hub, state="healthy")
        (job.home / "gil").touch()
        summary, culprit = read_from_outside("rank")
        assert (culprit["outside"]["pid"], culprit["now_in"]["function"]) == (job.pid(1), "hold_the_gil")
        assert "it is in hold_the_gil (loading.py:" in summary
        assert ever_blamed(hub) == {(1, "absent"), (1, "unresponsive")}


@pytest.fixture
def sleeper():
    code = "import time\ndef nap(): print(flush=True); time.sleep(300)\nnap()"
    with process([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child


def rank(pid):
    return Subject(pid, False, pid, "", episode=1)


def test_a_process_is_read_without_being_traced_and_a_stopped_one_stays_stopped(sleeper):
    target = psutil.Process(sleeper.pid)
    wait_for(lambda: target.status() == psutil.STATUS_SLEEPING, "it to sleep")
    switches = target.num_ctx_switches()
    assert read_stack(rank(sleeper.pid)).frames[0].function == "nap"
    assert target.num_ctx_switches() == switches  # a process that is stopped has to wake up for it
    target.suspend()
    wait_for(lambda: target.status() == psutil.STATUS_STOPPED, "it to stop")
    assert (read_stack(rank(sleeper.pid)).frames[0].function, target.status()) == ("nap", psutil.STATUS_STOPPED)


def test_without_py_spy_the_command_is_given(monkeypatch):
    monkeypatch.setattr(py_spy.shutil, "which", lambda *_, **__: None)
    assert from_outside(read_stack(rank(41))) == (
        "; to see where it is, run `py-spy dump --nonblocking --pid 41` beside it"
        " (py-spy is not installed beside the exporter)"
    )


def test_without_the_right_the_cause_is_named(sleeper):
    code = f"from fr_exporter.feeds.stats.py_spy import *; print(read_stack({rank(sleeper.pid)!r}).problem)"
    said = subprocess.check_output([program("unshare"), "--user", sys.executable, "-c", code], text=True)
    assert said == "the exporter is not permitted to read that process\n"


def test_only_a_ranks_own_descendants_are_read_as_its_workers(sleeper):
    assert read_stack(Subject(sleeper.pid, True, os.getpid(), "", 1)).frames
    for subject in (Subject(os.getpid(), True, sleeper.pid, "", 1), Subject(sleeper.pid, False, None, "", 1)):
        assert read_stack(subject).problem == "the exporter cannot see that process"


def test_a_stack_is_dropped_as_soon_as_the_rank_has_moved_on(sleeper):
    outside = PySpyReader()
    wait_for(lambda: outside.follow(rank(sleeper.pid), 0.0) or outside.stack.frames, "a stack")
    outside.follow(rank(sleeper.pid)._replace(episode=2), 1.0)
    assert outside.stack == OutsideStack(sleeper.pid, False)
    outside.follow(None, 2.0)
    assert outside.stack is None


@pytest.mark.parametrize(
    ("files", "what"),
    [
        (["/usr/lib/python3.12/queue.py", "/x/torch/utils/data/dataloader.py", "train.py"], "a DataLoader"),
        (["/x/torch/serialization.py", "/x/torch/distributed/checkpoint/x.py", "train.py"], "a distributed checkpoint"),
        (["/usr/lib/python3.12/socket.py", "/usr/lib/python3.12/http/client.py", "train.py"], "f() of http"),
        (["data.py", "/x/torch/utils/data/dataloader.py", "train.py"], None),
        ([], None),
    ],
)
def test_the_library_call_is_what_lies_below_the_users_line(files, what):
    call = library_call(tuple(Frame("f", file, 1) for file in files))
    assert (call and call.what) == what
