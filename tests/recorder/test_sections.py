"""What a writer in another language may put in a rank section, and what it is told when that is wrong."""

import json

import pytest

from fr_exporter.recorder.live.sections import read_end, read_identity, read_pulse

GROUP = {"backend": "gloo", "name": "0", "desc": "default_pg", "members": [[0, 2, 1]]}
RANK = {"epoch": 1, "world": "w", "rank": 1, "size": 2, "started": 1.5, "groups": [GROUP]}
PULSE = {"epoch": 1, "at": 1, "progress": 0, "idle": 0, "recorder": "on", "status": {}, "calls": {}}


def test_numbers_for_ids_whole_doubles_nulls_and_unknown_keys_are_read():
    odd = {"world": 7, "thread": 139, "size": 2.0, "attempt": None, "later": [], "groups": [GROUP | {"id": None}]}
    identity = read_identity(RANK | odd)
    assert (identity.world, identity.thread, identity.size, identity.attempt, identity.links) == ("7", "139", 2, "", {})
    assert read_pulse(PULSE | {"status": {"gloo": {"0": ["4", -1, 3]}}}).status == {("gloo", 0): (4, -1, 3)}


def test_a_file_name_that_is_not_utf_8_does_not_cost_a_rank_its_ending():
    end = json.dumps({"epoch": 1, "at": 1, "error": "OSError: shard-\udce9", "frames": [{"filename": "\udce9.py"}]})
    _, ending = read_end(json.loads(end))
    assert (ending.detail, ending.frames[0].file) == (r"OSError: shard-\udce9", r"\udce9.py")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rank": 2}, "rank 2 of 2"),
        ({"rank": 0.5}, r"\$\.rank"),
        ({"size": 10**9}, r"\$\.size"),
        ({"started": float("nan")}, r"\$\.started"),
        ({"epoch": None}, "missing required field `epoch`"),
        ({"groups": [GROUP | {"timeout": -1}]}, r"\$\.groups\[0\]\.timeout"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(change, words):
    with pytest.raises(ValueError, match=words):
        read_identity(RANK | change)
