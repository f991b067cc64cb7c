"""Times a real hub on replayed sidecars: `python -m benchmarks.hub [RANKS ...]`, from the repository's root.

Each sidecar has 8 ranks in 12 groups, a trace of 120 entries for each rank, a port of its own on loopback, and a clock
that is minutes off. Its answers come from the real encoder. In the hang, one rank is absent and every other waits in
five groups. With --mismatch that rank makes another call instead, so that the hub must fetch every rank's detail.
"""

import argparse
import asyncio
import dataclasses
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks.measure import Targets
from benchmarks.rules import ALL_REDUCE, CULPRIT, POD, one_rank
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Coverage
from fr_exporter.model.trace import Call, EntryState, Frame, Signature
from fr_exporter.view import schema
from fr_exporter.view.answer import answer
from tests.support.exporter import serve
from tests.support.rig import wait_for

STALL_AFTER = 10.0
STEPS = 10
TARGET_SECONDS = {16_384: 3, 100_000: 15}
SIDECARS_A_PROCESS = 7000  # each takes two descriptors
STACK = tuple(Frame("forward", "/workspace/model/layers.py", line) for line in range(16))


def with_the_wrong_call(rank, size: int):
    """Every rank has called the first group's next collective, and the culprit has called another."""
    call = Call(Signature("broadcast", "1024", "Float"), "", "", True) if rank.rank == CULPRIT else ALL_REDUCE
    trace, waiting = rank.trace, one_rank(0, size, True, 0.0).positions.values()
    row = {"group": 0, "call": 1, "sequence": 101, "created": 101.0, "duration": np.nan, "state": EntryState.SCHEDULED}
    columns = {name: np.append(own := getattr(trace, name), value).astype(own.dtype) for name, value in row.items()}
    trace = dataclasses.replace(trace, calls=(ALL_REDUCE, call), **columns)
    return dataclasses.replace(rank, trace=trace, positions=dict(zip(rank.positions, waiting, strict=True)))


def recorded(first: int, size: int, hung: bool, mismatch: bool = False) -> schema.WorldPart:
    def with_history(rank):
        trace = rank.trace
        columns = {name: np.tile(getattr(trace, name), STEPS) for name in ("group", "call", "duration", "state")}
        sequence = np.repeat(np.arange(101 - STEPS, 101), len(trace))
        trace = dataclasses.replace(trace, sequence=sequence, created=sequence.astype(float), **columns)
        return dataclasses.replace(rank, trace=trace, stack=STACK if hung else ())

    ranks = [with_history(one_rank(number, size, hung, 0.0)) for number in range(first, first + POD)]
    ranks = [with_the_wrong_call(rank, size) for rank in ranks] if hung and mismatch else ranks
    seen = Observation("llama", "w", "probe", world_of_probes(ranks, size, Coverage.OUT_OF_SCOPE), "0", 1000.0)
    return schema.decode_reply(answer([seen], f"want={schema.world_id('llama', 'w')}.0.2000", 0.0)).parts[0]


def replayed(part: schema.WorldPart, request: bytes, clock: float, idle: float) -> bytes:
    pulses = [msgspec.structs.replace(p, looked_at=clock, seen_at=clock, idle_seconds=idle) for p in part.pulses]
    now = schema.WorldPart(part.name, part.label, part.size, pulses, part.attempt, part.started_at)
    now.waiting = part.waiting if idle >= 1 else []
    if b"want=" in request:
        now.stamp = part.stamp
        if b".%d." % part.stamp not in request:
            now.detail = part.detail
    return schema.encode(schema.Reply(schema.VERSION, clock, [now]))


def replay(firsts: range, size: int, mismatch: bool, stopped_at, ports) -> None:
    class Sidecar(asyncio.Protocol):
        def __init__(self, parts, ahead):
            self.parts, self.ahead = parts, ahead

        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, request):
            now = time.time()
            idle = now - stopped_at.value if stopped_at.value else 0.0
            body = replayed(self.parts[idle > 0], request, now + self.ahead, idle)
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def listen():
        servers = []
        for first in firsts:
            parts, ahead = [recorded(first, size, hung, mismatch) for hung in (False, True)], first % 600 - 300
            host = f"127.0.{1 + first // 2000}.1"  # each address has ports of its own
            servers.append(
                await asyncio.get_running_loop().create_server(lambda p=parts, a=ahead: Sidecar(p, a), host, 0)
            )
        ports.put(["{}:{}".format(*server.sockets[0].getsockname()) for server in servers])
        await asyncio.Event().wait()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(listen())


def measure(size: int, seconds: float, hangs: int, mismatch: bool, targets: Targets) -> None:
    stopped_at, ports = multiprocessing.Value("d", 0.0, lock=False), multiprocessing.Queue()
    count = 1 + size // POD // SIDECARS_A_PROCESS
    shares = [(range(index * POD, size, count * POD), size, mismatch, stopped_at, ports) for index in range(count)]
    replays = [multiprocessing.Process(target=replay, args=share, daemon=True) for share in shares]
    for replaying in replays:
        replaying.start()
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "targets.json")).write_text(json.dumps([{"targets": ports.get()} for _ in replays]))
        with serve(Path(folder), f"--sidecars=file:{listed}", FR_EXPORTER_DUMP_DIR="", FR_EXPORTER_STATS_DIR="") as hub:
            process = psutil.Process(hub.process.pid)
            wait_for(lambda: [job["ranks_in_sight"] for job in hub.report()["jobs"]] == [size], "every rank", 600)
            time.sleep(seconds / 3)
            began, before = time.monotonic(), sum(process.cpu_times()[:2])
            time.sleep(seconds)
            cores = (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)
            healthy_mb = process.memory_info().rss / 1e6

            delays, hung_mb = [], 0.0
            for turn in range(hangs):
                time.sleep(turn * seconds / 7)  # so that the hangs begin at different moments between two polls
                delays.append(hang(hub, stopped_at, "mismatch" if mismatch else "absent"))
                hung_mb = max(hung_mb, process.memory_info().rss / 1e6)
                stopped_at.value = 0.0
                wait_for(lambda: verdicts(hub)[-1]["state"] == "healthy", "the job to go on", 600)
    for replaying in replays:
        replaying.kill()
    print(
        f"{size:,} ranks, load {os.getloadavg()[0]:.1f}: healthy {cores:.2f} cores and {healthy_mb:.0f} MB; hangs "
        f"named {', '.join(f'{delay:.1f}' for delay in delays)} s after the sidecars knew, in {hung_mb:.0f} MB",
        flush=True,
    )
    targets.at_most("cores, healthy", cores, 0.5)
    targets.at_most("memory", hung_mb, 1000 if size <= 16_384 else 2000, " MB")
    if size in TARGET_SECONDS:
        targets.at_most("from the sidecars' knowing to the hub's", max(delays), TARGET_SECONDS[size], " s")


def verdicts(hub) -> list[dict]:
    return [line for line in hub.log() if "culprits" in line]


def hang(hub, stopped_at, cause: str) -> float:
    stopped_at.value = time.time()
    culprits = wait_for(lambda: verdicts(hub)[-1]["culprits"], "the culprit", 600)
    assert culprits == [{"rank": CULPRIT, "cause": cause}], culprits
    return time.time() - stopped_at.value - STALL_AFTER


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[16_384])
    parser.add_argument("--seconds", type=float, default=30, help="over which the healthy cost is taken")
    parser.add_argument("--hangs", type=int, default=3)
    parser.add_argument("--mismatch", action="store_true")
    args, targets = parser.parse_args(), Targets()
    for ranks in args.ranks:
        measure(ranks, args.seconds, args.hangs, args.mismatch, targets)
    raise SystemExit(bool(targets.missed))
