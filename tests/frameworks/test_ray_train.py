"""Ray Train: healthy, slow, paused and hung."""

import sys

import pytest

from tests.frameworks.watching import FOLDER, Watched, exporter_for, variables
from tests.support import gloo
from tests.support.rig import library


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.timeout(900)
def test_a_ray_train_job(tmp_path):
    library("ray")
    library("tensorboardX")  # of ray[train]
    own = variables(tmp_path) | {"RAY_worker_niceness": 0}
    (tmp_path / "job").mkdir()
    (tmp_path / "job/load").touch()
    with (
        exporter_for(tmp_path) as exporter,
        gloo.launch(tmp_path, [sys.executable, FOLDER / "ray_job.py"], variables=own) as job,
    ):
        watched = Watched(exporter, job)
        watched.has_started()
        watched.pauses("load", 0, "hang", "load_weights")  # before any collective shows which thread trains
        watched.runs_healthily()
        watched.is_slowed_by_rank_1("host_code", "read_slowly")
        watched.pauses("evaluate", 0, "hang", "evaluate")  # rank 1 waits in `report`, and in no collective
        watched.pauses("save", 0, "checkpoint", "upload")
        watched.hangs()
