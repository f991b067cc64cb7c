"""A world's speed in words: the same sentences on the page, in the log and in /api/v1/jobs."""

from typing import Any

from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.speed import Cost, SlowCause, Speed, Unexplained
from fr_exporter.model.verdict import State
from fr_exporter.report.rank_ranges import named

LEADING_SHARE = 0.1  # from which a cost comes first on the page
_SHOWN = 2

NAMES = {
    SlowCause.SLOW_GPU: "a slow GPU",
    SlowCause.SLOW_LINK: "a slow link",
    SlowCause.DATA_LOADER: "the DataLoader",
    SlowCause.HOST_CODE: "code on the host",
    SlowCause.GARBAGE_COLLECTION: "garbage collection",
    SlowCause.HEAVY_STAGE: "a heavy stage",
    SlowCause.UNEVEN_WORK: "uneven work",
}
_NEXT_STEPS = {
    SlowCause.SLOW_GPU: "Check the GPU's clocks with `nvidia-smi -q -d CLOCK,PERFORMANCE`. Unless the job gives that "
    "rank more work than its peers, replace the node.",
    SlowCause.SLOW_LINK: "Check the links' rates and error counters with `ibstat` or `ethtool -S`, and look for "
    "another job that has begun to share them.",
    SlowCause.DATA_LOADER: "Raise `num_workers` or `prefetch_factor`, or check the storage that the batches come from.",
    SlowCause.HOST_CODE: "Run that code less often, or move it to another thread or process.",
    SlowCause.GARBAGE_COLLECTION: "Call `gc.disable()`, and then `gc.collect()` every few hundred steps, at the same "
    "step on every rank.",
    SlowCause.HEAVY_STAGE: "Move layers from that stage to the others.",
    SlowCause.UNEVEN_WORK: "Give the replicas equal work in each step, for example by packing sequences.",
}
_DOUBTS = {
    SlowCause.HEAVY_STAGE: "With only one rank in that stage",
    SlowCause.UNEVEN_WORK: "Since some ranks are the slowest more often than others",
}
_UNEXPLAINED = {
    Unexplained.MEASURING: "Too few steps have been traced to tell why.",
    Unexplained.MORE_WORK: "Every GPU takes longer over its work. Larger batches or longer sequences cannot be told "
    "from a power limit on all of them.",
    Unexplained.IN_A_GRAPH: "The time grew inside a CUDA graph or compiled code, where a slow GPU cannot be told from "
    "a slow link or from more work.",
    Unexplained.OUT_OF_SIGHT: "The ranks in sight wait for others, which a hub would see.",
    Unexplained.UNKNOWN: "No cause that is measured explains it.",
}


def seconds(value: float) -> str:
    return f"{value:.{4 if value < 0.02 else 3 if value < 0.2 else 2 if value < 10 else 1}f}"


def leads(job: WorldStatus) -> bool:
    """Whether the job's speed is the first thing to say of it. A hang always comes before."""
    speed = job.speed
    if speed is None or job.verdict.state is not State.HEALTHY or not job.is_running:
        return False
    return speed.is_degraded or any(cost.share > LEADING_SHARE for cost in (*speed.costs, *speed.hidden_costs))


def is_slow(job: WorldStatus) -> bool:
    """Whether a job that is not stuck is not to be shown as well either."""
    return leads(job) and job.speed is not None and job.speed.is_degraded


def nodes(job: WorldStatus, cost: Cost) -> list[str]:
    """Of the ranks at fault."""
    probes = filter(None, map(job.world.probe_of, cost.ranks))
    return list(dict.fromkeys(filter(None, (probe.node or probe.host for probe in probes))))


def headline(speed: Speed) -> str:
    if speed.slowed_since is not None and speed.usual_step_seconds:
        return f"Steps take {speed.step_seconds / speed.usual_step_seconds - 1:.0%} longer than usual"
    if speed.costs and not speed.hidden_costs:
        return f"Each step loses {speed.costs[0].share:.0%} to {NAMES[speed.costs[0].cause]}"
    return f"Each step loses {speed.joint_share:.0%}"


def sentences(job: WorldStatus, speed: Speed) -> str:
    told = [f"Steps take {_step(speed)}."]
    for cost in speed.costs[:_SHOWN]:
        told.append(f"{_capital(finding(job, speed, cost))}, which costs {cost.share:.0%} of each step.")
        if cost.or_else:
            told.append(f"{_DOUBTS[cost.cause]}, this cannot be told from {NAMES[cost.or_else]}.")
    if hidden := [finding(job, speed, cost) for cost in speed.hidden_costs[:_SHOWN]]:
        told.append(f"{_capital(', and '.join(hidden))}{' as well' if speed.costs else ''}.")
        told.append(f"These costs hide each other, and together come to {speed.joint_share:.0%} of each step.")
    if speed.unexplained is Unexplained.UNKNOWN and speed.first_cost:
        told.append("No cause that is measured explains the rest of the slowdown.")
    elif speed.unexplained:
        told.append(_UNEXPLAINED[speed.unexplained])
    return " ".join(told)


def finding(job: WorldStatus, speed: Speed, cost: Cost) -> str:
    """A clause that says what happens, and to whom."""
    hosts, one = nodes(job, cost), len(cost.ranks) == 1
    hosts = hosts if len(hosts) <= 2 else [hosts[0], f"{len(hosts) - 1:,} other nodes"]
    on = f" on {' and '.join(hosts)}" if hosts else ""
    who, line = f"{named(cost.ranks)}{on}" if cost.ranks else "ranks", f" in {cost.where}" if cost.where else ""
    if cost.cause is SlowCause.SLOW_GPU:
        return f"{who} {'has a slower GPU than its' if one else 'have slower GPUs than their'} peers"
    if cost.cause is SlowCause.SLOW_LINK:
        return f"{who} has a slow link" if cost.ranks else f"transfers are slow{line}"
    if cost.cause is SlowCause.DATA_LOADER:
        return f"{who} {'waits for its DataLoader' if one else 'wait for their DataLoaders'}{line}"
    if cost.cause is SlowCause.HOST_CODE:
        if speed.split and not speed.split.on_device:
            return f"{who} {'spends' if one else 'spend'} extra time{line or ' on the host'}"
        return f"{who} {'leaves its GPU' if one else 'leave their GPUs'} idle{line or ' while Python runs'}"
    if cost.cause is SlowCause.GARBAGE_COLLECTION:
        return "ranks stop for Python's garbage collector"
    if cost.cause is SlowCause.HEAVY_STAGE:
        return f"{cost.where} of the pipeline has more work than the others"
    return "ranks get uneven work and take turns at being the slowest"


def next_step(speed: Speed) -> str:
    if first := speed.first_cost:
        return _NEXT_STEPS[first.cause]
    return "Compare the job's settings and its nodes with those of before the slowdown." if speed.unexplained else ""


def closing_lines(job: WorldStatus, speed: Speed) -> list[str]:
    """For the end of a job's log."""
    total = speed.totals.total
    lost = sorted(((own, cause) for cause, own in speed.lost_seconds.items() if own), key=lambda item: -item[0])
    lost = [(own, cause) for own, cause in lost if own >= 0.01 * total]
    parts = [(NAMES[cause], own) for own, cause in lost] + [("warm-up and pauses", speed.paused_seconds)]
    parts.insert(0, ("training", max(total - sum(own for _, own in parts), 0.0)))
    lines = [
        f"The job took {speed.steps:,} steps in {total:,.0f} s. By the end a step took {_step(speed)}.",
        f"The time went to {', '.join(f'{name} ({own / total:.0%})' for name, own in parts if own >= 0.005 * total)}.",
    ]
    if lost:
        cost = speed.largest_costs[lost[0][1]]
        return [*lines, f"Fix this first: {finding(job, speed, cost)}.", _NEXT_STEPS[cost.cause]]
    if speed.unexplained and speed.unexplained is not Unexplained.MEASURING:
        return [*lines, _UNEXPLAINED[speed.unexplained]]
    return [*lines, "No lasting cost was found." if speed.split else "Too few steps were traced to look for costs."]


def document(job: WorldStatus) -> dict[str, Any] | None:
    """The `speed` of an item of /api/v1/jobs."""
    if (speed := job.speed) is None:
        return None
    usual = speed.usual_step_seconds
    return {
        "step_seconds": round(speed.step_seconds, 5),
        "usual_step_seconds": usual and round(usual, 5),
        "costs": list(map(_cost, speed.costs)),
        "hidden_costs": list(map(_cost, speed.hidden_costs)),
        "slowed_down": speed.slowed_since is not None,
        "steps": speed.steps,
        "summary": sentences(job, speed),
        "next_step": next_step(speed) or None,
    }


def _step(speed: Speed) -> str:
    usual = speed.usual_step_seconds
    up = f", up from {seconds(usual)}" if usual and speed.slowed_since is not None else ""
    return f"{seconds(speed.step_seconds)} s{up}"


def _cost(cost: Cost) -> dict[str, Any]:
    known = {"cause": cost.cause.value, "ranks": list(cost.ranks), "share": round(cost.share, 3)}
    return known | {"where": cost.where or None} | ({"or_else": cost.or_else.value} if cost.or_else else {})


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
