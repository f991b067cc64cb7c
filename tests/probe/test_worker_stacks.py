"""A rank asks its DataLoader worker where it is."""

import contextlib
import os
import subprocess
import sys

import pytest

from fr_exporter.probe.torch.worker_stacks import stack_of
from tests.support.exporter import serve
from tests.support.gloo import launch
from tests.support.live import STALL, wait_for_job
from tests.support.rig import ROOT, free_port, process, wait_for

WORKER = """
import ctypes, time
from fr_exporter.probe.torch import worker_stacks
worker_stacks._listen()
def read_shard():
    print(flush=True)
    {}
read_shard()
"""


@contextlib.contextmanager
def worker(line):
    with process([sys.executable, "-c", WORKER.format(line)], stdout=subprocess.PIPE, cwd=ROOT) as child:
        child.stdout.readline()
        yield child


def test_a_worker_tells_its_line_again_and_again():
    with worker("time.sleep(300)") as child:
        for _ in range(3):
            wait_for(lambda: [own["line"] for own in stack_of(child.pid)] == [7, 8], "its stack")


def test_one_that_holds_its_gil_or_does_not_listen_gives_no_frames():
    with worker("ctypes.PyDLL(None).sleep(300)") as child:
        wait_for(lambda: stack_of(child.pid) == [], "it not to answer")
    assert stack_of(os.getpid()) == []


@pytest.mark.slow
def test_the_verdict_has_the_workers_line_without_py_spy(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/py-spy").symlink_to("/bin/false")  # which is found before the real one
    command = [sys.executable, ROOT / "tests/live/loading.py", tmp_path / "job"]
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
        with serve(tmp_path, *STALL) as exporter, launch(tmp_path, command, variables=address) as job:
            wait_for(lambda: (exporter.scrape().value("fr_collective_completed_sequence", rank=1) or 0) > 5, job.output)
            (job.home / "worker").touch()
            report = wait_for_job(exporter, job, saying="is in read_from_a_dead_server (loading.py:")
            assert f"its worker (pid {job.pid('worker')})" in report["summary"]
    assert "fr-exporter:" not in job.output()
