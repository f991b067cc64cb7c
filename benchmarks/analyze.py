"""`fr-exporter analyze`, whole process, against a bare unpickle and against the other analysers.

python -m benchmarks.analyze [--torchfrtrace] [--nvidia UNZIPPED_WHEEL]
"""

import argparse
import json
import os
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Targets, run
from benchmarks.synthetic import culprit_of, write_job
from tests.support.exporter import COMMAND

SHAPES = ((1024, 2000), (16384, 200), (64, 20000))
REPEATS = 2


def bare_unpickle(folder: Path) -> float:
    began = time.perf_counter()
    for file in folder.iterdir():
        pickle.loads(file.read_bytes())
    return time.perf_counter() - began


def compare_peers(args: argparse.Namespace, folder: Path, ours: float, targets: Targets) -> None:
    peers = []
    if args.torchfrtrace:
        peers.append(("torchfrtrace", 20, [Path(sys.executable).with_name("torchfrtrace"), folder], None))
    if args.nvidia:
        module = "nvidia_resiliency_ext.attribution.trace_analyzer.fr_attribution"
        command = [sys.executable, "-m", module, "--fr-path", folder, "--emit-stdout"]
        peers.append(("NVIDIA's analyser", 12, command, os.environ | {"PYTHONPATH": args.nvidia}))
    for name, factor, command, environment in peers:
        theirs = run(command, env=environment)
        print(f"     {name}: {theirs.seconds:.1f} s, {theirs.megabytes:.0f} MB; it ends: {theirs.output[-600:]!r}")
        targets.at_most(f"our time as a share of {name}'s", ours / theirs.seconds, round(1 / factor, 4))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--torchfrtrace", action="store_true")
    parser.add_argument("--nvidia")
    args, targets, reference = parser.parse_args(), Targets(), 0.0
    for size, entries in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            write_job(folder := Path(name), size, entries)
            pairs = [(bare_unpickle(folder), run([*COMMAND, "analyze", folder, "--json"])) for _ in range(REPEATS)]
            bare, ours = statistics.median(b for b, _ in pairs), statistics.median(r.seconds for _, r in pairs)
            (job,) = json.loads(pairs[0][1].output)["jobs"]
            named = [culprit["rank"] for culprit in job["culprits"]]
            print(f"{size} x {entries}: analyze {ours:.2f} s, bare unpickle {bare:.2f} s, culprits {named}")
            targets.at_most("ranks named wrongly", len(set(named) ^ {culprit_of(size)}), 0)
            targets.at_most("memory", max(r.megabytes for _, r in pairs), 1000 if reference else 400, " MB")
            if reference:
                targets.at_most("time per entry over the first shape's", ours / (size * entries) / reference, 1.5)
            else:
                reference = ours / (size * entries)
                targets.at_most("time over the bare unpickle", ours / bare, 1.25)
                compare_peers(args, folder, ours, targets)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
