"""The job cannot tell that its steps are timed, and a hang in a traced step is judged like any other."""

import json
from pathlib import Path

import pytest

from tests.support import gloo
from tests.support.nogpu import LATEST, OLDER_BACKEND, machine
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow

JOB = Path(__file__).with_name("unharmed_job.py")


def seen_by(job):
    wait_for(lambda: "seen {" in job.output() or "Traceback" in job.output(), job.output, timeout=200)
    assert "Traceback" not in job.output(), job.output()
    assert "fr-exporter:" not in job.output()
    return json.loads(job.output().partition("seen ")[2].splitlines()[0])


def compare(start):
    seen = {}
    for switch in ("on", "off"):
        with start(switch, {"FR_EXPORTER_STEP_TIMING": switch}) as job:
            seen[switch] = seen_by(job)
    assert seen["on"].pop("traced") >= 10
    assert seen["off"].pop("traced") == 0
    assert seen["on"] == seen["off"]
    assert seen["on"]["graphs"]
    assert seen["on"]["kept"] == 0


@pytest.mark.wide
def test_a_job_computes_and_compiles_the_same_and_no_tensor_is_kept(tmp_path):
    compare(lambda name, variables: gloo.fork(tmp_path / name, [JOB], ranks=2, variables=variables))


@pytest.mark.parametrize("version", [LATEST, pytest.param(OLDER_BACKEND, marks=pytest.mark.wide)])
def test_on_a_device_too_and_a_capture_in_a_traced_step_is_left_alone(tmp_path, version):
    with machine(version) as torch:
        flags = {"ranks": 2, "script": JOB, "workload": "ddp", "backend": "nccl"}
        compare(lambda name, variables: torch.job(tmp_path / name, variables=variables, **flags))
