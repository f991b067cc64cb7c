"""`run` reaches the ranks however they are started, and nothing else wakes the probe. torchrun is in test_image.py."""

import contextlib
import sys
from pathlib import Path

import pytest

from tests.support.exporter import COMMAND, serve
from tests.support.rig import ROOT, clean_environment, library, process, wait_for

pytestmark = pytest.mark.slow

# Slurm itself does not run here: each task is a process with the variables that srun gives it.
SLURM_TASKS = [{"SLURM_JOB_ID": 7, "SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in range(2)]


@pytest.mark.parametrize(
    ("launcher", "tasks"),
    [
        ("spawn", [{}]),
        pytest.param("srun", SLURM_TASKS, marks=pytest.mark.wide),
        pytest.param("ray", [{}], marks=pytest.mark.wide),
    ],
    ids=["spawn", "srun", "ray"],
)
def test_the_stuck_rank_is_named(launcher, tasks, tmp_path):
    library("torch")
    if launcher == "ray":
        library("ray")
    job = [sys.executable, Path(__file__).with_name("launched_job.py"), launcher, tmp_path / "store"]
    command = [*COMMAND, "run", f"--stats-dir={tmp_path}/stats", f"--dump-dir={tmp_path}/dumps", "--", *job]
    common = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "PYTHONPATH": ROOT / "examples"}
    with serve(tmp_path, "--stall-after=2") as exporter, contextlib.ExitStack() as running:
        for variables in tasks:
            running.enter_context(process(command, env=clean_environment(**common, **variables)))
        wait_for(lambda: exporter.scrape().culprits() == {1: "absent"}, exporter.report)
        assert len(exporter.report()["jobs"]) == 1
        assert len(list((tmp_path / "stats").glob("*.frstats"))) == 2
