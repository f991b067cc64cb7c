"""How a process ends, as its stats file tells it."""

import json
import subprocess
import sys
import textwrap

import pytest

from fr_exporter.stats.reader import read_stats
from tests.support.interpreters import tool
from tests.support.rig import ROOT, clean_environment

# `barrier` stands for a call that blocks in torch. It lets a heartbeat look, and prints what has been published.
PRELUDE = """
import atexit, contextlib, json, sys, threading
from fr_exporter.probe.channel import channel
from fr_exporter.probe.rank import exit_status
from fr_exporter.probe.rank.ending import EndPublisher
from fr_exporter.stats.reader import read_stats

ending, asked, answered = EndPublisher(1, channel), threading.Semaphore(0), threading.Lock()
channel.publish("end", {"epoch": 0, "error": ""})
answered.acquire()

def beat():
    while asked.acquire():
        ending.look_for_a_failure(5.0)
        print(json.loads(read_stats(channel.path).sections["end"].payload)["error"] or "alive", flush=True)
        answered.release()

sys.setswitchinterval(60)
threading.Thread(target=beat, daemon=True).start()
exec(compile("def barrier():\\n asked.release(); answered.acquire()", "/torch/distributed_c10d.py", "exec"))

def train():
    try:
        {}["shard"]
    finally:
        barrier()
"""
DEAD = ["KeyError: 'shard'"]
CASES = {
    "finally": ("train()", DEAD),
    "with": ("with open(sys.executable):\n train()", DEAD),
    "logged and raised again": ("try:\n train()\nexcept Exception as error:\n repr(error)\n raise", DEAD),
    "atexit": ("atexit.register(barrier)\n{}['shard']", DEAD),
    "retried": ("for _ in range(2):\n try:\n  train()\n except KeyError:\n  continue", ["alive"] * 2),
    "raised only sometimes": ("try:\n train()\nexcept KeyError:\n if not sys.argv:\n  raise", ["alive"]),
    "handled": ("try:\n 1 / 0\nexcept Exception:\n barrier()", ["alive"]),
    "clean exit": ("try:\n sys.exit(0)\nfinally:\n barrier()", ["alive"]),
    "suppressed": ("with contextlib.suppress(KeyError):\n train()\nbarrier()\nbarrier()", [*DEAD, *DEAD, "alive"]),
    "in a console": ("import code\ncode.InteractiveInterpreter().runsource('1 / 0')\nbarrier()", ["alive"]),
}


def run(source, folder, python=sys.executable):
    command = [python, "-c", PRELUDE + textwrap.dedent(source)]
    environment = clean_environment(FR_EXPORTER_STATS_DIR=folder, PYTHONPATH=ROOT)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("python", ["this", "python-new"])
@pytest.mark.parametrize("case", CASES)
def test_a_rank_that_blocks_has_failed_only_if_its_exception_will_end_it(tmp_path, case, python):
    source, expected = CASES[case]
    ran = run(source, tmp_path, sys.executable if python == "this" else tool(f"{python}/bin/python"))
    assert ran.stdout.splitlines() == expected, ran.stderr


@pytest.mark.parametrize(
    ("source", "status"),
    [("pass", 0), ("sys.exit()", 0), ("sys.exit(3)", 3), ("raise SystemExit('no data')", 1), ("exit(-1)", 255)],
)
def test_the_exit_status_is_known_however_the_script_exits(tmp_path, source, status):
    ran = run(f"atexit.register(exit_status.write_at_exit, channel.path + '.exit')\n{source}", tmp_path)
    (path,) = tmp_path.glob("*.frstats")
    end = (first := read_stats(str(path))).sections["end"]
    assert json.loads(end.payload)["status"] == ran.returncode == status
    assert read_stats(str(path), first).sections["end"] is end
