"""`make check-gpu`. Its whole run on the emulated device is `make check-gpu-emulated`."""

import importlib
import os
import shlex
import subprocess
import sys

import pytest

from tests.support.nogpu import LATEST, on_rig
from tests.support.rig import ROOT


def check_gpu(python, *flags):
    command = [sys.executable, ROOT / "scripts/check_gpu.py", "--python", shlex.join(map(str, python)), *flags]
    return subprocess.run(command, env=os.environ | {"NOGPU_DEVICES": "1"}, capture_output=True, text=True)


@pytest.mark.wide
@pytest.mark.slow
def test_the_report_says_what_ran_where():
    done = check_gpu(on_rig(LATEST, "python"), "--only", "recorder", "deadlock")
    assert done.returncode == 0, done.stdout + done.stderr
    for words in (f"torch        {LATEST}", "the device is emulated", "ok   recorder", "1 passed, 0 failed, 1 skipped"):
        assert words in done.stdout


@pytest.mark.wide
@pytest.mark.slow
def test_the_checks_of_speed_pass_on_the_emulated_device():
    done = check_gpu(on_rig(LATEST, "python"), "--only", "split", "overlap")
    print(done.stdout)
    assert "2 passed, 0 failed" in done.stdout, done.stdout + done.stderr


def test_a_traced_step_that_ends_the_overlap_fails(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    speed = importlib.import_module("gpu_check.speed")
    assert list(speed.judged_overlap({"step": 0.101}, {"step": 0.102, "traced": True}))
    with pytest.raises(speed.Failed, match="ends the overlap"):
        list(speed.judged_overlap({"step": 0.101}, {"step": 0.2, "traced": True}))


def test_a_python_without_torch_gets_one_line():
    done = check_gpu([sys.executable, "-S"])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No module named 'torch'" in done.stderr


@pytest.mark.parametrize(
    ("plain", "hooked", "emulated", "fails"),
    [
        ([0.1, 0.1], 0.1002, False, False),
        ([0.1, 0.1], 0.101, False, True),
        ([0.1, 0.102], 0.101, False, False),
        ([0.1, 0.1], 0.101, True, False),
    ],
)
def test_the_hook_fails_its_budget_only_beyond_the_noise_and_on_a_gpu(monkeypatch, plain, hooked, emulated, fails):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    overhead = importlib.import_module("gpu_check.overhead")
    ways = {"no probe": plain, "probe, no hook": [0.1], "probe and hook": [hooked]}
    times = {
        (way, count): [{"step": step, "issuing": 0.01, "hook": "on"} for step in steps]
        for way, steps in ways.items()
        for count in overhead.COLLECTIVES
    }
    if fails:
        with pytest.raises(overhead.Failed, match=r"over 0\.3% of a step"):
            list(overhead.judged(times, emulated))
    else:
        assert f"with hook {hooked / 0.1 - 1:+.2%} (marking)" in "".join(overhead.judged(times, emulated))
