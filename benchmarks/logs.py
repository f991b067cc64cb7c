"""Times `fr-exporter analyze -` on long job logs, which are piped to it and never stored.

python -m benchmarks.logs [GIGABYTES]
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import Targets
from tests.support.exporter import COMMAND

HANG = Path(__file__).parents[1] / "tests/post_mortems/fixtures/2.14.1-stuck.log"
LINES = (
    "{0}: [rank{0}]:[titan] 2026-12-25 12:00:00,123 - root - INFO - step: {1} loss: 2.{1} memory: 61.2GiB tps: 5,{1}\n",
    "{0}: node-{0}:{1}:{1} [{0}] NCCL INFO AllReduce: opCount {1:x} sendbuff 0x7f{1:x} count {1} datatype 9 op 0\n",
    "\r{0}: Epoch 1:  50%|█████     | {1}/9999 [00:01<00:01, 4.2it/s]",
)
CAUGHT = 'Traceback (most recent call last):\n  File "data.py", line 7, in fetch\nOSError: trying again\n'
NOISY = (
    "{0}: [rank{0}]:[titan] 2026-12-25 12:00:00,123 - root - INFO - step: {1} error: 0.{1} timeout: 600 tps: 5,{1}\n"
)


def plain() -> str:
    """Every 10 MB has an exception that was caught."""
    return "".join(LINES[n % 3].format(n % 8, n) for n in range(100_000)) + "\n" + CAUGHT


def noisy() -> str:
    """Every third line has the words "error" and "timeout", and every megabyte an exception that was caught."""
    return "".join((NOISY, *LINES[1:])[n % 3].format(n % 8, n) for n in range(10_000)) + "\n" + CAUGHT


def exported() -> str:
    """As a container runtime stores it."""
    return "".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in plain().splitlines(keepends=True))


def measure(text: str, gigabytes: float) -> tuple[float, float]:
    """Megabytes a second of CPU time, and peak megabytes of memory."""
    block = text.encode()
    blocks, began = max(round(gigabytes * 1e9 / len(block)), 1), time.monotonic()
    child = subprocess.Popen([*COMMAND, "analyze", "-", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(blocks):
        child.stdin.write(block)
    child.stdin.write(HANG.read_bytes())
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1]) / 1e3
    child.stdin.close()
    (job,) = json.load(child.stdout)["jobs"]
    usage = os.wait4(child.pid, 0)[2]
    assert [culprit["rank"] for culprit in job["culprits"]] == [2], job
    size, cpu = blocks * len(block) / 1e6, usage.ru_utime + usage.ru_stime
    print(f"{size:.0f} MB in {time.monotonic() - began:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB of memory")
    return size / cpu, peak


def main() -> int:
    targets, gigabytes = Targets(), float(sys.argv[1]) if sys.argv[1:] else 2.0
    for kind in (plain, noisy, exported):
        (_, least), (speed, memory) = measure(text := kind(), 0.05), measure(text, gigabytes)
        targets.at_most(f"{kind.__name__}: CPU seconds for each 100 MB", 100 / speed, 1.0)
        targets.at_most(f"{kind.__name__}: memory over that for 50 MB", memory / least, 1.1)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
