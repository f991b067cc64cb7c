"""Dumps that lie in several pods give the verdict that one exporter with all the files gives."""

import contextlib
import shutil
from dataclasses import replace

import pytest

from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.model.dump import DumpSet
from fr_exporter.model.observation import Observation
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.report.summary import summary
from tests.support.exporter import serve
from tests.support.live import wait_for_job
from tests.support.pods import Pod, TestHub
from tests.support.rig import shared
from tests.support.simulation import simulate
from tests.support.story import Story, blamed, loaded, verdict_on

NOW = 2_000_000_000.0


def pod_with(index, dumps):
    found = DumpSet(tuple(loaded(dumps)), {})
    seen = Observation("llama", "default", "dumps", assemble(*found), dumps=found)
    return Pod(Target(f"pod-{index}:19870", "", f"pod-{index}", f"gpu-{index}"), 0, [], dumped=(seen,))


def dealt(dumps, pods):
    return [pod_with(i, {n: dump for n, dump in dumps.items() if n % pods == i}) for i in range(min(pods, len(dumps)))]


def hung():
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    return story.dumps()


def test_simulated_jobs_have_the_same_verdict():
    for seed in range(60):
        dumps = simulate(seed, complete=True).dumps
        whole, through_hub = verdict_on(dumps), TestHub(dealt(dumps, 4)).job(NOW).verdict
        assert (through_hub.state, blamed(through_hub)) == (whole.state, blamed(whole)), seed
        assert through_hub.suspects == whole.suspects, seed


def test_dumps_are_fetched_once_and_outlast_their_pod():
    pods = dealt(hung(), 4)
    hub = TestHub(list(pods))
    assert "rank 2 in pod pod-2 on gpu-2 never called" in summary(hub.job(NOW))
    assert hub.job(NOW + 1) is hub.job(NOW + 2)
    assert sum("dumps=" in query for query in pods[0].queries) == 1
    del hub.pods[2]
    assert blamed(hub.job(NOW + 500).verdict) == {2: "absent"}
    assert hub.job(NOW + 700).verdict.suspects == (2,)
    hub.pods = [replace(pod, dumped=()) for pod in hub.pods]
    assert hub.poll(NOW + 701) == ()


def test_of_sidecars_on_a_shared_volume_one_is_asked_and_no_pod_is_blamed():
    dumps = hung()
    pods = [pod_with(index, dumps) for index in range(4)]
    assert summary(TestHub(pods).job(NOW)).startswith("rank 2 never called")
    assert sum("dumps=" in query for pod in pods for query in pod.queries) == 1


@pytest.mark.slow
def test_real_hangs_of_16_ranks_dealt_over_four_sidecars(tmp_path):
    answers = {"gpu-error": {12: "frozen", 14: "frozen"}, "gil-held": {9: "absent", 14: "absent"}}
    for pod in range(4):
        for name in answers:
            (tmp_path / f"{pod}/dumps/{name}").mkdir(parents=True)
            for rank in range(4 * pod, 4 * pod + 4):
                shutil.copy2(shared(f"dumps/{name}/_dump_{rank}"), tmp_path / f"{pod}/dumps/{name}")
    with contextlib.ExitStack() as stack:
        sidecars = [stack.enter_context(serve(tmp_path / str(pod))) for pod in range(4)]
        hub = stack.enter_context(serve(tmp_path / "hub", "--sidecars", ",".join(own.address for own in sidecars)))
        for name, injected in answers.items():
            job = wait_for_job(hub, name=name, ranks_in_sight=16)
            assert ({c["rank"]: c["cause"] for c in job["culprits"]}, job["suspects"]) == (injected, [])
