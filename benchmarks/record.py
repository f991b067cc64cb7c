"""What a `record_*` call costs the trainer, the write to the stats file included.

python benchmarks/record.py
"""

import os
import random
import statistics
import sys
import tempfile
import time

from fr_exporter import probe
from fr_exporter.backends import NCCL
from fr_exporter.probe.sources.event_cache import observe

TARGET_MICROSECONDS = 100  # for a sync of 64 actors
CALLS = 20_000


def measure(name, call, inputs):
    times = []
    for index in range(CALLS):
        value = inputs[index % len(inputs)]
        began = time.perf_counter_ns()
        call(value)
        times.append((time.perf_counter_ns() - began) / 1000)
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    print(f"{name:48} {median:9.1f} {p99:9.1f}")
    return median


def main():
    chance = random.Random(0)
    lists = [[chance.lognormvariate(0.5, 0.5) for _ in range(64)] for _ in range(500)]
    named = [{f"engine-{index}": seconds for index, seconds in enumerate(times)} for times in lists]
    print(f"{f'microseconds, over {CALLS:,} calls':48} {'median':>9} {'p99':>9}")
    slowest = max(
        measure("record_weight_sync, a list of 64 actors", lambda times: probe.record_weight_sync(9.0, times), lists),
        measure("record_weight_sync, 64 named actors", lambda times: probe.record_weight_sync(9.0, times), named),
    )
    measure("record_event_cache", probe.record_event_cache, [98])
    measure("record_plan", lambda seconds: probe.record_plan("EmbeddingShardingPlanner", seconds), [1.2])
    ticks = [(dict.fromkeys(range(12), (n + 5, -1, n)), 12 * (n + 5), "2.13.0") for n in range(CALLS)]
    measure("the event-cache estimate, a tick with 12 groups", lambda tick: observe(NCCL, *tick), ticks)
    measure("the event-cache estimate, nothing changed", lambda tick: observe(NCCL, *tick), ticks[-1:])
    met = slowest < TARGET_MICROSECONDS
    print(f"target of {TARGET_MICROSECONDS} µs for 64 actors: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        os.environ["FR_EXPORTER_STATS_DIR"] = directory
        sys.exit(main())
