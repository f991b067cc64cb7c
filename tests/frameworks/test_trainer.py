"""Hugging Face's Trainer: healthy, slow, paused and hung."""

import pytest

from tests.frameworks.watching import FOLDER, Watched, exporter_for, variables
from tests.support import gloo
from tests.support.rig import library


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.timeout(900)
def test_a_trainer_job(tmp_path):
    library("transformers")
    script = [FOLDER / "trainer_job.py"]
    with (
        exporter_for(tmp_path) as exporter,
        gloo.launch(tmp_path, [*gloo.torchrun(2), *script], variables=variables(tmp_path)) as job,
    ):
        watched = Watched(exporter, job)
        watched.runs_healthily()
        watched.is_slowed_by_rank_1("data_loader")
        watched.pauses("evaluate", 0, "evaluation", "on_step_end", "generate() of transformers")
        watched.pauses("save", 0, "checkpoint", "on_save")
        watched.pauses("pause", 1, "hang", "warm_the_cache")
        assert "in <module> (trainer_job.py:" in watched.hangs()["summary"]
