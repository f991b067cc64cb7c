"""Runs `fr-exporter demo`: serves the recorded hang, or starts a live job with a fault."""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from fr_exporter.cli.flags.parser import Parser, UsageError, count, seconds
from fr_exporter.cli.serve import command as serve
from fr_exporter.feeds.settings import Root, Settings

FAULTS = {
    "loader": "gets stuck as it fetches a batch",
    "gil": "gets stuck with the GIL held",
    "stop": "is stopped by a signal",
    "kill": "is killed",
    "wrong-op": "calls another collective than its peers",
    "wrong-order": "calls its collectives in another order",
    "slow": "begins to take longer over each batch",
    "none": "goes on like the others",
}
RECORDING = Path(__file__).with_name("recording")


def configure(parser: Parser) -> None:
    parser.flag("--live", action="store_true", help="run a real job, which needs torch, instead of the recording")
    parser.flag("--fault", choices=tuple(FAULTS), default="loader", help="with --live: what the middle rank does wrong")
    parser.flag("--ranks", type=count, metavar="N", default=4, help="with --live: how many")
    parser.flag(
        "--stall-after", type=seconds, metavar="SECONDS", default=10.0, help="with --live: until a stall counts"
    )
    serve.add_serving_flags(parser)


def main(args: argparse.Namespace) -> int:
    if args.live and importlib.util.find_spec("torch") is None:
        raise UsageError("--live needs torch in this environment; without --live a recording is served")
    with tempfile.TemporaryDirectory(prefix="fr-exporter-demo-") as home:
        if not args.live:
            unpack_recording(Path(home))
            note = "This is a recording of a real gloo job, not a live one. For that, run: fr-exporter demo --live"
            return serve.serve(Settings(roots=(Root(home),), note=note), args)
        note = f"A live demo job. At step 100, rank {args.ranks // 2} {FAULTS[args.fault]}."
        settings = Settings((Root(f"{home}/dumps"),), f"{home}/stats", stall_after=args.stall_after, note=note)
        with live_job(Path(home), args.ranks, "--fault", args.fault):
            return serve.serve(settings, args)


def unpack_recording(folder: Path) -> None:
    """Copies the recording and restores its file times, which say how long the stall had lasted."""
    for source in RECORDING.glob("rank_*.json"):
        (folder / source.name).write_bytes(source.read_bytes())
        taken = json.loads(source.read_bytes())["at"]
        os.utime(folder / source.name, (taken, taken))


@contextlib.contextmanager
def live_job(home: Path, ranks: int, *flags: str, name: str = "demo-live") -> Iterator[subprocess.Popen[bytes]]:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    command = [
        *(sys.executable, "-m", "fr_exporter", "run", f"--dump-dir={home}/dumps", f"--stats-dir={home}/stats"),
        *(f"--training-job={name}", "--", sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--master-addr=127.0.0.1", f"--master-port={port}", "-m", "fr_exporter.cli.demo.job", *flags),
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "FR_EXPORTER_SERVE": ""}
    job = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        yield job
    finally:  # a stopped or stuck rank would outlast its launcher's polite attempts
        family = psutil.Process(job.pid).children(recursive=True) if job.poll() is None else []
        job.kill()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        job.wait()
        psutil.wait_procs(family, timeout=2)
