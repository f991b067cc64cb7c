"""Reading a ring by its entries' shapes gives what the unpickler gives, or declines."""

import contextlib
import pickle
import pickletools
import random
from dataclasses import fields

import numpy as np
import pytest

from fr_exporter.recorder.dumps.decode import decode
from fr_exporter.recorder.dumps.fast_unpickle import decode_by_shape
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits
from tests.support.rig import shared
from tests.support.story import Story


def plain(document):
    return document and {**document, "entries": list(document["entries"])}


def long_ring(seed, calls=600, groups=1, backend="nccl"):
    """Pickled as PyTorch does it, with each string once. Numbers of every width, with any bytes in them."""
    chance, strings = random.Random(seed), {}
    story = Story(2, backend=backend, timing=True, start=1.79e9, **{f"g{n}": [[0, 1]] for n in range(groups)})
    for number in range(groups):
        story.call(group=f"g{number}")
    for number in range(calls):
        story[0].thread = "2" if number % 50 == 7 else "1"
        story.call(
            chance.choice(["all_reduce", "broadcast"]), chance.choice(["default_pg", "g0"]), finished=number < calls - 3
        )
        if number % 40 == 0:
            story.transfer(0, ("send", 1), ("recv", 1), group="g0", batched=True)
    document = story[0].document()
    for entry in document["entries"]:
        entry["profiling_name"] = strings.setdefault(entry["profiling_name"], entry["profiling_name"])
        entry["op_id"] = chance.choice([-1, 1]) * chance.getrandbits(chance.choice([8, 16, 31, 40, 62]))
        if entry["retired"]:
            entry["duration_ms"] = chance.random()
    return pickletools.optimize(pickle.dumps(document, 2))


@pytest.mark.parametrize("groups", [1, 300])  # many strings, so that a key's number takes four bytes
def test_every_entry_is_as_the_unpickler_reads_it(groups):
    data = long_ring(groups, groups=groups)
    document = decode_by_shape(data)
    assert len(document["entries"].shapes) < len(document["entries"]) * 0.6
    assert plain(document) == decode(data)


@pytest.mark.parametrize("backend", ["nccl", "nccl2", "gloo"])
def test_the_rank_is_the_same_either_way(backend):
    data = long_ring(1, backend=backend)
    assert decode_by_shape(data)
    fast, slow = (load(own, 0, 1.8e9, Limits()).rank for own in (data, pickle.dumps(decode(data), 4)))
    for one, other in (fast, slow), (fast.trace, slow.trace):
        for name in {field.name for field in fields(one)} - {"trace"}:
            np.testing.assert_equal(getattr(one, name), getattr(other, name), err_msg=name)


def test_pytorchs_own_pickles():
    files = [file.read_bytes() for file in shared("dumps/gpu-error").glob("_dump_*")]
    read = [(plain(decode_by_shape(data, fewest=3)), data) for data in files]
    assert sum(bool(document) for document, _ in read) >= 12
    assert all(document == decode(data) for document, data in read if document)


def wants_memory(data):
    """The unpickler makes room for as many objects as a memo's index says."""
    with contextlib.suppress(ValueError):
        return any(opcode.name == "LONG_BINPUT" for opcode, _, _ in pickletools.genops(bytes(data)))
    return False


def test_a_damaged_file_is_declined_or_read_as_the_unpickler_reads_it():
    whole, chance, read = long_ring(2, calls=40), random.Random(3), 0
    for _ in range(500):
        data = bytearray(whole)
        place = chance.randrange(2, len(data) - 4)
        data[place : place + 3] = chance.choice(
            [whole[chance.randrange(len(whole)) :][:3], chance.randbytes(1) + whole[place + 1 : place + 3]]
        )
        if not wants_memory(data) and (document := plain(decode_by_shape(bytes(data), fewest=3))):
            read += 1
            assert repr(document) == repr(decode(bytes(data)))
    assert read > 30
