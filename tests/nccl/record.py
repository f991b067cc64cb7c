"""Writes tests/nccl/dumps again, from PyTorch's own timeouts on the emulated device: `python -m tests.nccl.record`."""

import shutil
import tempfile
import time
from pathlib import Path

from tests.support.nogpu import LATEST, OLDER_BACKEND, machine

DUMPS = Path(__file__).with_name("dumps")
MIXED = {"workload": "checkpoint", "backend": "cpu:gloo,cuda:nccl"}
# By release and folder: rank 2's fault, the ranks that then dump, and the job's flags.
CASES = {
    LATEST: {
        "nccl2-absent": ("stuck", (0, 1, 3), {"workload": "ddp"}),
        "nccl2-wrong-size": ("wrong_size", range(4), {}),
        "nccl2-wrong-order": ("wrong_order", range(4), {"workload": "ring"}),
        "nccl2-mixed-absent": ("stuck", (0, 1, 3), MIXED),
        "nccl2-mixed-wrong-size": ("wrong_size", range(4), MIXED),
    },
    "2.15.0": {"nccl2-batch-finished-at-once": ("stuck", (0, 1, 3), {"workload": "ring_then_wait"})},
    OLDER_BACKEND: {"nccl-absent": ("stuck", range(4), {"workload": "ring"})},
}


def record(torch, folder, fault, dumping, flags):
    variables = {"TORCH_INCLUDE_STACK_TRACE": 0, "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0}
    with tempfile.TemporaryDirectory() as home, torch.job(Path(home), timeout=12, variables=variables, **flags) as job:
        job.fault(fault, 2)
        files = [Path(home, f"dumps/rank_{rank}") for rank in dumping]
        while not all(file.exists() and file.read_bytes().endswith(b".") for file in files):  # a pickle's last byte
            time.sleep(0.2)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for file in files:
            shutil.copy(file, folder)


if __name__ == "__main__":
    for version, cases in CASES.items():
        with machine(version, probe=False) as started:
            for name, case in cases.items():
                record(started, DUMPS / name, *case)
