"""Lightning: healthy, slow, paused and hung."""

import sys

import pytest

from tests.frameworks.watching import FOLDER, Watched, exporter_for, variables
from tests.support import gloo
from tests.support.rig import library


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.timeout(900)
def test_a_lightning_job(tmp_path):
    library("lightning")
    with (
        exporter_for(tmp_path) as exporter,
        gloo.launch(tmp_path, [sys.executable, FOLDER / "lightning_job.py"], variables=variables(tmp_path)) as job,
    ):
        watched = Watched(exporter, job)
        watched.runs_healthily()
        watched.is_slowed_by_rank_1("data_loader")
        watched.pauses("evaluate", 0, "evaluation", "on_validation_epoch_end")
        watched.pauses("save", 0, "checkpoint", "__reduce__")
        watched.pauses("pause", 1, "hang", "warm_the_cache")
        watched.pauses("pause", 1, "known_pause", "warm_the_cache")
        watched.hangs()
