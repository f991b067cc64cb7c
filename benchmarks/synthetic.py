"""Writes NCCL-shaped dumps of a large hung job, 12 groups a rank. One rank never calls a tensor-parallel collective."""

import os
import pickle
import pickletools
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.story import WORLD, Recorder

TP = 8
FRAMES = 24  # of each entry, as a timeout writes them


def groups_of(rank: int, size: int) -> Iterator[tuple[str, int, range]]:
    """Description, a number for its name, and members: blocks and strides of several widths, as a mesh has."""
    yield WORLD, 0, range(size)
    widths = [min(width, size) for width in (TP, 2, 4, 16, 32, 64)]
    for index, width in enumerate(widths, 1):
        first = rank - rank % width
        yield f"block_{index}", index * size + first, range(first, first + width)
    for index, stride in enumerate((min(width, size // 2) for width in (TP, 2, 4, 16, 32)), 7):
        yield f"stride_{index}", index * size + rank % stride, range(rank % stride, size, stride)


def culprit_of(size: int) -> int:
    return size // 2 + 1


def write_job(folder: Path, size: int, entries: int, *, healthy: bool = False) -> None:
    """Each file is a template with its rank's groups put in, since building millions of entries takes minutes."""
    folder.mkdir(parents=True, exist_ok=True)
    began = time.time() - 700
    waits = {"culprit": None, "partner": "block_1", "other": WORLD}
    templates = {role: _template(entries, began, role, None if healthy else group) for role, group in waits.items()}
    texts: dict[range, str] = {}
    for rank in range(size):
        role = "culprit" if rank == culprit_of(size) else "partner" if rank // TP == culprit_of(size) // TP else "other"
        data = templates["other" if healthy else role]
        for description, number, members in groups_of(rank, size):
            text = texts.get(members) or texts.setdefault(members, str(list(members)))
            data = data.replace(_pickled(f"name of {description}"), _pickled(str(number)))
            data = data.replace(_pickled(f"['{description}']"), _pickled(text))
        (folder / f"_dump_{rank}").write_bytes(data)
        os.utime(folder / f"_dump_{rank}", (began + 650,) * 2)


def _template(entries: int, began: float, role: str, waits_in: str | None) -> bytes:
    names = [description for description, _, _ in groups_of(0, 64)]
    recorder = Recorder(0, {description: (f"name of {description}", [description]) for description in names})
    recorder.ids = {description: index for index, description in enumerate(names)}
    pattern = [*names, *["block_1"] * len(names)]
    count = 3 * entries
    for number in range(count):
        at, shape = began + 40 * number / count, (1024 * (1 + number % len(pattern)), 5120)
        entry = recorder.collective(pattern[number % len(pattern)], "all_reduce", at, [shape], "BFloat16")
        recorder.finish(entry, at + 0.001)
    if role == "other":
        recorder.finish(recorder.collective("block_1", "all_reduce", began + 41), began + 41.001)
    if waits_in:
        recorder.collective(waits_in, "all_reduce", began + 42)
    document, shared = recorder.document(ring=entries), {}
    stacks = {description: _stack(description) for description in names}
    for row, entry in enumerate(document["entries"]):
        # PyTorch's pickler writes each string once, memoises no container, and puts the frames first.
        entry["profiling_name"] = shared.setdefault(entry["profiling_name"], entry["profiling_name"])
        document["entries"][row] = {"frames": [dict(frame) for frame in stacks[entry["process_group"][1]]], **entry}
    return pickletools.optimize(pickle.dumps(document, 2))


def _stack(caller: str) -> list[dict[str, object]]:
    """Innermost first. Each group is used from a place of its own."""
    places = [("all_reduce", "torch/distributed/distributed_c10d"), (f"reduce_{caller}", "trainer/parallel")]
    places += [(f"forward_{depth}", f"trainer/layer_{depth % 6}") for depth in range(FRAMES - len(places))]
    return [
        {
            "name": sys.intern(name),
            "filename": sys.intern(f"/opt/venv/site-packages/{file}.py"),
            "line": 40 + 97 * depth,
        }
        for depth, (name, file) in enumerate(places)
    ]


def _pickled(text: str) -> bytes:
    return b"X" + struct.pack("<I", len(text)) + text.encode()
