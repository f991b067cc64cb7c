"""tests/support/tiers.py, on a suite of its own."""

import re
import subprocess
import sys

from tests.support.rig import ROOT, clean_environment

SUITE = """
import os, pytest
from tests.support.tiers import uses

@pytest.fixture(scope="module")
def server():
    uses("prometheus")
    yield
    uses("prometheus")

@pytest.mark.slow
def test_marked(server):
    assert "TORCH_LOGS" not in os.environ

def test_with_a_fixture_that_another_test_set_up(server):
    pass

def test_that_asks_for_torch():
    uses("torch")

def test_quick():
    uses("openssl")
    assert "slow" in os.environ["TORCH_LOGS"]
"""


def run(home, *flags):
    (home / "test_suite.py").write_text(SUITE)
    environment = clean_environment(PYTHONPATH=ROOT, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    environment.pop("TORCH_LOGS")
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.tiers", "-rfE", *flags]
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


def test_a_test_that_uses_a_real_part_fails_without_the_marker(tmp_path):
    said = run(tmp_path).stdout
    failed = re.findall(r"^(?:FAILED|ERROR) test_suite.py::(\w+)", said, re.M)
    assert failed == ["test_with_a_fixture_that_another_test_set_up", "test_that_asks_for_torch"], said
    assert "uses Prometheus, so it needs @pytest.mark.slow" in said


def test_a_run_that_leaves_out_a_real_part_fails_and_names_it(tmp_path):
    done = run(tmp_path, "-m", "slow", "--every-real-part")
    (complaint,) = re.findall("No test passed with (.*)", done.stdout)
    assert (done.returncode, "Slurm" in complaint, "Prometheus" in complaint) == (1, True, False)
