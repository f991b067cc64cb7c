"""Runs a real hub at its default settings on many small jobs that restart: `python -m benchmarks.hub_jobs`.

Each job is one replayed sidecar with 8 ranks. The jobs restart in turn, each as a new world.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

from benchmarks.hub import recorded, replayed
from benchmarks.measure import Targets
from benchmarks.rules import POD
from tests.support.exporter import serve
from tests.support.rig import wait_for

MOST_GROWTH = 1.1


def replay(jobs: int, lifetime: float, ports) -> None:
    part = recorded(0, POD, hung=False)

    class Sidecar(asyncio.Protocol):
        def __init__(self, job):
            self.job = job

        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, request):
            now, offset = time.time(), lifetime * self.job / jobs
            started = int((now - offset) // lifetime * lifetime + offset)
            own = msgspec.structs.replace(part, name=f"job-{self.job}", label=f"w{started}", started_at=started)
            body = replayed(own, request, now, 0.0)
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def listen():
        loop = asyncio.get_running_loop()
        servers = [await loop.create_server(lambda job=job: Sidecar(job), "127.0.0.1", 0) for job in range(jobs)]
        ports.put(["{}:{}".format(*server.sockets[0].getsockname()) for server in servers])
        await asyncio.Event().wait()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(listen())


def measure(jobs: int, minutes: int, lifetime: float, targets: Targets) -> None:
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=replay, args=(jobs, lifetime, ports), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "targets.json")).write_text(json.dumps([{"targets": ports.get()}]))
        with serve(Path(folder), f"--sidecars=file:{listed}", FR_EXPORTER_DUMP_DIR="", FR_EXPORTER_STATS_DIR="") as hub:

            def healthy() -> int:
                return len({job["name"] for job in hub.report()["jobs"] if job["state"] == "healthy"})

            wait_for(lambda: healthy() == jobs, "every job", 600)
            process, sizes, missing = psutil.Process(hub.process.pid), [], 0
            for minute in range(1, minutes + 1):
                time.sleep(60)
                sizes.append(process.memory_info().rss / 1e6)
                missing = max(missing, jobs - (shown := healthy()))
                print(f"minute {minute}, load {os.getloadavg()[0]:.1f}: {shown} jobs, {sizes[-1]:.0f} MB", flush=True)
    targets.at_most("jobs that were ever missing", missing, 0)
    targets.at_most("growth of memory over the second half", sizes[-1] / sizes[(minutes - 1) // 2], MOST_GROWTH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--lifetime", type=float, default=300, help="the seconds between two restarts of one job")
    args, targets = parser.parse_args(), Targets()
    measure(args.jobs, args.minutes, args.lifetime, targets)
    raise SystemExit(bool(targets.missed))
