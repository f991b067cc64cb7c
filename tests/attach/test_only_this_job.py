"""`run --serve` with no --dump-dir, in a home and a stats folder that earlier runs have used."""

import contextlib
import json
import subprocess
import sys
import time

from fr_exporter.cli.demo.command import unpack_recording
from tests.support.exporter import COMMAND, fetch, serve
from tests.support.rig import clean_environment, free_port, process, wait_for
from tests.support.story import Story, write_dumps

RANK = """
import os, sys, time
from fr_exporter.probe.channel import channel
identity = {"epoch": 1, "world": sys.argv[1], "rank": 0, "size": 1, "started": time.time(), "groups": []}
channel.publish("rank", identity | {"dump_path": os.environ["XDG_CACHE_HOME"] + "/torch/comm_lib_trace_rank_0"})
pulse = {"epoch": 1, "at": time.time(), "progress": 1, "idle": 0, "recorder": "on"}
channel.publish("pulse", pulse | {"status": {}, "calls": {}})
sys.stdin.read()
"""


def test_earlier_runs_and_other_nodes_are_left_out(tmp_path):
    def worlds():
        with contextlib.suppress(OSError):
            fetch(f"http://127.0.0.1:{port}/readyz")
            return [job["world"] for job in json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/jobs"))["jobs"]]
        return []

    home = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path / ".cache", "FR_EXPORTER_STATS_DIR": tmp_path / "stats"}
    environment, port, pytorchs = (
        clean_environment(**home, FR_EXPORTER_LINGER=0),
        free_port(),
        tmp_path / ".cache/torch",
    )
    (pytorchs / "fr-exporter/job/old").mkdir(parents=True)
    unpack_recording(pytorchs / "fr-exporter/job/old")
    write_dumps(pytorchs, Story(2).run().dumps(), "comm_lib_trace_rank_{}")
    subprocess.run([sys.executable, "-c", RANK, "earlier"], env=environment, input=b"", check=True)
    with serve(tmp_path, **home, FR_EXPORTER_DUMP_DIR="") as sees_all:
        wait_for(lambda: len(sees_all.report()["jobs"]) >= 3, sees_all.report)

    command = [*COMMAND, "run", "--serve", f"--web.listen-address=127.0.0.1:{port}", "--", sys.executable, "-c", RANK]
    with process([*command, "now"], env=environment, stdin=subprocess.PIPE):
        assert wait_for(worlds, "this job") == ["now"]
        for snapshot in (pytorchs / "fr-exporter/job/old").iterdir():
            snapshot.touch()  # as a job does that hangs on another node
        until = time.monotonic() + 1.5  # nothing says when the dumps' feed has looked again
        while time.monotonic() < until:
            assert worlds() == ["now"]
            time.sleep(0.1)
    wait_for(lambda: not worlds(), "the exporter to end")
