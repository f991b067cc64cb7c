"""A real hub follows the steps of a large job: `python -m benchmarks.speed_hub [RANKS]`.

Two pods of eight ranks are simulated, with tensor parallelism in each. The first gets a slow GPU, and every other
sidecar replays the second under its own ranks' numbers.
"""

import argparse
import asyncio
import functools
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from benchmarks.hub import recorded
from benchmarks.measure import Targets
from fr_exporter.model.steps import TracedGroup, merge_reports
from fr_exporter.view import schema, steps
from tests.support.exporter import serve
from tests.support.rig import wait_for
from tests.support.slow_jobs import Job, Run, slow_gpu

POD, SLOW_RANK = 8, 5
JOB = Job(replicas=2, shards=POD, layers=8, seconds=1.0)
SLOW = JOB.but(work=slow_gpu({SLOW_RANK}, 1.6))
HEALTHY_SECONDS, SLOW_SECONDS = 45, 65


def simulate(size: int) -> list:
    """The time of each publication, with all ranks' reports."""
    run, timeline = Run(JOB, world_size=size), []
    while run.now < HEALTHY_SECONDS + 2 * SLOW_SECONDS:
        run.job = JOB if run.now < HEALTHY_SECONDS else SLOW
        reports = run.reports()
        timeline.append((run.now, reports))
    return timeline


def replay(size: int, began, ports) -> None:
    timeline = simulate(size)

    @functools.lru_cache(16)
    def merged(moment: int, pod: int, cursor: steps.Cursor):
        reports = timeline[moment][1][pod * POD : (pod + 1) * POD]
        return merge_reports(reports, "optimizer" if cursor.source else "", cursor.last)

    def steps_of(first: int, cursor: steps.Cursor) -> bytes:
        moment = max(sum(at <= time.time() - began.value for at, _ in timeline) - 1, 0) if began.value else 0
        report, tensor_parallel = merged(moment, first > 0, cursor), TracedGroup(POD + first, "tp", POD)
        traces = tuple(
            replace(
                own,
                rank=first + own.rank % POD,
                groups=(tensor_parallel, TracedGroup(own.rank % POD, "dp", size // POD)),
            )
            for own in report.traces
        )
        return msgspec.msgpack.encode(replace(report, first_rank=first, traces=traces))

    class Sidecar(asyncio.Protocol):
        def __init__(self, first, part):
            self.first, self.part = first, part

        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, request):
            now, part, query = time.time(), self.part, request.split()[1].decode().partition("?")[2]
            pulses = [replace(pulse, looked_at=now, seen_at=now, idle_seconds=0.0) for pulse in part.pulses]
            own = schema.WorldPart(part.name, part.label, size, pulses, part.attempt, part.started_at, has_steps=True)
            if "want=" in query:
                own.stamp, own.detail = part.stamp, part.detail
            for cursor in steps.cursors(query).values():
                own.steps = msgspec.Raw(steps_of(self.first, cursor))
            body = schema.encode(schema.Reply(schema.VERSION, now, [own]))
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def listen():
        loop, addresses = asyncio.get_running_loop(), []
        for first in range(0, size, POD):
            sidecar = functools.partial(Sidecar, first, recorded(first, size, False))
            server = await loop.create_server(sidecar, f"127.0.{1 + first // 2000}.1", 0)
            addresses.append("{}:{}".format(*server.sockets[0].getsockname()))
        ports.put(addresses)
        await asyncio.Event().wait()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(listen())


def measure(size: int, targets: Targets) -> None:
    began, ports = multiprocessing.Value("d", 0.0, lock=False), multiprocessing.Queue()
    replaying = multiprocessing.Process(target=replay, args=(size, began, ports), daemon=True)
    replaying.start()
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "targets.json")).write_text(json.dumps([{"targets": ports.get()}]))
        with serve(Path(folder), f"--sidecars=file:{listed}", FR_EXPORTER_DUMP_DIR="", FR_EXPORTER_STATS_DIR="") as hub:
            process, most = psutil.Process(hub.process.pid), 0
            wait_for(lambda: [job["ranks_in_sight"] for job in hub.report()["jobs"]] == [size], "every rank", 600)
            began.value, before = time.time(), sum(process.cpu_times()[:2])
            named_after = None
            while (elapsed := time.time() - began.value) < HEALTHY_SECONDS + SLOW_SECONDS:
                time.sleep(1)
                most = max(most, process.memory_info().rss)
                if named_after is None and any("slower GPU" in line.get("summary", "") for line in hub.log()):
                    named_after = elapsed - HEALTHY_SECONDS
            cores = (sum(process.cpu_times()[:2]) - before) / elapsed
            speed = hub.report()["jobs"][0]["speed"]
    replaying.kill()
    print(f"{size:,} ranks, load {os.getloadavg()[0]:.1f}, named after {named_after} s: {speed['summary']}")
    assert [(cost["cause"], cost["ranks"]) for cost in speed["costs"]] == [("slow_gpu", [SLOW_RANK])], speed
    targets.at_most("the share's error", abs(speed["costs"][0]["share"] - SLOW.true_share(work=JOB.work)), 0.05)
    targets.at_most("cores", cores, 0.5)
    targets.at_most("memory at its peak", most / 1e6, 1000, " MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="?", type=int, default=16_384)
    targets = Targets()
    measure(parser.parse_args().ranks, targets)
    raise SystemExit(bool(targets.missed))
