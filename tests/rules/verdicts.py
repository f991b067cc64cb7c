"""Snapshots with given verdicts, for the real collectors to export. The rules read nothing but the verdict.

The world has four ranks. Ranks 0 and 1 are in pod a, and 2 and 3 in pod b.
"""

from dataclasses import replace

from fr_exporter.model.rank import Group, Pending, Position, Probe, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity, Cause, Culprit, Kind, Standstill, State, Verdict
from fr_exporter.model.world import World

POD_OF = "aabb"
LINE = Frame("fetch_batch", "/code/data.py", 12)
_ALL = Group("nccl:0", "default_pg", range(4), on_device=True)


def _verdict(state, usual, odd=None, **more):
    """Rank 2 does what is `odd`."""
    activity = dict.fromkeys(range(4), usual) | {2: odd or usual}
    waiting = tuple(number for number, doing in activity.items() if doing is Activity.WAITING)
    return Verdict(state, activity=activity, waiting=waiting, **more)


HEALTHY = _verdict(State.HEALTHY, Activity.RUNNING)
PAUSED = _verdict(State.HEALTHY, Activity.WAITING, Activity.PAUSED)
FINISHED = _verdict(State.HEALTHY, Activity.EXITED)
NO_DATA = _verdict(State.NO_DATA, Activity.IDLE)


def named(due=False, cause=Cause.ABSENT, kind=Kind.HANG, line=LINE):
    culprit = Culprit(2, cause, "", kind=kind, stack=(line,), due=due)
    return _verdict(State.DESYNC, Activity.WAITING, Activity.IDLE, culprits=(culprit,), due=culprit.pages)


def stalled(due=False, odd=None, **more):
    return _verdict(State.STALLED, Activity.WAITING, odd, due=due, **more)


def still(seconds, due=False, state=State.STANDSTILL):
    """A sidecar's state is no_data."""
    return _verdict(state, Activity.IDLE, standstill=Standstill(seconds, (0, 1, 2, 3), (LINE,)), due=due)


def _rank(number, waited):
    position = Position(11, 10, 10, 10, Pending(11), timeout=100)
    probe = Probe(host=f"host-{POD_OF[number]}", gpu_uuid=f"GPU-{number}")
    sight = Sight.at(0, watched=True)
    return Rank(number, 0, waited, (_ALL,), {_ALL.label: position}, stack=(LINE,), probe=probe, sight=sight)


def sidecar(pod, verdict, *, name="llama", waited=20, source="probe", **job):
    ranks = {number: _rank(number, waited) for number in range(4) if POD_OF[number] == pod}
    own = replace(
        verdict,
        activity={number: verdict.activity[number] for number in ranks},
        waiting=tuple(number for number in verdict.waiting if number in ranks),
    )
    world = World(4, ranks, {_ALL.label: _ALL}, Coverage.OUT_OF_SCOPE)
    return Snapshot(jobs=(WorldStatus(name, "w", source, world, own, **job),), pod=pod, node=f"node-{pod}")


def hub(verdict, *, name="llama", waited=20, lost="", **job):
    """It has lost sight of the pods in `lost`."""
    ranks = {number: _rank(number, waited) for number in range(4)}
    probes = {n: replace(rank.probe, pod=POD_OF[n], node=f"node-{POD_OF[n]}") for n, rank in ranks.items()}
    world = World(
        4,
        {n: replace(rank, probe=probes[n]) for n, rank in ranks.items() if POD_OF[n] not in lost},
        {_ALL.label: _ALL},
        Coverage.UNREACHABLE,
        last_known={n: probe for n, probe in probes.items() if probe.pod in lost},
        sidecars={n: f"{probe.pod}:19870" for n, probe in probes.items()},
    )
    own = replace(verdict, activity={number: verdict.activity[number] for number in world.ranks})
    return Snapshot(jobs=(WorldStatus(name, "w", "sidecars", world, own, namespace="ml", **job),))
