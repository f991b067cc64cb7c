"""A mismatch shows the line of the wrong call, wherever its rank has gone since."""

import json
import pickle
from dataclasses import replace

import pytest

from fr_exporter.probe.torch.recorders import list_stacks
from fr_exporter.recorder.frames import read_sites, with_listed_stacks
from fr_exporter.report.summary import summary
from tests.frameworks.test_lines import T, stack
from tests.incidents.scene import SITE
from tests.support.pods import TestHub, alone, deal, seen_at
from tests.support.story import WORLD, Story, assessed, world_of

GARBAGE = "every rank finished that call, so its results may be garbage"


def frames(op, line, depth=0):
    torch = {"name": op, "filename": f"{SITE}/torch/distributed/distributed_c10d.py", "line": 9}
    outer = {"name": "main", "filename": "/work/train.py", "line": 1}
    return [torch, {"name": "step", "filename": "/work/train.py", "line": line}, *[outer] * depth]


def mismatched(size, finished):
    """The last rank broadcasts at line 7, and its peers all-reduce at line 5. They go on to line 8."""
    story = Story(size, start=T, metrics=[range(size)]).run()
    for op, line, group, by, done in (
        ("all_reduce", 5, WORLD, range(size - 1), finished),
        ("broadcast", 7, WORLD, [size - 1], finished),
        ("all_reduce", 8, "metrics", range(size), False),
    ):
        for entry in story.call(op, group, by=by, finished=done).values():
            entry["frames"] = frames(op, line)
    return story


def by_one_exporter(ranks):
    return alone(ranks, len(ranks))


def by_a_hub(ranks):
    return TestHub(deal(ranks, len(ranks), [[number] for number in range(len(ranks))])).job(T + 30)


def live(story):
    now_in = stack("train.py step 30", "torch/cuda/__init__.py synchronize")
    ranks = world_of(story.dumps(waited=0)).ranks.values()
    return [seen_at(replace(rank, stack=now_in, last_call=()), T + 30) for rank in ranks]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("judged", [by_one_exporter, by_a_hub])
def test_the_culprits_line_is_that_of_its_wrong_call(judged, finished):
    job = judged(live(mismatched(3, finished)))
    assert [(culprit.rank, culprit.where.line) for culprit in job.verdict.culprits] == [(2, 7)]
    assert "; that call came from step (train.py:7), in broadcast() of torch" in summary(job)
    assert (GARBAGE in summary(job)) == finished


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("judged", [by_one_exporter, by_a_hub])
def test_a_tie_shows_both_lines(judged, finished):
    text = summary(judged(live(mismatched(2, finished))))
    assert "(rank 0 called from step (train.py:5), in all_reduce() of torch, and rank 1 called from step (" in text
    assert "(train.py:7), in broadcast() of torch)" in text
    assert (GARBAGE in text) == finished


def test_in_a_dump_the_line_of_a_finished_mismatch_is_not_that_of_the_last_call():
    (culprit,) = assessed(world_of(mismatched(3, True).dumps())).culprits
    assert culprit.where.line == 7


def test_a_sample_has_each_stack_once_and_reads_back_the_same():
    stacks = [frames("all_reduce", line, depth=100) for line in (5, 7)]
    document = {"entries": [{"frames": list(stacks[n % 2])} for n in range(50)] + [{"frames": []}]}
    assert list_stacks(document)
    assert len(json.dumps(document)) < 2 * len(json.dumps(stacks))
    sites, site = read_sites(with_listed_stacks(pickle.loads(pickle.dumps(document)))["entries"])
    assert [sites[index] and sites[index][-1].line for index in site] == [5, 7] * 25 + [()]


def test_a_long_dump_has_the_line_of_an_early_call_and_bad_frames_spoil_only_their_own():
    entries = [{"frames": frames("all_reduce", line)} for line in [7] + [5] * 1000]
    entries += [{"frames": bad} for bad in (3, [None], [{"name": "f"}], [frames("f", [])[1]])]
    sites, site = read_sites(entries)
    assert [sites[index] and sites[index][-1].line for index in site] == [7] + [5] * 1000 + [()] * 4
