"""Outside programs and data, and waiting on conditions."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.support.tiers import uses

ROOT = Path(__file__).resolve().parents[2]
_port_holders = []


def missing(reason):
    """Skips the test, or fails it in CI, where everything is meant to be installed."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must not skip")
    pytest.skip(reason)


def program(name):
    uses(name)
    folders = [ROOT / ".tools/bin", ROOT / ".tools/prometheus-3/usr/bin", os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or missing(f"{name} is not installed")


def library(name):
    uses(name)
    if importlib.util.find_spec(name) is None:
        missing(f"the Python package {name} is not installed")


def shared(relative):
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else missing(f"../shared/{relative} is not there")


def free_port():
    """A loopback port that stays reserved until this process ends, and refuses connections until a server listens.

    Linux gives a bound port to no other `bind(0)` or `connect`, but lets a server that names it bind it too, as long as
    the holder does not listen and both allow reuse. Every server that the tests start sets one of the two options."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        holder.setsockopt(socket.SOL_SOCKET, option, 1)
    _port_holders.append(holder)
    return holder.getsockname()[1]


def wait_for(condition, what, timeout=120):
    """Returns the condition's first true value. `what` may be a function, to describe the state at the time-out."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        if (now := time.monotonic()) > deadline:
            pytest.fail(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(min(0.05 + 5 * (now - began), 0.25))  # a costly check must leave the cores to what it waits for


def clean_environment(**variables):
    """This process's environment without settings of ours or of the recorder, plus `variables`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FR_EXPORTER_", "TORCH_FR_", "TORCH_NCCL_"))}
    return kept | {name: str(value) for name, value in variables.items()}


@contextlib.contextmanager
def process(command, **options):
    """Runs a command, and on the way out ends it and the descendants it still has."""
    with subprocess.Popen([str(word) for word in command], **options) as child:
        try:
            yield child
        finally:
            family = []
            if child.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    family = psutil.Process(child.pid).children(recursive=True)
            child.kill()
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
