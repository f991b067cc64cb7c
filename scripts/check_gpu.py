"""Checks the probe on this machine's GPUs, of which one is enough, and prints a report to paste into a bug report."""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gpu_check import faults, one_rank, overhead, speed
from gpu_check.running import JOB, Failed, Machine, Skipped

from fr_exporter import __version__

CHECKS = {
    "recorder": one_rank.recorder,
    "graph": one_rank.graph,
    "overhead": overhead.overhead,
    "split": speed.split,
    "overlap": speed.overlap,
    "hangs": faults.hangs,
    "replays": faults.hang_in_replays,
    "deadlock": faults.deadlock,
}
_WITHOUT_A_GPU = ("hangs", "deadlock")
_EMULATED = "No GPU"  # as the emulated device calls itself
_DRIVER = Path("/proc/driver/nvidia/version")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3", help="the command that starts the Python which has your torch")
    parser.add_argument("--backend", choices=("nccl", "gloo"), default="nccl")
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=f"of {', '.join(CHECKS)}")
    args = parser.parse_args()
    facts = _describe(python := shlex.split(args.python))
    if args.backend == "nccl" and not facts["GPUs"]:
        sys.exit(f"torch {facts['torch']} in `{args.python}` sees no GPU; name another Python with --python")
    machine = Machine(python, args.backend, int(facts["GPUs"]), facts.get("GPU") == _EMULATED)
    if machine.emulated:
        facts["GPU"] = "none: the device is emulated"

    print("```", *(f"{name:<12} {value}" for name, value in facts.items()), "", sep="\n", flush=True)
    names = args.only or (CHECKS if args.backend == "nccl" else _WITHOUT_A_GPU)
    outcomes = [_run(name, CHECKS[name], machine) for name in names]
    print(f"\n{outcomes.count('ok')} passed, {outcomes.count('FAIL')} failed, {outcomes.count('skip')} skipped\n```")
    return int("FAIL" in outcomes)


def _describe(python: list[str]) -> dict[str, str]:
    try:
        done = subprocess.run([*python, str(JOB), "--describe"], capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"cannot start {shlex.join(python)}: {error.strerror}")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        sys.exit(f"`{shlex.join(python)}` cannot use torch ({cause}); name another Python with --python")
    facts = {"fr-exporter": __version__, "system": platform.platform(), **json.loads(done.stdout.splitlines()[-1])}
    if _DRIVER.exists():
        facts["driver"] = " ".join(_DRIVER.read_text().partition("\n")[0].split())
    theirs = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(("TORCH_NCCL_", "TORCH_DIST_"))]
    return facts | {"variables": " ".join(theirs) or "none"}


def _run(name: str, check: Callable[[Machine], Iterator[str]], machine: Machine) -> str:
    lines: list[str] = []
    outcome = "ok"
    try:
        for line in check(machine):
            lines.append(line)  # one by one, so that those before a failure are kept
    except (Failed, Skipped) as stop:
        lines.append(str(stop))
        outcome = "FAIL" if isinstance(stop, Failed) else "skip"
    print(f"{outcome:<4} {name}", *(f"       {line}" for line in lines), sep="\n", flush=True)
    return outcome


if __name__ == "__main__":
    sys.exit(main())
