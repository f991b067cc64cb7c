"""A real Slurm with two node daemons. Each node has its own name, loopback address and /dev/shm, and four CPUs and
four GPUs that exist only on paper."""

import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.gloo import GLOO
from tests.support.rig import clean_environment, program, wait_for
from tests.support.sandbox import Sandbox, sandbox

NODES = {"gpu001": "127.0.0.11", "gpu002": "127.0.0.12"}

CONFIGURATION = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/dev/shm/slurmd
SlurmdPidFile=/dev/shm/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
TaskProlog={home}/prolog
GresTypes=gpu
NodeName=gpu[001-002] Port=[6801-6802] CPUs=4 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
"""
# The nodes share one network, so a server that would listen on every address is given its node's own.
PROLOG = """#!/bin/sh
case $FR_EXPORTER_WEB_LISTEN_ADDRESS in
:*) echo "export FR_EXPORTER_WEB_LISTEN_ADDRESS=$SLURMD_NODENAME$FR_EXPORTER_WEB_LISTEN_ADDRESS" ;;
esac
"""


@dataclass
class Slurm:
    box: Sandbox
    environment: dict
    daemons: dict  # by node, the process that holds its namespaces

    def run(self, *command):
        return self.box.run(*command, env=self.environment).strip()

    def submit(self, *arguments):
        """Returns the job's id."""
        return self.run("sbatch", "--parsable", "--output=job-%j.log", "--open-mode=append", *arguments)

    def output(self, job):
        path = self.box.home / f"job-{job}.log"
        return path.read_text() if path.exists() else ""

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")

    def on(self, node):
        """The words to put before a command, in `run` or `box.start`, for it to run on the node."""
        pid = Path(f"/proc/{psutil.Process(self.daemons[node].pid).children()[0].pid}/status").read_text()
        return ["nsenter", f"--target={pid.partition('NSpid:')[2].splitlines()[0].split()[-1]}", "--mount", "--uts"]


@contextlib.contextmanager
def slurm(home):
    programs = {name: program(name) for name in ("munged", "slurmctld", "slurmd", "sbatch")}
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3]\n")
    for name, text in {
        "prolog": PROLOG,
        "munge.key": os.urandom(32).hex(),
        **{f"gpu{n}": "" for n in range(4)},
    }.items():
        (home / name).write_text(text)
        (home / name).chmod(0o700)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(SLURM_CONF=home / "slurm.conf", PATH=path, HOME=home, **GLOO)
    with sandbox(home, {"login": "127.0.0.10", **NODES}) as box:
        box.run("sh", "-c", "mount -t tmpfs run /run && mkdir /run/munge /run/slurm")
        files = ["--socket=/run/munge/socket", f"--key-file={home}/munge.key", "--seed-file=/run/munge/seed"]
        box.start("munged", programs["munged"], "--foreground", "--force", *files)
        wait_for(lambda: "socket" in box.run("ls", "/run/munge").split(), box.logs)
        box.start("slurmctld", programs["slurmctld"], "-D", env=environment)
        daemons = {}
        for node in NODES:
            script = f"hostname {node} && mount -t tmpfs shm /dev/shm && mkdir /dev/shm/slurmd && exec slurmd -D"
            daemons[node] = box.start(node, "unshare", "--mount", "--uts", "sh", "-c", script, env=environment)
        running = Slurm(box, environment, daemons)
        wait_for(lambda: running.run("sinfo", "--noheader", "--format=%D %T") == "2 idle", box.logs)
        yield running
