"""What only probes know, through two sidecars whose clocks differ: start-up, replays and standstills."""

import pytest

from fr_exporter.model.gpu import REPLAY, Gpu, Queue
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import INIT, Group, GroupSetupCall, Pending, Position, Probe, Rank, Setup, Usage
from fr_exporter.model.sight import Sight
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import State
from tests.support.pods import TestHub, deal, seen_at
from tests.support.story import blamed

NOW = 2_000_000_000.0
ALL = Group("nccl:0", "default_pg", range(4), on_device=True)
GRAPHS = ALL._replace(label="graph:nccl:0", counts=REPLAY)


def rank(number, idle=30.0, line=1, **fields):
    stack, probe = (Frame("main", "train.py", line),), Probe(launch="l")
    return Rank(number, NOW, idle, stack=stack, probe=probe, sight=Sight.at(NOW, watched=True), **fields)


def waiting(number, group=ALL, finished=0, **fields):
    position = Position(finished + 1, finished, finished, finished, Pending(finished + 1))
    return rank(number, groups=(group,), positions={group.label: position}, **fields)


def starting(number, *, entered=False):
    setup = Setup({INIT: int(entered)}, GroupSetupCall(INIT, INIT, range(4)) if entered else None, starting=True)
    return rank(number, setup=setup, hidden_wait=HiddenWait.TORCH_DISTRIBUTED if entered else None)


def pods_of(others, odd, labels=("w", "w")):
    """Rank 2 has a pod to itself."""
    pods = deal({number: (odd if number == 2 else others)(number) for number in range(4)}, 4, [[0, 1, 3], [2]])
    pods[0].label, pods[1].label, pods[1].ahead = *labels, 300
    return pods


@pytest.mark.parametrize(
    ("others", "label"),
    [(lambda number: starting(number, entered=True), "start-l"), (waiting, "w")],
    ids=["its peers wait in init_process_group", "they have gone on to their first collective"],
)
def test_a_rank_that_is_late_to_start_is_named(others, label):
    job = TestHub(pods_of(others, starting, (label, "start-l"))).job(NOW)
    assert [(culprit.rank, culprit.late_for) for culprit in job.verdict.culprits] == [(2, INIT)]
    assert (job.label, job.verdict.waiting) == (label, (0, 1, 3))


def test_the_successor_of_a_lost_pod_is_not_late_for_the_world_that_still_waits_for_the_old_one():
    jobs = TestHub(pods_of(lambda number: waiting(number, finished=500), starting, ("w", "start-l"))).poll(NOW)
    (old,) = (job.verdict for job in jobs if job.label == "w")
    assert (old.state, old.culprits, old.suspects) == (State.STALLED, (), (2,))


@pytest.mark.parametrize(("launched", "queue", "cause"), [(7, Queue.CLEAR, "absent"), (8, Queue.BEFORE, "frozen")])
def test_a_rank_that_holds_up_a_replay_is_named(launched, queue, cause):
    def odd(number):
        position = Position(launched, 7, 7, pending=Pending(8) if launched > 7 else None)
        return rank(number, groups=(GRAPHS,), positions={GRAPHS.label: position}, gpu=Gpu(queue))

    pods = pods_of(lambda number: waiting(number, GRAPHS, 7, gpu=Gpu(Queue.INSIDE)), odd)
    assert blamed(TestHub(pods).job(NOW).verdict) == {2: cause}


@pytest.mark.parametrize(("later_call", "suspects"), [(True, ()), (False, (2,))])
def test_a_stuck_stream_without_marks_may_be_in_a_later_call_and_not_in_its_replay(later_call, suspects):
    def own(number, replays, queue):
        eager = waiting(number).positions if later_call else {}
        return rank(number, groups=(ALL, GRAPHS), positions=eager | {GRAPHS.label: replays}, gpu=Gpu(queue))

    guessed = Position(8, 7, pending=Pending(8))
    pods = pods_of(lambda n: own(n, Position(8, 8, 8), Queue.INSIDE), lambda n: own(n, guessed, Queue.UNKNOWN))
    verdict = TestHub(pods).job(NOW).verdict
    assert (verdict.state, verdict.culprits) == (State.STALLED, ())
    assert tuple(n for doubt in verdict.doubts if "replay #8" in doubt.reason for n in doubt.ranks) == suspects


@pytest.mark.parametrize(("line", "alike", "suspects"), [(1, (0, 1, 2, 3), ()), (7, (0, 1, 3), (2,))])
def test_a_standstill_is_of_the_whole_job(line, alike, suspects):
    verdict = TestHub(pods_of(rank, lambda number: rank(number, line=line))).job(NOW).verdict
    assert (verdict.standstill.ranks, verdict.standstill.seconds, verdict.suspects) == (alike, 30, suspects)


def test_the_detail_of_a_rank_that_stands_still_is_sent_once():
    pods = pods_of(lambda number: waiting(number, gpu=Gpu(Queue.INSIDE, 1.2), still_since=2.0), starting)
    hub, sizes = TestHub(pods), []
    for second in range(4):
        moving = {"silent_seconds": second / 10, "cpu_seconds": second, "waiting_seconds": second}
        for pod in pods:
            usage = Usage(second, second, ("running", "sleeping")[second % 2])
            pod.ranks = [seen_at(own, NOW + second, usage=usage, **moving) for own in pod.ranks]
        sizes += [len(pod.answer(pod.queries[-1], NOW + second)) for pod in pods if second > 1]
        hub.job(NOW + second)
    assert max(sizes) < 400
