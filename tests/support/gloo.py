"""Starts the real gloo job in train.py, whose flags are the keyword arguments here."""

import atexit
import contextlib
import functools
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT, Popen

from tests.support.exporter import COMMAND
from tests.support.forking import folders_of, fork_server, forked
from tests.support.rig import clean_environment, free_port, library, process, wait_for

TRAIN = Path(__file__).with_name("train.py")
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@dataclass
class ForkedParent:
    """The parent of a job's ranks. It is the fork server's child, so it leaves its exit status in a file."""

    pid: int
    status_file: Path

    def wait(self, timeout=3600):
        return int(wait_for(lambda: self.status_file.exists() and self.status_file.read_text(), "the job", timeout))


@dataclass
class Training:
    home: Path
    ranks: int
    process: Popen | ForkedParent

    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def wait_for_file(self, name):
        wait_for((self.home / name).exists, lambda: f"{name}; the job said:\n{self.output()}")

    def pid(self, rank):
        self.wait_for_file(f"pid-{rank}")
        return int(wait_for((self.home / f"pid-{rank}").read_text, "the pid"))

    def wait_for_fault(self):
        self.wait_for_file("fault")

    def wait_for_dumps(self, ranks=None):
        for rank in range(self.ranks) if ranks is None else ranks:
            self.wait_for_file(f"dumped-{rank}")

    def release(self):
        (self.home / "release").touch()

    def finish(self):
        """Lets the job end by itself, and returns its exit status."""
        self.release()
        (self.home / "finish").touch()
        return self.process.wait(120)


def torchrun(ranks, *flags):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address, *flags]


@contextlib.contextmanager
def launch(home, command, *, ranks=0, probe=True, variables=None):
    """Runs a command under `fr-exporter run`, with the folders that `exporter.serve(home)` watches."""
    library("torch")
    control = home / "job"
    control.mkdir(parents=True, exist_ok=True)
    if probe:
        command = [*COMMAND, "run", "--dump-dir", home / "dumps", "--stats-dir", home / "stats", "--", *command]
    environment = clean_environment(**GLOO | (variables or {}))
    with (
        (control / "output").open("w") as output,
        process(command, env=environment, stdout=output, stderr=STDOUT) as job,
    ):
        yield Training(control, ranks, job)


@functools.cache
def _fork_server(probe):
    """It lasts as long as this process."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(fork_server([sys.executable], probe=probe, variables=GLOO))


def _environments(ranks, variables, per_rank):
    """Each rank's variables, as JSON."""
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks} | (variables or {})
    each = [world | {"RANK": rank, "LOCAL_RANK": rank} | per_rank(rank) for rank in range(ranks)]
    return json.dumps([{name: str(value) for name, value in own.items()} for own in each])


@contextlib.contextmanager
def fork(home, script, *, ranks, probe=True, variables=None, per_rank=lambda rank: {}):
    """Runs a script and its arguments as a gloo job from the fork server, so torch has been imported before `variables`
    are set. It publishes to the folders that `exporter.serve(home)` watches."""
    library("torch")
    control = home / "job"
    control.mkdir(parents=True, exist_ok=True)
    (control / "output").write_text("")
    (control / "status").unlink(missing_ok=True)
    command = [TRAIN.with_name("fork_ranks.py"), control / "status", _environments(ranks, variables, per_rank), *script]
    folders = folders_of(home) if probe else {}
    with forked(_fork_server(probe), command, [folders], output=control / "output") as (pid,):
        yield Training(control, ranks, ForkedParent(pid, control / "status"))


def training(home, *, ranks=4, probe=True, launcher=None, variables=None, per_rank=lambda rank: {}, **flags):
    """`per_rank(rank)` gives variables of one rank, such as its pod's FR_EXPORTER_STATS_DIR. With a `launcher`,
    such as `torchrun(4)`, that starts the ranks instead. A job with neither that nor `variables`, which torch may read
    as it is imported, comes from the fork server."""
    script = [TRAIN, "--home", home / "job"]
    for name, value in flags.items():
        script += [f"--{name.replace('_', '-')}"] + ([] if value is True else [value])
    if not (launcher or variables):
        return fork(home, script, ranks=ranks, probe=probe, per_rank=per_rank)
    if not launcher:
        launcher, script = [sys.executable], [*script, "--environments", _environments(ranks, variables, per_rank)]
    return launch(home, [*launcher, *script], ranks=ranks, probe=probe, variables=variables)
