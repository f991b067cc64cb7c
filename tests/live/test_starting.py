"""A rank that has imported torch and has no world yet."""

import sys

import pytest

from tests.support.exporter import COMMAND, serve
from tests.support.live import STALL
from tests.support.rig import clean_environment, process, wait_for

pytestmark = pytest.mark.slow

WITH_A_WORKER = """
import subprocess, sys, time, torch
subprocess.run([sys.executable, "-c", "import time, torch; time.sleep(2)"])
time.sleep(600)
"""


@pytest.mark.wide
def test_it_reports_from_its_import_and_a_child_with_its_variables_does_not(tmp_path):
    folders = ["--stats-dir", tmp_path / "stats", "--dump-dir", tmp_path / "dumps"]
    command = [*COMMAND, "run", *folders, "--", sys.executable, "-c", WITH_A_WORKER]
    with serve(tmp_path, *STALL) as exporter, process(command, env=clean_environment(RANK=1, WORLD_SIZE=2)):

        def asleep():
            assert len(list((tmp_path / "stats").glob("*.frstats"))) <= 1
            return [j for j in exporter.report()["jobs"] if j["standstill"] and j["standstill"]["now_in"]["line"] == 4]

        (job,) = wait_for(asleep, lambda: f"a standstill in {exporter.report()}", 120)
        assert (job["world"][:6], job["standstill"]["ranks"], job["culprits"]) == ("start-", [1], [])
