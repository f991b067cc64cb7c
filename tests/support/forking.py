"""Starts tests/nccl/forkserver.py, which imports torch once and forks each job, and ends the jobs that it forks."""

import contextlib
import json
import subprocess
import tempfile

import psutil

from tests.support.exporter import COMMAND
from tests.support.rig import ROOT, clean_environment, process

SERVER = ROOT / "tests/nccl/forkserver.py"


@contextlib.contextmanager
def fork_server(python, *, probe, variables):
    """`python` is the interpreter's command line."""
    with tempfile.TemporaryDirectory() as unused:
        attach = [*COMMAND, "run", "--stats-dir", unused, "--"] if probe else []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with process([*attach, *python, SERVER], env=clean_environment(**variables), **pipes) as server:
            yield server


def folders_of(home):
    """The variables with which a forked job publishes to the folders that `exporter.serve(home)` watches."""
    (home / "dumps").mkdir(parents=True, exist_ok=True)
    return {
        "FR_EXPORTER_STATS_DIR": home / "stats",
        "FR_EXPORTER_DUMP_DIR": home / "dumps",
        "TORCH_FR_DUMP_TEMP_FILE": home / "dumps/rank_",
    }


@contextlib.contextmanager
def forked(server, command, environments, *, output, imports=()):
    """Runs a script once in each environment, and yields the pids. The server keeps `imports` for later jobs."""
    request = {
        "command": [str(word) for word in command],
        "output": str(output),
        "imports": imports,
        "environments": [{name: str(value) for name, value in own.items()} for own in environments],
    }
    print(json.dumps(request), file=server.stdin, flush=True)
    pids = tuple(json.loads(server.stdout.readline()))
    try:
        yield pids
    finally:
        family = []
        for child in psutil.Process(server.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                family += [*child.children(recursive=True), child] if child.pid in pids else []
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
