"""Jobs on PyTorch's real NCCL backends and an emulated device, from ../shared/nogpu.

    with machine("2.16.0") as torch, serve(home, *STALL) as exporter, torch.job(home, workload="ddp") as job:
        job.fault("stuck", rank=2)
        wait_for_job(exporter, state="desync")
        job.release()

A machine imports torch once and forks each job's ranks, so keep one for a whole module.
"""

import contextlib
import fcntl
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.exporter import COMMAND
from tests.support.forking import folders_of, fork_server, forked
from tests.support.rig import ROOT, clean_environment, free_port, process, program, shared, wait_for
from tests.support.tiers import uses

LATEST = (ROOT / "requirements-nccl.txt").read_text().rpartition("torch==")[2].strip()
OLDER_BACKEND = "2.14.1"  # the last release whose `nccl` is the older implementation
JOB = ROOT / "tests/nccl/job.py"
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
_SLOW_IMPORTS = {
    "fsdp": "torch.distributed.fsdp",
    "mesh": "torch.distributed.fsdp",
    "pipeline": "torch.distributed.pipelining",
    "checkpoint": "torch.distributed.checkpoint",
}


def on_rig(version, *command):
    """The command line. The first use installs that torch, which `make test` has done: it takes minutes."""
    uses("nccl" if version == OLDER_BACKEND else "nccl2")
    run = shared("nogpu/run")
    program("g++")
    with run.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([ROOT / ".ci/install-torch", version], check=True)
    return ["env", f"NOGPU_TORCH={version}", run, *command]


@dataclass
class Job:
    """Steers tests/nccl/job.py."""

    home: Path
    ranks: int
    pids: tuple[int, ...] = ()

    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def wait_for(self, condition, what):
        def holds():
            said = self.output()  # first, since a fault that has begun may well cause a traceback
            if not (value := condition()):
                assert "Traceback" not in said, said
            return value

        return wait_for(holds, lambda: f"{what}; the job said:\n{self.output()}")

    def steps(self):
        files = [self.home / f"steps-{rank}" for rank in range(self.ranks)]
        return min(file.stat().st_size if file.exists() else 0 for file in files)

    def advance(self, steps=2):
        goal = self.steps() + steps
        self.wait_for(lambda: self.steps() >= goal, f"step {goal}")

    def fault(self, name, rank=2):
        """Once the job has taken some more steps. Returns when the fault began, by the wall clock."""
        self.advance()
        (self.home / "draft").write_text(name)
        (self.home / "draft").rename(self.home / f"order-{rank}")
        began = self.home / f"began-{rank}"
        self.wait_for(began.exists, "the fault to begin")
        return began.stat().st_ctime

    def pause_all(self):
        """All ranks stop between two steps, with nothing unfinished."""
        self.advance()
        (self.home / "began-all").touch()

    def release(self):
        """Ends `stuck`, `pause`, `gil` and `slow`. The other faults are for good."""
        for began in self.home.glob("began-*"):
            if began.read_text() == "gil":
                os.close(os.open(self.home / "gil", os.O_WRONLY))
            began.unlink()
        self.advance(1)

    def finish(self):
        (self.home / "finish").touch()
        self.wait_for(lambda: len(list(self.home.glob("done-*"))) == self.ranks, "every rank to finish")


def _prepare(home, flags):
    control = home / "job"
    for folder in (control / "wire", home / "dumps"):
        folder.mkdir(parents=True, exist_ok=True)
    os.mkfifo(control / "gil")
    (control / "output").touch()
    arguments = ["--home", control]
    for name, value in flags.items():
        arguments += [f"--{name.replace('_', '-')}"] + ([] if value is True else [value])
    return control, arguments


@dataclass
class Machine:
    version: str
    server: subprocess.Popen

    @contextlib.contextmanager
    def job(self, home, *, ranks=4, script=JOB, variables=None, per_rank=lambda rank: {}, **flags):
        """Publishes to the folders that `exporter.serve(home)` watches. `script` gets `--home` and the `flags`."""
        control, arguments = _prepare(home, flags)
        world = {"NOGPU_DIR": control / "wire", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks}
        common = folders_of(home) | world | (variables or {})
        environments = [common | {"RANK": n, "LOCAL_RANK": n} | per_rank(n) for n in range(ranks)]
        workload = flags.get("workload", "plain")
        imports = [_SLOW_IMPORTS.get(workload, "torch"), "torch" if workload == "plain" else "torch._dynamo"]
        with forked(
            self.server, [script, *arguments], environments, output=control / "output", imports=imports
        ) as pids:
            yield Job(control, ranks, pids)


@contextlib.contextmanager
def machine(version=LATEST, *, probe=True, variables=None):
    """`variables` are for what is read before torch is imported, such as FR_EXPORTER_COUNT_EVENTS."""
    with fork_server(on_rig(version, "python"), probe=probe, variables=_LOOPBACK | (variables or {})) as server:
        yield Machine(version, server)


@contextlib.contextmanager
def torchrun(home, version, *run_flags, ranks=4, nodes=((),), elastic=False, variables=None, **flags):
    """`fr-exporter run RUN_FLAGS -- torchrun job.py`, as a user starts it. `nodes` has each node's further flags.
    `elastic` nodes meet again after a failure."""
    control, arguments = _prepare(home, flags)
    launcher = ["torchrun", "--nnodes", len(nodes), "--nproc-per-node", ranks // len(nodes)]
    if elastic:
        launcher += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
        launcher += ["--max-restarts=3"]
    else:
        launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    environment = clean_environment(**_LOOPBACK | {"NOGPU_DIR": control / "wire"} | (variables or {}))
    with (control / "output").open("w") as output, contextlib.ExitStack() as stack:
        for index, own in enumerate(nodes):
            job = on_rig(version, *launcher, "--node-rank", index, JOB, *arguments)
            command = [*COMMAND, "run", *run_flags, *own, "--", *job]
            stack.enter_context(process(command, env=environment, stdout=output, stderr=output))
        yield Job(control, ranks)
