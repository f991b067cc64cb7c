"""The real NCCL recorder bindings of a CUDA build, with no GPU. `make test-cuda-build` runs this."""

import json
import os
import subprocess

import pytest

from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits
from tests.support.rig import ROOT, clean_environment

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys, torch
from fr_exporter.backends import NCCL
from fr_exporter.probe.torch.recorders import Recorders
recorders = Recorders()
open(sys.argv[1], "wb").write(recorders.entries(NCCL))
nccl = torch._C._distributed_c10d.ProcessGroupNCCL
attributes = [name for name in ("name", "uid", "options", "_get_sequence_number_for_group") if hasattr(nccl, name)]
print(json.dumps([recorders.has(NCCL), recorders.status([NCCL]), attributes, torch.cuda.is_initialized()]))
"""


def test_the_probe_reads_the_nccl_recorder_without_initialising_cuda(tmp_path):
    command = [os.environ["CUDA_PYTHON"], "-c", SCRIPT, tmp_path / "dump"]
    output = subprocess.run(command, env=clean_environment(PYTHONPATH=ROOT), capture_output=True, check=True)
    attributes = ["name", "uid", "options", "_get_sequence_number_for_group"]
    assert json.loads(output.stdout) == [True, [{"nccl": {}}, False], attributes, False]
    assert not load((tmp_path / "dump").read_bytes(), 0, 0, Limits()).recording
