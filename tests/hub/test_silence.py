"""What the hub makes of sidecars that come, go, fail and lie."""

import random
from dataclasses import replace

import msgspec
import pytest

from fr_exporter.collectors.registry import SUCCESS, samples
from fr_exporter.feeds.sidecars.sidecar_state import Unanswered
from fr_exporter.model.rank import End, Ending
from fr_exporter.model.records import RunningSync, SyncStatus
from fr_exporter.model.snapshot import Snapshot
from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import State
from fr_exporter.report.summary import summary
from fr_exporter.view import schema
from tests.support.pods import TestHub, deal, seen_at
from tests.support.story import Story, blamed, world_of

NOW = 2_000_000_000.0
HALVES = [[0, 1], [2, 3]]


def ranks_at(now, *, hung, size=4):
    """In the hang, rank 2 has not called what the others have waited in since NOW."""
    story = Story(size, start=NOW).run()
    if hung:
        story.call(by=[rank for rank in range(size) if rank != 2], finished=False)
    return {n: seen_at(rank, now, moving=not hung) for n, rank in world_of(story.dumps(waited=0)).ranks.items()}


def show(pods, ranks):
    for pod in pods:
        pod.ranks = [ranks[rank.rank] for rank in pod.ranks]


def running_hub(shares=HALVES, size=4):
    hub = TestHub(deal(ranks_at(NOW, hung=False, size=size), size, shares))
    assert hub.job(NOW).verdict.state is State.HEALTHY
    return hub


def hang(hub, now, size=4):
    show(hub.pods, ranks_at(now, hung=True, size=size))
    return hub.job(now)


def test_a_healthy_pod_is_asked_for_detail_once_and_a_still_one_until_it_changes():
    hub = running_hub()
    show(hub.pods, ranks_at(NOW + 1, hung=False))
    job, pod = hub.job(NOW + 1), hub.pods[0]
    assert pod.queries[-1] == ""
    assert len(pod.answer("", NOW + 1)) < 250
    assert [(rank.probe.pod, rank.probe.node) for rank in job.world.ranks.values()][1:3] == [
        ("pod-0", "gpu-0"),
        ("pod-1", "gpu-1"),
    ]
    assert blamed(hang(hub, NOW + 20).verdict) == blamed(hang(hub, NOW + 21).verdict) == {2: "absent"}
    assert len(pod.answer(pod.queries[-1], NOW + 21)) < 250


def test_a_hub_that_has_just_started_has_the_verdict_at_its_first_poll():
    job = TestHub(deal(ranks_at(NOW + 20, hung=True), 4, HALVES)).job(NOW + 20)
    assert "rank 2 in pod pod-1 on gpu-1 never called all_reduce #4" in summary(job)


def test_a_node_that_vanishes_is_named_and_its_ranks_are_only_suspects():
    hub = running_hub()
    hub.pods[1].down = Unanswered("io_error", "does not answer within 5 s")
    job = hang(hub, NOW + 20)
    assert (job.verdict.state, job.verdict.culprits, job.verdict.suspects) == (State.STALLED, (), (2, 3))
    assert summary(job) == (
        "node gpu-1 has vanished with ranks 2-3, and all other ranks wait for it alone: "
        "the sidecar in pod pod-1 on node gpu-1 does not answer within 5 s"
    )
    restarted = TestHub(hub.pods).job(NOW + 20)
    assert restarted.verdict.suspects == (2, 3)
    assert "on node gpu-1 does not answer" in summary(restarted)
    del hub.pods[1]
    assert summary(hang(hub, NOW + 21)).endswith("the sidecar in pod pod-1 on node gpu-1 has gone")


def test_a_sidecar_that_refuses_the_connection_is_no_vanished_node():
    hub = running_hub()
    hub.pods[1].down = "does not answer (connection refused)"
    job = hang(hub, NOW + 20)
    assert (job.verdict.suspects, "vanished" in summary(job)) == ((2, 3), False)


@pytest.mark.parametrize("lost", [[1], [0, 1]])
def test_a_culprit_stays_named_when_its_sidecar_is_lost_until_its_peers_move(lost):
    hub = running_hub()
    ranks = ranks_at(NOW + 20, hung=True)
    show(hub.pods, ranks | {2: replace(ranks[2], stack=(Frame("fetch", "data.py", 41),))})
    assert blamed(hub.job(NOW + 20).verdict) == {2: "absent"}
    for index in lost:
        hub.pods[index].down = "does not answer (connection refused)"
    job = hang(hub, NOW + 300)
    assert "it was last seen stuck at fetch (data.py:41); the sidecar in pod pod-1" in summary(job)
    assert (blamed(job.verdict), job.verdict.due) == ({2: "absent"}, lost == [1])  # only if some rank is seen to wait
    hub.pods[0].down = ""
    show(hub.pods, ranks_at(NOW + 301, hung=False))
    assert hub.job(NOW + 301).verdict.state is State.HEALTHY


def test_hundreds_of_unreachable_ranks_are_all_suspects():
    hub = running_hub([range(8), range(8, 272)], 272)
    hub.pods[1].down = "is still starting"
    job = hang(hub, NOW + 20, 272)
    assert (blamed(job.verdict), job.verdict.suspects) == ({2: "absent"}, tuple(range(8, 272)))


def test_a_sidecar_whose_own_feed_has_stopped_is_no_witness():
    hub = running_hub()
    show(hub.pods[:1], ranks_at(NOW + 200, hung=True))
    job = hub.job(NOW + 200)
    assert (job.verdict.state, job.verdict.suspects) == (State.STALLED, (2, 3))
    assert "has no recent word of it" in summary(job)


def test_a_job_that_cannot_be_seen_is_not_healthy_and_is_forgotten_in_time():
    hub = running_hub()
    for pod in hub.pods:
        pod.down = "does not answer (connection refused)"
    job = hub.job(NOW + 10)
    assert (job.verdict.state, "connection refused" in summary(job)) == (State.NO_DATA, True)
    assert hub.poll(NOW + 700) == ()


def test_ranks_that_stand_still_beside_unreachable_ones_are_not_healthy():
    hub = running_hub([[2], [0, 1, 3]])
    hub.pods[1].down = "is still starting"
    verdict = hang(hub, NOW + 20).verdict
    assert (verdict.state, verdict.suspects) == (State.NO_DATA, (0, 1, 3))


def test_a_dead_rank_stays_named_when_its_pod_has_gone():
    hub = running_hub()

    def ended(rank, how, at):
        return replace(rank, probe=replace(rank.probe, end=End(how, at, at, "MemoryError")))

    def show_ends(now):
        ranks = {
            n: replace(r, sight=r.sight._replace(earliest=now, latest=now))
            for n, r in ranks_at(NOW, hung=False).items()
        }
        show(
            hub.pods,
            {
                n: ended(r, *((Ending.CRASHED, NOW) if n == 2 else (Ending.LOST_PEER, NOW + 0.1)))
                for n, r in ranks.items()
            },
        )
        return hub.job(now)

    assert blamed(show_ends(NOW + 2).verdict) == {2: "dead"}
    del hub.pods[1]
    assert blamed(show_ends(NOW + 60).verdict) == {2: "dead"}

    hub.pods += [replace(pod, started_at=NOW + 90) for pod in deal(ranks_at(NOW + 100, hung=False), 4, HALVES, "")]
    hub.pods[0].target = replace(hub.pods[0].target, address="lingering:19870")
    show(hub.pods[:1], {r.rank: replace(r, sight=r.sight._replace(earliest=NOW + 100)) for r in hub.pods[0].ranks})
    assert hub.job(NOW + 100).verdict.state is State.HEALTHY  # run again under the same label


def test_jobs_of_one_name_in_two_namespaces_stay_apart_in_the_metrics_too():
    hung, well = (deal(ranks_at(NOW + 20, hung=team == "a"), 4, HALVES, team) for team in "ab")
    jobs = TestHub(hung + well).poll(NOW + 20)
    assert {job.namespace: blamed(job.verdict) for job in jobs} == {"a": {2: "absent"}, "b": {}}
    series = {metric.name: own for metric, own in samples(Snapshot(jobs=jobs)).items()}
    assert [dict(sample.extra) for sample in series["fr_rank_culprit"]] == [{"namespace": "a", "scope": "job"}]
    assert [sample.labels[2:8] for sample in series["fr_rank_finding_info"]] == [
        ("2", "culprit", "absent", "", "pod-1", "gpu-1")
    ]
    assert not {"fr_rank_state", "fr_rank_info", "fr_collective_enqueued_sequence"} & series.keys()


def test_a_newer_sidecar_makes_suspects_and_says_why():
    hub = running_hub()
    hub.pods[1].answer = lambda *_: msgspec.msgpack.encode({"version": schema.VERSION + 1, "parts": "unheard of"})
    job = hang(hub, NOW + 20)
    assert (job.verdict.culprits, job.verdict.suspects) == ((), (2, 3))
    assert "upgrade the hub" in summary(job)


@pytest.mark.logs_exceptions
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_damaged_answers_never_crash_the_hub_or_touch_another_job():
    refused, ranks = 0, ranks_at(NOW + 20, hung=True)
    for seed in range(300):
        dice, (first, second) = random.Random(seed), deal(ranks, 4, HALVES)

        def damaged(query, now, whole=second.answer, dice=dice):
            data = bytearray(whole(query, now))
            data[dice.randrange(len(data))] = dice.randrange(256)
            return bytes(data) if query else whole(query, now)

        second.answer = damaged
        jobs = TestHub([first, second, *deal(ranks, 4, HALVES, "other")]).poll(NOW + 20, faults=True)
        assert [blamed(job.verdict) for job in jobs if job.namespace == "other"] == [{2: "absent"}], seed
        assert all(sample.value for sample in samples(Snapshot(jobs=jobs))[SUCCESS]), seed
        refused += any("cannot be read" in summary(job) for job in jobs)
    assert 30 < refused < 300


def test_a_job_that_hangs_is_kept_beyond_the_limit_on_jobs():
    pods = []
    for started_at, team in enumerate("abc", 1):
        own = deal(ranks_at(NOW + 20, hung=team == "a"), 4, HALVES, team)
        pods += [replace(pod, started_at=started_at) for pod in own]
    assert [job.namespace for job in TestHub(pods, most=1).poll(NOW + 20)] == ["c", "a"]


@pytest.mark.parametrize("drivers_pod", [0, 2])
def test_the_hub_names_the_actor_that_a_sync_awaits_in_any_pod_of_the_job(drivers_pod):
    pods = deal(ranks_at(NOW + 30, hung=True), 4, [*HALVES, [], []])
    pods[drivers_pod].syncs = (SyncStatus("llama", "", RunningSync(NOW, ("engine-1",), 1)),)
    pods[3].syncs = (SyncStatus("another", "", RunningSync(NOW - 5, ("engine-9",), 1)),)
    assert "a weight sync is waiting for engine-1;" in summary(TestHub(pods).job(NOW + 30))
