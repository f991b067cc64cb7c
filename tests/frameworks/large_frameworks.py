"""DeepSpeed: healthy, slow, paused and hung. Only `make test-frameworks` installs and runs it."""

import pytest

from tests.frameworks.watching import FOLDER, Watched, exporter_for, variables
from tests.support import gloo
from tests.support.rig import library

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
