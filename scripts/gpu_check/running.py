"""Starts a job and an exporter as a user does, and reads the exporter over HTTP."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

T = TypeVar("T")

JOB = Path(__file__).with_name("job.py")
FR_EXPORTER = (sys.executable, "-m", "fr_exporter")
STALL_AFTER = 3
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Failed(Exception):
    """The message is a line of the report."""


class Skipped(Exception):
    """Likewise."""


@dataclass(frozen=True)
class Machine:
    python: Sequence[str]  # the command that starts the user's Python
    backend: str
    gpus: int
    emulated: bool


@dataclass
class Job:
    home: Path
    ranks: Sequence[subprocess.Popen[bytes]]
    url: str = ""

    def output(self) -> list[str]:
        return (self.home / "output").read_text(errors="replace").splitlines()

    def complaints(self) -> list[str]:
        return [line for line in self.output() if "fr-exporter:" in line]

    def wait_for(self, condition: Callable[[], T], what: str, seconds: float = 180, *, alive: bool = True) -> T:
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if alive and any(rank.poll() for rank in self.ranks):
                errors = [line for line in self.output() if "error" in line.lower() or "NCCL WARN" in line]
                raise Failed(f"the job failed: {' | '.join(errors[-3:] or self.output()[-3:])}")
            if time.monotonic() > deadline:
                said = "".join(f"; the exporter says {w['state']}: {w['summary']}" for w in self.worlds())
                raise Failed(f"waited {seconds:g} s for {what}{said}")
            time.sleep(0.1)
        return value

    def advance(self, steps: int) -> None:
        def done() -> int:
            files = [self.home / f"steps-{rank}" for rank in range(len(self.ranks))]
            return min(file.stat().st_size if file.exists() else 0 for file in files)

        goal = done() + steps
        self.wait_for(lambda: done() >= goal, f"step {goal}")

    def finish(self) -> None:
        """Of one rank: several would not all see the file in the same step."""
        (self.home / "finish").touch()
        self.wait_for(lambda: all(rank.poll() == 0 for rank in self.ranks), "the job to end")

    def worlds(self) -> list[dict[str, Any]]:
        return json.loads(self._get("/api/v1/jobs") or '{"jobs": []}')["jobs"]

    def series(self, name: str, **labels: str) -> list[float]:
        samples = (s for family in text_string_to_metric_families(self._get("/metrics")) for s in family.samples)
        return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]

    def ever_blamed(self) -> set[int]:
        """By the exporter's log, which has every verdict however brief."""
        lines = [json.loads(line) for line in (self.home / "log").read_text().split("\n")[:-1] if line.startswith("{")]
        return {culprit["rank"] for line in lines if line["msg"] == "verdict" for culprit in line["culprits"]}

    def _get(self, path: str) -> str:
        with contextlib.suppress(OSError, ValueError), _DIRECT.open(self.url + path, timeout=30) as response:
            return response.read().decode()
        return ""


@contextlib.contextmanager
def job(
    machine: Machine,
    ranks: int,
    *flags: str,
    probe: bool = True,
    exporter: bool = True,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Job]:
    # The user's own settings could send a notification, or end a job, for faults that are only staged.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FR_EXPORTER_")}
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.mkfifo(home / "gil")
        folders, url = (f"--dump-dir={home}/dumps", f"--stats-dir={home}/stats"), ""
        if exporter:
            address = f"127.0.0.1:{_free_port()}"
            serve = ["serve", *folders, f"--web.listen-address={address}", f"--stall-after={STALL_AFTER}"]
            stack.enter_context(_process([*FR_EXPORTER, *serve, "--log.format=json"], environment, home / "log"))
            url = f"http://{address}"
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port()), "WORLD_SIZE": str(ranks)}
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NOGPU_DIR": f"{home}/wire"}
        if ranks > machine.gpus:  # NCCL allows it from 2.30
            environment |= {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
        command = [*FR_EXPORTER, "run", *folders, "--"] if probe else []
        command += [*machine.python, str(JOB), f"--home={home}", f"--backend={machine.backend}", *flags]
        each = [{**environment, **(variables or {}), "RANK": str(n), "LOCAL_RANK": str(n)} for n in range(ranks)]
        yield Job(home, [stack.enter_context(_process(command, own, home / "output")) for own in each], url)


@contextlib.contextmanager
def _process(command: list[str], environment: dict[str, str], output: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        output.open("a") as file,
        subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as child,
    ):
        try:
            yield child
        finally:
            family = psutil.Process(child.pid).children(recursive=True) if child.poll() is None else []
            child.kill()
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
