"""Dumps that PyTorch's own timeouts wrote on the emulated device. record.py makes them; rank 2 has the fault."""

import pickle
from pathlib import Path

import pytest

from fr_exporter import backends
from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.document import read_document
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.hooked import unshare
from fr_exporter.recorder.refusal import Limits

DUMPS = Path(__file__).with_name("dumps")


def verdict(folder, change=lambda rank, document: None):
    dumps = []
    for file in (DUMPS / folder).iterdir():
        rank, document = int(file.name.removeprefix("rank_")), pickle.loads(file.read_bytes())
        timed_out = document["entries"][-1]["time_created_ns"] / 1e9 + 12
        change(rank, document)
        dumps.append(load(pickle.dumps(document, 2), rank, timed_out, Limits()))
    found = judge(assemble(dumps, {}), Policy())
    return [(culprit.rank, culprit.cause.value) for culprit in found.culprits], list(found.suspects)


@pytest.mark.parametrize(
    ("folder", "culprits", "suspects"),
    [
        ("nccl-absent", [(2, "absent")], []),
        ("nccl2-absent", [], [2]),
        ("nccl2-batch-finished-at-once", [], [1, 2, 3]),  # on torch 2.15; ranks 1 and 3 wait in theirs
        ("nccl2-wrong-size", [(2, "mismatch")], []),
        ("nccl2-wrong-order", [(2, "deadlock")], []),
        ("nccl2-mixed-absent", [], [2]),
        ("nccl2-mixed-wrong-size", [(2, "mismatch")], []),
    ],
)
def test_the_faulty_rank_alone_is_pointed_at(folder, culprits, suspects):
    assert verdict(folder) == (culprits, suspects)


def test_a_checkpoint_that_only_one_rank_has_reached_shifts_no_number_in_rings_that_have_wrapped():
    def shift(rank, document):
        del document["entries"][: 1 + (rank == 1)]
        for entry in document["entries"][-6:] if rank == 0 else ():
            if entry["pg_id"] == 0:
                entry["collective_seq_id"] += 1
                entry["op_id"] += 1

    assert verdict("nccl2-absent", shift) == ([], [2])


@pytest.mark.parametrize("evicted", [0, 1, 2])
def test_in_a_snapshot_each_half_of_a_mixed_group_gets_its_own_numbers(evicted):
    def half(name, numbers):
        entries = [
            {"record_id": record, "pg_id": 0, "process_group": ("0", ""), "collective_seq_id": number}
            for record, number in enumerate(numbers)
        ]
        raw = {"entries": entries[evicted:], "pg_status": {"0": {}}}
        return read_document(raw, Limits(), backends.find(name, hooked=True))

    device, host = half("nccl2", [1, 2, 4, 7, 8]), half("gloo", [3, 5, 6, 9])
    assert unshare(device, host, {"0": 4}) == {0}
    assert [entry["collective_seq_id"] for entry in device.entries] == [1, 2, 3, 4, 5][evicted:]
    assert [entry["collective_seq_id"] for entry in host.entries] == [1, 2, 3, 4][evicted:]
