"""Simulated costs against the truth, and half an hour of even jobs: `python -m benchmarks.speed_accuracy`."""

import argparse
import random
from collections import defaultdict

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


def faults(job: Job, dice: random.Random) -> dict[str, tuple[str, object]]:
    """By cause, the job's field that brings it about, and its value."""
    rank, seconds = {dice.randrange(job.size)}, dice.uniform(0.08, 0.4)
    return {
        "slow_gpu": ("work", slow_gpu(rank, dice.uniform(1.4, 2.2))),
        "slow_link": ("link", on(rank, seconds)),
        "data_loader": ("loader", on(dice.choice([rank, None]), seconds)),
        "host_code": ("host", on(dice.choice([rank, None]), seconds)),
        "garbage_collection": ("collection", by_chance(0.1, 2 * seconds, job.seed)),
        "uneven_work": ("unevenness", dice.uniform(0.3, 0.5)),
    } | ({"heavy_stage": ("heavy_last_stage", dice.uniform(1.5, 2.5))} if job.stages > 1 else {})


def worst_error(job: Job, own: dict[str, tuple[str, object]]) -> float:
    """A minute after the faults have begun. A cost that is left out is right if it is under the least share. One that
    is said to be of either of two causes is held against both together."""
    run = Run(job)
    run.advance(14)
    first = run.step + 1
    costs = run.advance(60, **dict(own.values())).costs
    steps = range(first, run.step + 1)
    seconds = run.job.step_seconds(steps)

    def true(causes: set[str]) -> float:
        fields = [own[cause][0] for cause in causes & own.keys()]
        return 1 - run.job.but(**{field: getattr(job, field) for field in fields}).step_seconds(steps) / seconds

    named = [{cost.cause.value, (cost.or_else or cost.cause).value} for cost in costs]
    errors = [abs(cost.share - true(causes)) for cost, causes in zip(costs, named, strict=True)]
    return max([0.0, *errors, *(true({cause}) - run.policy.least_share for cause in own.keys() - set().union(*named))])


def errors(seeds: int) -> dict[str, list[float]]:
    found = defaultdict(list)
    for seed in range(seeds):
        for name, shape in SHAPES.items():
            job, dice = shape.but(seed=seed), random.Random(f"{name} {seed}")
            every = faults(job, dice)
            for cause, fault in every.items():
                found[cause].append(worst_error(job, {cause: fault}))
            found["two at once"].append(worst_error(job, dict(dice.sample(list(every.items()), 2))))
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
