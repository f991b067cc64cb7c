"""The inputs of ../shared/cases.py, each with its answer."""

import runpy

import pytest

from tests.support.post_mortem import named, only
from tests.support.rig import shared


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    runpy.run_path(str(shared("cases.py")))["write"](folder)
    return folder


@pytest.mark.parametrize("case", ["folder-per-host", "gzipped", "packed.tar.gz", "number-in-prefix"])
def test_one_world_of_four_with_rank_3_absent(cases, case):
    job = only(cases / case)
    assert (job["size"], job["ranks_in_sight"], named(job)) == (4, 4, ({3: "absent"}, []))


def test_the_only_rank_to_finish_is_a_suspect(cases):
    assert named(only(cases / "one-got-through")) == ({}, [3])


@pytest.mark.parametrize("case", ["torchcomms-healthy", "torchcomms-subgroup"])
def test_torchcomms_ranks_that_made_the_same_calls_are_not_stalled(cases, case):
    job = only(cases / case)
    assert (job["size"], job["state"], named(job)) == (3, "no_data", ({}, []))
    assert "does not record whether a call finished" in job["summary"]


def test_the_torchcomms_rank_that_made_one_call_fewer(cases):
    assert named(only(cases / "torchcomms-hung")) == ({2: "absent"}, [])


def test_the_only_rank_in_the_log_that_waits_in_nothing(cases):
    job = only(cases / "job.log")
    assert (named(job), job["waiting"]) == (({3: "absent"}, []), [0, 1, 2])
