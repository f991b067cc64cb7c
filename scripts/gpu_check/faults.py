"""Faults, one after another in one job. The faulty rank must be named, and no other ever."""

import os
import time
from collections.abc import Iterator

from gpu_check.running import STALL_AFTER, Failed, Job, Machine, Skipped, job

CAUSES = {"stuck": "absent", "gil": "unresponsive", "gpu": "frozen", "kill": "dead", "wrong-order": "deadlock"}
_GUILTY = 1
_PATIENCE_SECONDS = STALL_AFTER + 15


def hangs(machine: Machine) -> Iterator[str]:
    on_device = ["gpu"] if machine.backend == "nccl" else []
    return _in_one_job(machine, max(machine.gpus, 2), ["stuck", "gil", *on_device, "kill"])


def hang_in_replays(machine: Machine) -> Iterator[str]:
    return _in_one_job(machine, 2, ["stuck"], "--graph")


def deadlock(machine: Machine) -> Iterator[str]:
    if machine.backend == "nccl" and machine.gpus < 4:
        raise Skipped("needs 4 GPUs")
    return _in_one_job(machine, 4, ["wrong-order"])


def _in_one_job(machine: Machine, ranks: int, faults: list[str], *flags: str) -> Iterator[str]:
    with job(machine, ranks, *flags) as running:
        try:
            running.advance(20)
        except Failed as failure:
            if any(words in line for line in running.output() for words in ("Duplicate GPU", "the same GPU")):
                raise Skipped("this NCCL allows no two ranks on one GPU; 2.30 and later do") from failure
            raise
        if machine.backend == "nccl":
            contexts = (running.home / f"contexts-{_GUILTY}").read_text().split()
            yield f"rank {_GUILTY} uses GPU {_GUILTY % machine.gpus}, and has a CUDA context on {', '.join(contexts)}"
        for fault in faults:
            running.wait_for(lambda: [world["state"] for world in running.worlds()] == ["healthy"], "health", 30)
            yield _named(running, fault)
            if fault in ("stuck", "gil", "gpu"):
                _release(running, fault)


def _named(running: Job, fault: str) -> str:
    (running.home / "draft").write_text(fault)
    (running.home / "draft").rename(running.home / f"order-{_GUILTY}")
    began = time.monotonic()
    world = running.wait_for(
        lambda: next((world for world in running.worlds() if world["culprits"]), None),
        f"the fault `{fault}` to be named",
        _PATIENCE_SECONDS,
        alive=fault != "kill",
    )
    seconds = time.monotonic() - began
    if others := running.ever_blamed() - {_GUILTY}:
        raise Failed(f"{fault}: rank {min(others)} was blamed, and the fault is rank {_GUILTY}'s")
    if [(culprit["rank"], culprit["cause"]) for culprit in world["culprits"]] != [(_GUILTY, CAUSES[fault])]:
        raise Failed(f"{fault}: expected rank {_GUILTY}, {CAUSES[fault]}; the exporter says: {world['summary']}")
    if fault == "stuck" and (world["culprits"][0]["now_in"] or {}).get("function") != "stuck_in_python":
        raise Failed(f"stuck: the line is wrong: {world['summary']}")
    return f"{fault}: rank {_GUILTY} of {len(running.ranks)} is {CAUSES[fault]}, after {seconds:.1f} s"


def _release(running: Job, fault: str) -> None:
    if fault == "gil":
        os.close(os.open(running.home / "gil", os.O_WRONLY | os.O_NONBLOCK))
    (running.home / f"began-{_GUILTY}").unlink()
    running.advance(60)  # a death within moments of a hang is rightly put down to that hang
