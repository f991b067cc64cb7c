"""What following and storing the hang of a large job costs."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Targets
from fr_exporter.analysis import Policy
from fr_exporter.incidents.store import NAME
from fr_exporter.model.snapshot import Snapshot, View
from fr_exporter.monitor.worlds import FeedTracker
from tests.incidents.scene import Run, Scene

RANKS = 16_384


def large_hang(now: float):
    """Four ranks of a real verdict's input, with one that waits copied many times."""
    seen = Run(now - 99).hung(now - 20, now)
    small = seen.world
    groups = {label: group._replace(members=range(RANKS)) for label, group in small.groups.items()}
    own = tuple(groups.values())
    ranks = {n: replace(small.ranks[2 if n == 2 else 0], rank=n, groups=own) for n in range(RANKS)}
    return replace(seen, world=replace(small, size=RANKS, ranks=ranks, groups=groups))


def main() -> bool:
    targets, now = Targets(), time.time()
    jobs = FeedTracker(Policy()).judge(View((large_hang(now),))).jobs
    with tempfile.TemporaryDirectory() as name:
        scene = Scene(now, state_dir=Path(name))
        for what, at, most in (("opening it", now, 2000), ("each later verdict", now + 1, 100)):
            began = time.thread_time()
            scene.manager.update(Snapshot(taken_at=at, jobs=jobs))
            targets.at_most(f"CPU for {what}", 1000 * (time.thread_time() - began), most, " ms")
        assert scene.manager.archive.catch_up(60)
        assert [culprit.rank for culprit in scene.incident.culprits] == [2]
        targets.at_most("the state file", Path(name, NAME).stat().st_size / 1024, 256, " kB")
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
