"""Starts the real gloo job in train.py, whose flags are the keyword arguments here."""

import contextlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT, Popen

from tests.support.exporter import COMMAND
from tests.support.rig import clean_environment, free_port, library, process, wait_for

TRAIN = Path(__file__).with_name("train.py")
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@dataclass
class Training:
    home: Path
    ranks: int
    process: Popen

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


def training(home, *, ranks=4, probe=True, launcher=None, variables=None, per_rank=lambda rank: {}, **flags):
    """`per_rank(rank)` gives variables of one rank, such as its pod's FR_EXPORTER_STATS_DIR. With a `launcher`,
    such as `torchrun(4)`, that starts the ranks instead."""
    arguments = ["--home", home / "job"]
    for name, value in flags.items():
        arguments += [f"--{name.replace('_', '-')}"] + ([] if value is True else [value])
    if launcher is None:
        world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks} | (variables or {})
        environments = [{k: str(v) for k, v in (world | per_rank(rank)).items()} for rank in range(ranks)]
        launcher, arguments = [sys.executable], [*arguments, "--environments", json.dumps(environments)]
    return launch(home, [*launcher, TRAIN, *arguments], ranks=ranks, probe=probe, variables=variables)
