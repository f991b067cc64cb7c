"""What --end-hang ends, and what it leaves alone. The job is a real process, and its ranks are staged."""

import logging
import os
import time
from dataclasses import replace

import psutil
import pytest

from fr_exporter.cli.run.end_hang import follow_own_job
from fr_exporter.cli.run.supervisor import END_HANG_VARIABLE, JOB_VARIABLE
from fr_exporter.feeds.settings import Settings
from fr_exporter.model.incident import IncidentAction
from tests.incidents.scene import Run, Scene
from tests.support.rig import process

T = time.time() + 86_400  # later than any process of these tests begins
RUN, NOW = Run(T - 99), T + 250


def from_a_hub(observation):
    return replace(observation, source="sidecars")


@pytest.mark.parametrize(
    ("worlds", "ends"),
    [
        ([RUN.hung(T, NOW)], True),
        ([RUN.hung(T, NOW), Run(T - 99, "another", "x").running(NOW)], True),
        ([RUN.hung(T, NOW), Run(T - 99, label="x").running(NOW)], False),
        ([Run(psutil.Process().create_time() - 60).hung(T, NOW)], False),
    ],
    ids=[
        "its own hang",
        "beside another job that runs",
        "while another of its worlds runs",
        "the hang of an older job of the same name",
    ],
)
def test_it_ends_only_its_own_job_and_only_when_none_of_that_works(worlds, ends, monkeypatch, request):
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    with process(["sleep", "600"]) as job:
        monkeypatch.setenv(JOB_VARIABLE, f"{job.pid}:run-")
        monkeypatch.setenv(END_HANG_VARIABLE, "1")
        scene = Scene(T)
        follow_own_job(scene.manager, Settings(training_job="llama"))
        assert JOB_VARIABLE not in os.environ
        scene.show(NOW, *map(from_a_hub, worlds))
        assert scene.incident.paged
        assert (IncidentAction.END_HANG in scene.incident.done) == ends
        assert (job.wait(60) if ends else job.poll()) == (-9 if ends else None)
