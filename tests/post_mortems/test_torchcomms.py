"""Dumps in the shape that torchcomms' source writes: one counter, no completion, and members numbered from 0."""

import time

import pytest

from tests.support.post_mortem import named, only
from tests.support.story import write_dumps


def job(folder, calls, sizes, ring=None, waited=600):
    """`calls` has each rank's (communicator, op); the last of all are made at the same moment."""
    now, dumps = time.time() - 900, {}
    for rank, own in enumerate(calls):
        names = list(dict.fromkeys(name for name, _ in own))
        entries = [
            {"record_id": number, "collective_seq_id": number, "op_id": number, "p2p_seq_id": 0, "is_p2p": False}
            | {"pg_id": names.index(name), "process_group": (name, "nccl"), "profiling_name": f"nccl:{op}"}
            | {"state": "scheduled", "retired": True, "time_created_ns": int((now + at) * 1e9), "timeout_ms": 600_000}
            for number, (name, op) in enumerate(own)
            for at in [number - sum(other == "setup" for other, _ in own)]
        ]
        config = {n: {"name": n, "desc": "nccl", "ranks": ",".join(map(str, range(sizes[n])))} for n in names}
        document = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries[-ring if ring else 0 :]}
        dumps[rank] = document, now + 10 + waited
    return only(write_dumps(folder, dumps))


STEP = [("world", "all_reduce")]


def test_a_subgroups_members_are_those_that_use_it(tmp_path):
    pair = [("pair", "all_reduce")]
    calls = [STEP, STEP + pair * 2, STEP, STEP + pair]
    assert named(job(tmp_path, calls, {"world": 4, "pair": 2})) == ({3: "absent"}, [])


def test_communicators_that_share_a_name_are_not_compared(tmp_path):
    calls = [[("tp", "all_reduce")] * (2 + rank // 2) + STEP for rank in range(4)]
    assert named(job(tmp_path, calls, {"world": 4, "tp": 2})) == ({}, [])


@pytest.mark.parametrize(
    ("calls", "ring"), [([STEP * 9, STEP * 9, STEP * 8], 4), ([STEP * 2, STEP * 2, [*STEP, ("world", "recv")]], None)]
)
def test_a_wrapped_ring_or_a_receive_leaves_a_suspect(tmp_path, calls, ring):
    assert named(job(tmp_path, calls, {"world": 3}, ring)) == ({}, [2])


def test_calls_that_have_left_the_ring_do_not_put_a_rank_ahead(tmp_path):
    calls = [[("setup", "barrier"), *STEP * 9], STEP * 9, STEP * 9]
    result = job(tmp_path, calls, {"world": 3, "setup": 1}, ring=4)
    assert (result["state"], named(result)) == ("no_data", ({}, []))


def test_ranks_that_were_making_calls_are_healthy(tmp_path):
    assert job(tmp_path, [STEP * 10, STEP * 9, STEP * 10], {"world": 3}, waited=0)["state"] == "healthy"


def test_ranks_that_both_stop_in_a_call_of_their_own_may_wait_for_each_other(tmp_path):
    pair = [("pair", "all_reduce")]
    calls = [STEP * 2, STEP * 2, STEP + pair, STEP + pair]
    assert named(job(tmp_path, calls, {"world": 4, "pair": 2})) == ({}, [2, 3])
