"""DeepSpeed and torchtitan: healthy, slow, paused and hung. Only `make test-frameworks` installs and runs them."""

import time

import pytest

from tests.frameworks.watching import FOLDER, Watched, exporter_for, variables
from tests.support import gloo
from tests.support.nogpu import LATEST, on_rig
from tests.support.rig import ROOT, library, missing

pytestmark = [pytest.mark.slow, pytest.mark.wide, pytest.mark.timeout(900)]


def test_a_deepspeed_job(tmp_path):
    library("deepspeed")
    own = variables(tmp_path) | {"DS_ACCELERATOR": "cpu", "TRITON_CACHE_DIR": tmp_path}
    with (
        exporter_for(tmp_path) as exporter,
        gloo.launch(tmp_path, [*gloo.torchrun(2), FOLDER / "deepspeed_job.py"], variables=own) as job,
    ):
        watched = Watched(exporter, job)
        watched.runs_healthily()
        watched.is_slowed_by_rank_1("host_code")
        watched.pauses("save", 0, "checkpoint", "__reduce__")
        watched.hangs()


@pytest.mark.parametrize(
    "entry",
    [[FOLDER / "torchtitan_job.py"], ["-m", "torchtitan.train", "--module", "torchtitan_job", "--config", "tiny"]],
    ids=["script", "recipe"],
)
def test_a_torchtitan_job(tmp_path, entry):
    if not (python := ROOT / ".venv-torchtitan/bin/python").exists():
        missing("torchtitan is not installed")
    own = variables(tmp_path) | {"NOGPU_DIR": tmp_path / "wire", "PYTHONPATH": FOLDER}
    command = on_rig(LATEST, python, *gloo.torchrun(2)[1:], *entry)
    with exporter_for(tmp_path) as exporter, gloo.launch(tmp_path, command, variables=own) as job:
        watched = Watched(exporter, job)
        watched.runs_healthily()
        watched.is_slowed_by_rank_1("data_loader", "read_slowly")
        watched.pauses("pause", 1, "hang", "warm_the_cache")
        watched.pauses("pause", 1, "known_pause", "warm_the_cache")
        (culprit,) = watched.hangs()["culprits"]
        assert culprit["page_due_at"] - time.time() < 50  # half of the timeout that torchtitan sets once it trains
        assert "fr-exporter:" not in job.output()
