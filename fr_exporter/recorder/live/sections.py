"""The rank sections of a stats file, checked and turned into the model's terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fr_exporter import backends
from fr_exporter.model.rank import End, Ending, Group
from fr_exporter.model.text import clean
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.frames import read_frames
from fr_exporter.recorder.groups import Declared, from_runs, label_groups
from fr_exporter.recorder.live import schema
from fr_exporter.recorder.live.checked import checked

_PEER_ERROR = re.compile(
    r"Dist(Backend|Network|Store)?Error|RayActorError|ActorDiedError|gloo/|NCCL (error|communicator)"
    r"|DeepEP.* timeout|GetTimeoutError|The file lock .* could not be acquired"
)
# A loader's socket or the user's own `raise` can say these too.
_PERHAPS_PEER_ERROR = re.compile(
    r"\[Rank \d+\]|Connection (closed|reset) by peer|Broken pipe|Application timeout caused pair closure"
)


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


def read_process(raw: Any) -> schema.ProcessSection:
    return checked(raw, schema.ProcessSection)


def read_pulse(raw: Any) -> schema.HeartbeatSection:
    return checked(raw, schema.HeartbeatSection)


def read_pause(raw: Any) -> schema.Pause:
    return checked(raw, schema.Pause)


def read_identity(raw: Any) -> Identity:
    section = checked(raw, schema.RankSection)
    rows = section.groups
    declared = tuple(map(_declared, rows))
    groups = tuple(label_groups(section.rank, declared))
    return Identity(
        epoch=section.epoch,
        world=clean(str(section.world)),
        attempt=clean(str(section.attempt)),
        rank=section.rank,
        size=section.size,
        local_rank=section.local_rank,
        gpu_uuid=clean(section.gpu_uuid),
        dump_path=section.dump_path.replace("\0", ""),
        started_at=section.started,
        launch=clean(str(section.launch)),
        blind_to_batches=any(d.backend.is_blind_to_batches(section.torch) for d in declared),
        thread=str(section.thread),
        declared=declared,
        groups=groups,
        background=frozenset(g.label for d, g in zip(declared, groups, strict=True) if d.key in section.background),
        timeouts=tuple(row.timeout or None for row in rows),
        links={(d.backend.name, row.id): d.name for d, row in zip(declared, rows, strict=True) if row.id is not None},
    )


def _declared(row: schema.GroupRow) -> Declared:
    return Declared(backends.find(row.backend, bool(row.hooked)), str(row.name), row.desc, from_runs(row.members))


def read_stack(raw: Any) -> Stack:
    section = checked(raw, schema.StackSection)
    return Stack(
        section.epoch,
        section.progress,
        read_frames(section.frames),
        section.names,
        read_frames(section.helpers),
        section.worker,
        section.since,
        section.handling_sigterm,
        read_frames(section.worker_frames),
    )


def read_end(raw: Any) -> tuple[int, End]:
    """With the epoch of the world that ended."""
    section = checked(raw, schema.EndSection)
    if not section.error:
        how = Ending.CLEAN
    elif section.error.startswith(("KeyboardInterrupt", "SignalException")):
        how = Ending.TERMINATED
    else:
        how = Ending.LOST_PEER if _lost_a_peer(section) else Ending.CRASHED
    detail = clean(section.error.partition("\n")[0], 200)
    return section.epoch, End(how, section.at, section.at, detail, section.status, read_frames(section.frames))


def _lost_a_peer(end: schema.EndSection) -> bool:
    """Whether the error means that a peer has gone. torch's C++ raises a RuntimeError on whatever line called it."""
    in_torch_distributed = "/torch/distributed/" in end.raised_in
    out_of_torch = end.error.startswith("RuntimeError") and (in_torch_distributed or not end.by_statement)
    return bool(_PEER_ERROR.search(end.error) or (out_of_torch and _PERHAPS_PEER_ERROR.search(end.error)))
