"""What the probe, and its hooks for marks and for the timing of steps, add to a step."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fr_exporter.stats.reader import read_stats
from gpu_check.running import Failed, Job, Machine, job

COLLECTIVES = (10, 100, 1000)  # in a step
BUDGET = 0.003  # of a step
_ROUNDS = 2
_STILL_SECONDS = 2.0
_STATES = {"on": "marking", "busy": "thinned out or stood down", "old": "this torch has no hooks"}
_UNHOOKED = {"FR_EXPORTER_GPU_MARKS": "off", "FR_EXPORTER_STEP_TIMING": "off"}
_WAYS = {"no probe": None, "probe, no hook": _UNHOOKED, "probe and hook": {}}

Times = Mapping[tuple[str, int], Sequence[Mapping[str, Any]]]  # by way and collectives: each round's result


def overhead(machine: Machine) -> Iterator[str]:
    times, cycles = defaultdict(list), 0.0
    for _ in range(1 if machine.emulated else _ROUNDS):
        for way, variables in _WAYS.items():
            flags = [
                f"--cycles={cycles}",
                f"--steps={5 if machine.emulated else 100}",
                "--time",
                *map(str, COLLECTIVES),
            ]
            with job(machine, 1, *flags, probe=variables is not None, exporter=False, variables=variables) as running:
                for count in COLLECTIVES:
                    times[way, count].append(result := _result(running, count))
                running.finish()
                if complaints := running.complaints():
                    raise Failed(f"the probe said: {complaints[0]}")
            cycles = result["cycles"]  # the same work in every run
    yield from judged(times, machine.emulated)


def _result(running: Job, count: int) -> dict[str, Any]:
    """With the hook's state, or one that had stood down would pass for one that is cheap."""
    file = running.home / f"result-{count}"
    running.wait_for(file.exists, "the timed steps", 600)
    time.sleep(_STILL_SECONDS)  # the probe tells that state only while a rank stands still
    sections = (read_stats(str(path)).sections.get("gpu") for path in running.home.glob("stats/*.frstats"))
    hook = next((json.loads(section.payload)["marks"] for section in sections if section), "unknown")
    result = json.loads(file.read_text()) | {"hook": hook}
    file.unlink()
    return result


def judged(times: Times, emulated: bool) -> Iterator[str]:
    """Takes each way's best round. Rounds without the probe differ too, and no less than that counts as overhead."""
    over = []
    for count in COLLECTIVES:
        best = {way: min(each["step"] for each in times[way, count]) for way in _WAYS}
        issuing = [min(each["issuing"] for each in times[way, count]) / count for way in _WAYS]
        plain, unhooked, hooked = best.values()
        noise = max(each["step"] for each in times["no probe", count]) / plain - 1
        spread = f" (noise {noise:.2%})" if len(times["no probe", count]) > 1 else ""
        state = times["probe and hook", count][-1]["hook"]
        yield (
            f"{count:>4} collectives: a step takes {plain * 1e3:.1f} ms{spread}; "
            f"probe {unhooked / plain - 1:+.2%}, with hook {hooked / plain - 1:+.2%} ({_STATES.get(state, state)}); "
            f"a call takes the CPU {', '.join(f'{seconds * 1e6:.1f}' for seconds in issuing)} us"
        )
        if hooked / unhooked - 1 > BUDGET + noise:
            over.append(str(count))
    if emulated:
        yield "not judged, since an emulated device says nothing about overhead"
    elif over:
        raise Failed(f"the hook costs over {BUDGET:.1%} of a step at {' and '.join(over)} collectives")
