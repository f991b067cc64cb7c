"""The rank sections of a stats file, decoded. Any language can write them, so nothing is taken on trust."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fr_exporter import backends
from fr_exporter.model.rank import End, Ending, Group
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.dumps.document import Status, whole
from fr_exporter.recorder.dumps.dump import read_frames
from fr_exporter.recorder.groups import Declared, from_runs, label_groups
from fr_exporter.recorder.live.records import amount, count
from fr_exporter.recorder.refusal import Limits

_PEER_ERROR = re.compile(
    r"Dist(Backend|Network|Store)?Error|RayActorError|ActorDiedError|gloo/|NCCL (error|communicator)"
    r"|DeepEP.* timeout|GetTimeoutError|The file lock .* could not be acquired"
)
# A loader's socket or the user's own `raise` can say these too.
_PERHAPS_PEER_ERROR = re.compile(
    r"\[Rank \d+\]|Connection (closed|reset) by peer|Broken pipe|Application timeout caused pair closure"
)


@dataclass(frozen=True, slots=True)
class Process:
    job: str
    host: str
    pid: int
    parent: int
    started_at: float


@dataclass(frozen=True, slots=True)
class Identity:
    epoch: int  # counts the process's worlds; the other sections carry it too
    world: str
    attempt: str
    rank: int
    size: int
    local_rank: int | None
    gpu_uuid: str
    dump_path: str
    started_at: float
    thread: str
    declared: tuple[Declared, ...]
    groups: tuple[Group, ...]  # one for each of `declared`
    timeouts: tuple[float | None, ...]
    background: frozenset[str]  # labels of the groups that the probe leaves out of its progress
    links: Mapping[tuple[str, int], str]  # backend and pg_id: name, where the backend tells
    launch: str = ""
    blind_to_batches: bool = False  # its recorder shows a batch of sends and receives as finished at once


@dataclass(frozen=True, slots=True)
class Pulse:
    epoch: int
    at: float
    progress: int
    idle_seconds: float
    recorder: str
    problem: str  # why the recorder is not on
    busy: bool
    status: Mapping[tuple[str, int], Status]  # by backend and pg_id
    calls: Mapping[str, int]  # by "backend:name": the group's own sequence number
    waiting_seconds: float
    cpu_seconds: float
    replays: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)  # likewise: launched, and finished


@dataclass(frozen=True, slots=True)
class Stack:
    epoch: int
    progress: int
    frames: tuple[Frame, ...]
    names: tuple[str, ...]
    helpers: tuple[Frame, ...]  # the innermost frames of other threads that are inside torch.distributed
    worker: int = 0  # the pid of the DataLoader worker that it waits for
    since: float = 0.0  # how long the rank had been idle when it was last seen somewhere new
    handles_sigterm: bool = False
    worker_frames: tuple[Frame, ...] = ()  # as that worker has told them


@dataclass(frozen=True, slots=True)
class Pause:
    reason: str
    until: float


def read_process(raw: Any) -> Process:
    job, host = clean(str(raw.get("job") or "")), clean(str(raw.get("host") or ""))
    return Process(job, host, count(raw.get("pid", 0)), count(raw.get("parent", 0)), amount(raw.get("started", 0)))


def read_identity(raw: Any) -> Identity:
    rank, size = count(raw["rank"]), count(raw["size"])
    if not rank < size <= Limits.ranks:
        raise ValueError(f"rank {rank} of {size} is not possible, or over the limit of {Limits.ranks}")
    rows = raw["groups"]
    declared = tuple(map(_declared, rows))
    groups, background = tuple(label_groups(rank, declared)), set(map(str, raw.get("background", ())))
    return Identity(
        epoch=count(raw["epoch"]),
        world=clean(str(raw["world"])),
        attempt=clean(str(raw.get("attempt") or "")),
        rank=rank,
        size=size,
        local_rank=None if raw.get("local_rank") is None else count(raw["local_rank"]),
        gpu_uuid=clean(str(raw.get("gpu_uuid") or "")),
        dump_path=str(raw.get("dump_path") or "").replace("\0", ""),
        started_at=amount(raw["started"]),
        launch=clean(str(raw.get("launch") or "")),
        blind_to_batches=any(d.backend.is_blind_to_batches(str(raw.get("torch"))) for d in declared),
        thread=str(raw.get("thread", "")),
        declared=declared,
        groups=groups,
        background=frozenset(group.label for d, group in zip(declared, groups, strict=True) if d.key in background),
        timeouts=tuple(amount(g.get("timeout") or 0) or None for g in rows),
        links={
            (d.backend.name, count(g["id"])): d.name
            for d, g in zip(declared, rows, strict=True)
            if g.get("id") is not None
        },
    )


def _declared(row: Any) -> Declared:
    backend = backends.find(str(row["backend"]), bool(row.get("hooked")))
    return Declared(backend, str(row["name"]), str(row["desc"]), from_runs(row["members"]))


def read_pulse(raw: Any) -> Pulse:
    return Pulse(
        epoch=count(raw["epoch"]),
        at=amount(raw["at"]),
        progress=count(raw["progress"]),
        idle_seconds=amount(raw["idle"]),
        recorder=raw["recorder"] if raw["recorder"] in ("on", "off") else "unavailable",
        problem=clean(str(raw.get("problem") or ""), 300),
        busy=bool(raw.get("busy")),
        status={
            (str(backend), int(pg_id)): Status(*map(whole, counters))
            for backend, groups in raw["status"].items()
            for pg_id, counters in groups.items()
        },
        calls={str(group): count(number) for group, number in raw["calls"].items()},
        waiting_seconds=amount(raw.get("waiting", 0)),
        cpu_seconds=amount(raw.get("cpu", 0)),
        replays={
            str(group): (count(launched), None if finished is None else count(finished))
            for group, (launched, finished) in raw.get("replays", {}).items()
        },
    )


def read_stack(raw: Any) -> Stack:
    return Stack(
        count(raw["epoch"]),
        count(raw["progress"]),
        read_frames(raw["frames"]),
        tuple(map(str, raw["names"])),
        read_frames(raw.get("helpers", ())),
        count(raw.get("worker") or 0),
        since=amount(raw.get("since", 0)),
        handles_sigterm=bool(raw.get("handling_sigterm")),
        worker_frames=read_frames(raw.get("worker_frames", ())),
    )


def read_pause(raw: Any) -> Pause:
    return Pause(clean(str(raw["reason"])) or "pause", amount(raw["until"]))


def read_end(raw: Any) -> tuple[int, End]:
    """With the epoch of the world that ended."""
    at, error = amount(raw["at"]), str(raw.get("error") or "")
    if not error:
        how = Ending.CLEAN
    elif error.startswith(("KeyboardInterrupt", "SignalException")):
        how = Ending.TERMINATED
    else:
        how = Ending.LOST_PEER if _lost_a_peer(error, raw) else Ending.CRASHED
    status, frames = raw.get("status"), read_frames(raw.get("frames", ()))
    detail = clean(error.partition("\n")[0], 200)
    return count(raw["epoch"]), End(how, at, at, detail, None if status is None else int(status), frames)


def _lost_a_peer(error: str, raw: Any) -> bool:
    """Out of torch's C++ comes a RuntimeError, on whatever line called it."""
    in_torch_distributed = "/torch/distributed/" in str(raw.get("raised_in", ""))
    out_of_torch = error.startswith("RuntimeError") and (in_torch_distributed or not raw.get("by_statement"))
    return bool(_PEER_ERROR.search(error) or (out_of_torch and _PERHAPS_PEER_ERROR.search(error)))
