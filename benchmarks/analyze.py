"""Times the whole `fr-exporter analyze` process against a bare unpickle, and against the other analysers.

The targets are for CPU time, summed over the workers, which depends little on what else the machine does.

python -m benchmarks.analyze [--torchfrtrace] [--nvidia UNZIPPED_WHEEL]
"""

import argparse
import json
import os
import pickle
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Run, Targets, run
from benchmarks.synthetic import culprit_of, write_job
from tests.support.exporter import COMMAND

SHAPES = ((1024, 2000), (16384, 200), (64, 20000))
PEERS_SHAPE = (256, 2000)  # torchfrtrace holds every frame of every rank in memory


def timed(command: list[object], **options: object) -> tuple[Run, float]:
    """With its CPU seconds."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    return run(command, **options), used() - before


def bare_unpickle(folder: Path) -> float:
    """CPU seconds for all the files, from 64 of them."""
    files = sorted(folder.iterdir())
    sample, began = files[:: max(len(files) // 64, 1)], time.process_time()
    for file in sample:
        pickle.loads(file.read_bytes())
    return (time.process_time() - began) * len(files) / len(sample)


def analyze(folder: Path, size: int, entries: int, targets: Targets) -> tuple[Run, float]:
    write_job(folder, size, entries)
    ours, cpu = timed([*COMMAND, "analyze", folder, "--json"])
    (job,) = json.loads(ours.output)["jobs"]
    named = {culprit["rank"] for culprit in job["culprits"]}
    print(f"{size} x {entries}: {cpu:.2f} s of CPU, {ours.seconds:.2f} s elapsed, {ours.megabytes:.0f} MB")
    targets.at_most("ranks named wrongly", len(named ^ {culprit_of(size)}), 0)
    return ours, cpu


def compare_peers(args: argparse.Namespace, folder: Path, targets: Targets) -> None:
    peers = []
    if args.torchfrtrace:
        peers.append(("torchfrtrace", 20, [Path(sys.executable).with_name("torchfrtrace"), folder], None))
    if args.nvidia:
        module = "nvidia_resiliency_ext.attribution.trace_analyzer.fr_attribution"
        command = [sys.executable, "-m", module, "--fr-path", folder, "--emit-stdout"]
        peers.append(("NVIDIA's analyser", 12, command, os.environ | {"PYTHONPATH": args.nvidia}))
    _, cpu = analyze(folder, *PEERS_SHAPE, targets)
    for name, factor, command, environment in peers:
        theirs, their_cpu = timed(command, env=environment)
        print(f"     {name}: {their_cpu:.1f} s of CPU, {theirs.seconds:.1f} s elapsed, {theirs.megabytes:.0f} MB")
        print(f"     that is {their_cpu / cpu:.1f} times ours; it ends: {theirs.output[-600:]!r}")
        targets.at_most(f"our time as a share of {name}'s", cpu / their_cpu, round(1 / factor, 4))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--torchfrtrace", action="store_true")
    parser.add_argument("--nvidia")
    args, targets, first = parser.parse_args(), Targets(), None
    for size, entries in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            (ours, cpu), bare = analyze(Path(name), size, entries, targets), bare_unpickle(Path(name))
        print(f"     bare unpickle: {bare:.2f} s of CPU")
        targets.at_most("memory", ours.megabytes, 1000 if first else 400, " MB")
        if first:
            targets.at_most("time per entry over the first shape's", cpu / (size * entries) / first, 1.5)
        else:
            first = cpu / (size * entries)
            targets.at_most("time over the bare unpickle", cpu / bare, 1.1)
    if args.torchfrtrace or args.nvidia:
        with tempfile.TemporaryDirectory() as name:
            compare_peers(args, Path(name), targets)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
