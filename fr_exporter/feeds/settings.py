"""The settings that say where the feeds look, and how much they read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fr_exporter import torch_settings
from fr_exporter.recorder.dumps.names import Naming
from fr_exporter.recorder.refusal import Limits
from fr_exporter.stats.layout import EVIDENCE_FOLDER


@dataclass(frozen=True)
class Root:
    """A dump directory."""

    path: str
    only: tuple[str, ...] = ()  # in a folder shared with other things, how the names to look at begin


class Worker(NamedTuple):
    """A process that serves PyTorch's control plane."""

    rank: int
    address: str  # unix:PATH or http://HOST:PORT


@dataclass(frozen=True)
class Settings:
    roots: tuple[Root, ...] = ()
    stats_dir: str | None = None
    workers: tuple[Worker, ...] = ()
    training_job: str = ""
    stall_after: float = 10.0
    naming: Naming = field(default_factory=Naming)
    limits: Limits = field(default_factory=Limits)
    folders: Literal["auto", "join", "apart"] = "auto"  # whether folders of dumps are one world
    world_size: int = 0  # for dumps and logs that do not state it
    max_jobs: int = 256
    decode_workers: int = 1
    rescan_seconds: float = 5.0
    keep_ended_seconds: float = 600.0
    local_ranks_only: bool = False
    by_user: bool = False  # a job's name begins with the owner of its stats files
    since: float = 0.0  # files last written before then belong to earlier jobs
    pod: str = ""
    node: str = ""
    note: str = ""


def pytorch_roots(environ: Mapping[str, str]) -> tuple[Root, ...]:
    """Where PyTorch writes, by its own variables and the defaults of each version."""
    if variable := torch_settings.prefix_variable(environ):
        folder, name = os.path.split(environ[variable])
        return (Root(os.path.abspath(folder), (name, f"{EVIDENCE_FOLDER}/") if name else ()),)
    names: dict[str, list[str]] = {}
    for folder, name in map(os.path.split, torch_settings.default_prefixes(environ)):
        names.setdefault(folder, []).append(name)
    return tuple(Root(folder, (*own, f"{EVIDENCE_FOLDER}/")) for folder, own in names.items())
