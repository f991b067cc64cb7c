"""From a fault until `fr-exporter run --serve -- torchrun` names its rank, on the emulated device.

python -m benchmarks.naming [VERSION [STALL_AFTER]]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets
from tests.nccl.checks import RELEASABLE, named
from tests.support.exporter import Exporter
from tests.support.live import wait_for_job
from tests.support.nogpu import LATEST, torchrun
from tests.support.rig import free_port

RUNS = [
    ("ddp", ["stuck", "gil", "killed"]),
    ("fsdp", ["stuck", "wrong_size"]),
    ("pipeline", ["stuck", "wrong_order"]),
    ("ring", ["stuck", "wrong_op"]),
]


def main(version: str = LATEST, stall_after: str = "10") -> int:
    targets = Targets()
    for workload, faults in RUNS:
        exporter = Exporter(f"127.0.0.1:{free_port()}", None, None)
        flags = ("--serve", "--web.listen-address", exporter.address, "--stall-after", stall_after)
        with tempfile.TemporaryDirectory() as home:
            folders = {"FR_EXPORTER_STATS_DIR": f"{home}/stats", "FR_EXPORTER_DUMP_DIR": f"{home}/dumps"}
            with torchrun(Path(home), version, *flags, workload=workload, variables=folders) as job:
                for fault in faults:
                    (culprit,) = named(exporter, job, fault, 2)["culprits"]
                    seconds = time.time() - (job.home / "began-2").stat().st_ctime
                    place = culprit["now_in"] or culprit["last_call"] or {}
                    what = f"{workload}, {fault}, line {place.get('line')}, at load {os.getloadavg()[0]:.1f}"
                    targets.at_most(what, seconds, float(stall_after) + 3, " s")
                    if fault in RELEASABLE:
                        job.release()
                        wait_for_job(exporter, state="healthy")
    return targets.missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
