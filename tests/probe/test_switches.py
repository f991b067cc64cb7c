"""The recorder's variables that a process ends up with, by the release of torch that it imports."""

import json
import subprocess
import sys

import pytest

from tests.support.exporter import COMMAND
from tests.support.rig import clean_environment

SHOW = "import json, os, torch; print(json.dumps({k: v for k, v in os.environ.items() if k.startswith('TORCH_')}))"
NEW, OLD = {"FR_BUFFER_SIZE", "FR_DUMP_TEMP_FILE"}, {"NCCL_TRACE_BUFFER_SIZE", "NCCL_DUMP_ON_TIMEOUT"}


def variables(home, version, command, **own):
    (home / "torch.py").write_text(f"__version__ = {version!r}")
    environment = clean_environment(FR_EXPORTER_DUMP_DIR=home, FR_EXPORTER_STATS_DIR=home, **own)
    environment.pop("TORCH_LOGS", None)  # which quick tests are given
    seen = json.loads(subprocess.check_output(command, cwd=home, env=environment))
    return {name.removeprefix("TORCH_"): value for name, value in seen.items()}


@pytest.mark.parametrize(
    ("version", "needed"),
    [("2.16.0+cu132", NEW), ("2.14.1", NEW | {"NCCL_DUMP_ON_TIMEOUT"}), ("2.10.0", NEW | OLD)],
)
@pytest.mark.parametrize(
    "command",
    [
        [*COMMAND, "run", "--", sys.executable, "-c", SHOW],
        [sys.executable, "-c", f"from fr_exporter import probe; probe.start(); {SHOW}"],
    ],
    ids=["run", "start"],
)
def test_only_what_the_release_needs_is_set(tmp_path, command, version, needed):
    assert variables(tmp_path, version, command).keys() == needed


def test_an_older_name_that_the_user_has_set_stays(tmp_path):
    command = [*COMMAND, "run", "--", sys.executable, "-c", SHOW]
    seen = variables(tmp_path, "2.16.0", command, TORCH_NCCL_TRACE_BUFFER_SIZE=7, TORCH_NCCL_DUMP_ON_TIMEOUT=1)
    assert (seen["FR_BUFFER_SIZE"], seen["NCCL_TRACE_BUFFER_SIZE"], seen["NCCL_DUMP_ON_TIMEOUT"]) == ("7", "7", "1")
