"""Whether traced steps are split rightly, and whether communication still overlaps with compute in them."""

import json
from collections.abc import Iterator
from typing import Any

from gpu_check.running import Failed, Job, Machine, Skipped, job

_TOLERANCE = 0.05  # of a step
_ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}  # with which timed events have been seen to end an overlap


def split(machine: Machine) -> Iterator[str]:
    """One rank leaves its GPU idle for a third of each step."""
    with job(machine, 1, "--train=idle") as running:
        speed = running.wait_for(lambda: _speed(running), "the costs of a slow job")
        running.finish()
    first, expected = speed["costs"][0], 0.05 / speed["step_seconds"]
    yield f"the exporter says: {speed['summary']}"
    if first["cause"] != "host_code" or "leave_the_gpu_idle" not in (first["where"] or ""):
        raise Failed("the cost is host code in leave_the_gpu_idle")
    if abs(first["share"] - expected) > _TOLERANCE:
        raise Failed(f"the true share is {expected:.0%}")


def overlap(machine: Machine) -> Iterator[str]:
    """A step has 0.1 s on the compute stream, and as much beside it on a stream that communicates."""
    steps = {}
    for switch in ("off", "on"):
        variables = _ONE_QUEUE | {"FR_EXPORTER_STEP_TIMING": switch}
        with job(machine, 1, "--train=overlap", exporter=False, variables=variables) as running:
            running.wait_for((running.home / "result").exists, "the timed steps")
            steps[switch] = json.loads((running.home / "result").read_text())
            running.finish()
            if complaints := running.complaints():
                raise Failed(f"the probe said: {complaints[0]}")
    yield from judged_overlap(steps["off"], steps["on"])


def judged_overlap(plain: dict[str, Any], traced: dict[str, Any]) -> Iterator[str]:
    yield f"a step takes {plain['step'] * 1e3:.1f} ms, and {traced['step'] * 1e3:.1f} ms when it is traced"
    if not traced["traced"]:
        raise Failed("no step was traced")
    if plain["step"] > 0.15:
        raise Skipped("the two streams do not overlap even without the timing")
    if traced["step"] > plain["step"] * 1.2:
        raise Failed("tracing ends the overlap; set FR_EXPORTER_STEP_TIMING=off")


def _speed(running: Job) -> dict[str, Any] | None:
    speeds = (world["speed"] for world in running.worlds() if world["speed"])
    return next((speed for speed in speeds if speed["costs"] and speed["steps"] >= 30), None)
