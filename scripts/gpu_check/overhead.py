"""What the probe, and its hook on every collective, add to a step."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpu_check.running import Failed, Machine, job

COLLECTIVES = (10, 100, 1000)  # in a step
BUDGET = 0.003  # of a step
_ROUNDS = 3
_WAYS = {"no probe": None, "probe, no hook": {"FR_EXPORTER_GPU_MARKS": "off"}, "probe and hook": {}}

Times = Mapping[tuple[str, int], Sequence[Mapping[str, float]]]  # by way and collectives: each round's medians


def overhead(machine: Machine) -> Iterator[str]:
    times, cycles = defaultdict(list), 0.0
    for _ in range(1 if machine.emulated else _ROUNDS):
        for way, variables in _WAYS.items():
            flags = [
                f"--cycles={cycles}",
                f"--steps={10 if machine.emulated else 30}",
                "--time",
                *map(str, COLLECTIVES),
            ]
            with job(machine, 1, *flags, probe=variables is not None, exporter=False, variables=variables) as running:
                running.wait_for(lambda: running.ranks[0].poll() == 0, "the timed steps")
                result = json.loads((running.home / "result").read_text())
                if complaints := running.complaints():
                    raise Failed(f"the probe said: {complaints[0]}")
            cycles = result["cycles"]  # the same work in every run
            for count, measured in result["times"].items():
                times[way, int(count)].append(measured)
    yield from judged(times, machine.emulated)


def judged(times: Times, emulated: bool) -> Iterator[str]:
    """Takes each way's best round. Rounds without the probe differ too, and no less than that counts as overhead."""
    over = []
    for count in COLLECTIVES:
        best = {way: min(each["step"] for each in times[way, count]) for way in _WAYS}
        issuing = [min(each["issuing"] for each in times[way, count]) / count for way in _WAYS]
        plain, unhooked, hooked = best.values()
        noise = max(each["step"] for each in times["no probe", count]) / plain - 1
        yield (
            f"{count:>4} collectives: a step takes {plain * 1e3:.1f} ms (noise {noise:.2%}); "
            f"probe {unhooked / plain - 1:+.2%}, with hook {hooked / plain - 1:+.2%}; "
            f"a call takes the CPU {', '.join(f'{seconds * 1e6:.1f}' for seconds in issuing)} us"
        )
        if hooked / unhooked - 1 > BUDGET + noise:
            over.append(str(count))
    if emulated:
        yield "not judged, since an emulated device says nothing about overhead"
    elif over:
        raise Failed(f"the hook costs over {BUDGET:.1%} of a step at {' and '.join(over)} collectives")
