"""Times the hub on a real job of two nodes: `python -m benchmarks.two_nodes`, from the repository's root.

Each node is `fr-exporter run --serve -- torchrun` with two ranks of a DDP job, on the latest torch's NCCL backend and
an emulated device. Every setting is the default.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets
from tests.nccl.checks import named
from tests.support.exporter import serve
from tests.support.live import wait_for_job
from tests.support.nogpu import LATEST, torchrun
from tests.support.rig import free_port

STALL_AFTER = 10


def main() -> int:
    targets, addresses = Targets(), [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nodes = [("--serve", "--web.listen-address", at, "--stats-dir", home / at) for at in addresses]
        job = stack.enter_context(torchrun(home, LATEST, "--dump-dir", home / "dumps", nodes=nodes, workload="ddp"))
        hub = stack.enter_context(serve(home / "hub", "--sidecars", ",".join(addresses)))
        for fault, rank in [("stuck", 2), ("gil", 1), ("stuck", 0), ("wrong_order", 3)]:
            named(hub, job, fault, rank)
            seconds = time.time() - (job.home / f"began-{rank}").stat().st_ctime
            targets.at_most(f"{fault} on rank {rank}, load {os.getloadavg()[0]:.1f}", seconds, STALL_AFTER + 3, " s")
            if fault != "wrong_order":
                job.release()
                wait_for_job(hub, state="healthy")
    return bool(targets.missed)


if __name__ == "__main__":
    raise SystemExit(main())
