"""Simulated costs against the truth, and half an hour of even jobs: `python -m benchmarks.speed_accuracy`."""

import argparse
import random

from benchmarks.measure import Targets
from tests.support.slow_jobs import Job, Run, by_chance, on, slow_gpu

SHAPES = {
    "DDP": Job(),
    "FSDP": Job(layers=8),
    "FSDP that waits for its links": Job(layers=8, prefetch=0.36),
    "mesh": Job(replicas=2, shards=2, layers=4),
    "pipeline": Job(replicas=2, stages=2),
    "deep pipeline": Job(replicas=2, stages=4, microbatches=8),
    "3D": Job(replicas=2, shards=2, stages=2),
}


def causes(job: Job, dice: random.Random) -> dict[str, dict[str, object]]:
    rank, seconds = {dice.randrange(job.size)}, dice.uniform(0.08, 0.4)
    return {
        "slow_gpu": {"work": slow_gpu(rank, dice.uniform(1.4, 2.2))},
        "slow_link": {"link": on(rank, seconds)},
        "data_loader": {"loader": on(dice.choice([rank, None]), seconds)},
        "host_code": {"host": on(dice.choice([rank, None]), seconds)},
        "garbage_collection": {"collection": by_chance(0.1, 2 * seconds, job.seed)},
        "uneven_work": {"unevenness": dice.uniform(0.3, 0.5)},
    } | ({"heavy_last_stage": {"heavy_last_stage": dice.uniform(1.5, 2.5)}} if job.stages > 1 else {})


def errors(seeds: int) -> dict[str, list[float]]:
    """Each cost is measured a minute after it has begun."""
    found: dict[str, list[float]] = {}
    for seed in range(seeds):
        for name, shape in SHAPES.items():
            job = shape.but(seed=seed)
            for cause, changes in causes(job, random.Random(f"{name} {seed}")).items():
                run = Run(job)
                run.advance(14)
                first = run.step + 1
                shares = {cost.cause.value: cost.share for cost in run.advance(60, **changes).costs}
                steps = range(first, run.step + 1)
                true = 1 - job.step_seconds(steps) / run.job.step_seconds(steps)
                cause = cause.replace("_last", "")
                found.setdefault(cause, []).append(max([abs(shares.pop(cause, 0.0) - true), *shares.values()]))
    return found


def false_findings(job: Job, minutes: float) -> tuple[int, int]:
    """How many assessments would have alerted or accused a machine, and of how many."""

    def pause(rank: int, step: int) -> float:
        warm_up, evaluation, checkpoint = step < 6, step % 100 == 0, step % 1000 == 0 and rank == 0
        return 5.0 * warm_up + 6.0 * evaluation + 40.0 * checkpoint

    run = Run(job.but(noise=0.04, pause=pause, collection=by_chance(0.002, 0.2, job.seed), loader=on(None, 0.003)))
    run.advance(60 * minutes)
    wrong = [speed for speed in run.seen if speed.lastingly_slow or any(c.cause.is_hardware for c in speed.costs)]
    return len(wrong), len(run.seen)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=30)
    args, targets = parser.parse_args(), Targets()
    for cause, own in errors(args.seeds).items():
        targets.at_most(f"{cause}, the worst of {len(own)} (mean {sum(own) / len(own):.3f})", max(own), 0.05)
    for name, shape in SHAPES.items():
        wrong, assessments = false_findings(shape, args.minutes)
        targets.at_most(f"an even {name} job, alerts and accusations in {assessments} assessments", wrong, 0)
    raise SystemExit(bool(targets.missed))
