"""`fr-exporter analyze`, whole process, against a bare unpickle and against the other analysers.

The targets are for elapsed time on two idle cores. CPU time, summed over the workers, is printed beside it.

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


def timed(command: list[object], **options: object) -> tuple[Run, float]:
    """With its CPU seconds."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    return run(command, **options), used() - before


def bare_unpickle(folder: Path) -> float:
    """CPU seconds, which are its elapsed time on an idle core."""
    began = time.process_time()
    for file in folder.iterdir():
        pickle.loads(file.read_bytes())
    return time.process_time() - began


def compare_peers(args: argparse.Namespace, folder: Path, ours: Run, cpu: float, targets: Targets) -> None:
    peers = []
    if args.torchfrtrace:
        peers.append(("torchfrtrace", 20, [Path(sys.executable).with_name("torchfrtrace"), folder], None))
    if args.nvidia:
        module = "nvidia_resiliency_ext.attribution.trace_analyzer.fr_attribution"
        command = [sys.executable, "-m", module, "--fr-path", folder, "--emit-stdout"]
        peers.append(("NVIDIA's analyser", 12, command, os.environ | {"PYTHONPATH": args.nvidia}))
    for name, factor, command, environment in peers:
        theirs, their_cpu = timed(command, env=environment)
        print(f"     {name}: {theirs.seconds:.1f} s, {theirs.megabytes:.0f} MB; it ends: {theirs.output[-600:]!r}")
        print(f"     its CPU time: {their_cpu:.1f} s, {their_cpu / cpu:.1f} times ours")
        targets.at_most(f"our time as a share of {name}'s", ours.seconds / theirs.seconds, round(1 / factor, 4))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--torchfrtrace", action="store_true")
    parser.add_argument("--nvidia")
    args, targets, first = parser.parse_args(), Targets(), None
    for size, entries in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            write_job(folder := Path(name), size, entries)
            bare, (ours, cpu) = bare_unpickle(folder), timed([*COMMAND, "analyze", folder, "--json"])
            (job,) = json.loads(ours.output)["jobs"]
            named = [culprit["rank"] for culprit in job["culprits"]]
            print(f"{size} x {entries}: analyze {ours.seconds:.2f} s ({cpu:.2f} s of CPU), bare unpickle {bare:.2f} s")
            targets.at_most("ranks named wrongly", len(set(named) ^ {culprit_of(size)}), 0)
            targets.at_most("memory", ours.megabytes, 1000 if first else 400, " MB")
            each, cpu_each = ours.seconds / (size * entries), cpu / (size * entries)
            if first:
                print(f"     CPU time per entry over the first shape's: {cpu_each / first[1]:.2f}")
                targets.at_most("time per entry over the first shape's", each / first[0], 1.5)
            else:
                first = each, cpu_each
                targets.at_most("time over the bare unpickle, of dumps without frames", ours.seconds / bare, 1.1)
                compare_peers(args, folder, ours, cpu, targets)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
