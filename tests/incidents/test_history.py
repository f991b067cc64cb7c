"""What the history says of lost nodes, cancelled jobs and restarts, as a hub records it."""

import json
from dataclasses import replace

import pytest

from fr_exporter.feeds.sidecars.sidecar_state import Unanswered
from fr_exporter.model.incident import Outcome
from fr_exporter.model.rank import End, Ending
from tests.hub.test_silence import NOW, hang, ranks_at, running_hub, show
from tests.incidents.scene import Run, Scene
from tests.incidents.test_acting import settled
from tests.incidents.test_store import handed_over
from tests.support.exporter import COMMAND, serve
from tests.support.rig import free_port, process


def test_a_node_that_vanishes_is_on_record_and_the_command_hears_of_it(tmp_path):
    hub, scene = running_hub(), Scene(NOW, on_hang=("tee", f"{tmp_path}/ran"))
    hub.pods[1].down = Unanswered("io_error", "does not answer within 5 s")
    for waited, runs in ((20, False), (250, True)):
        settled(scene.show_jobs(NOW + waited, hang(hub, NOW + waited)))
        assert (tmp_path / "ran").exists() == runs
    assert json.loads((tmp_path / "ran").read_text())["vanished_node"] == "gpu-1"
    assert [node.name for node in scene.show_jobs(NOW + 251, hang(hub, NOW + 251)).history.nodes] == ["gpu-1"]


@pytest.mark.parametrize("second", [Ending.TERMINATED, Ending.LOST_PEER])
def test_a_job_that_is_cancelled_node_by_node_is_no_incident(second):
    hub, scene = running_hub(), Scene(NOW)
    ends = {n: End(Ending.TERMINATED, NOW, NOW) if n < 2 else End(second, NOW + 1, NOW + 1) for n in range(4)}
    for now in (NOW + 0.5, NOW + 1.5, NOW + 3, NOW + 20):
        ranks = ranks_at(now, hung=False)
        for number in (number for number, end in ends.items() if end.latest < now):
            ranks[number] = replace(ranks[number], probe=replace(ranks[number].probe, end=ends[number]))
        show(hub.pods, ranks)
        scene.show_jobs(now, hub.job(now))
    assert scene.history.incidents == ()


def test_an_incident_of_last_night_is_closed_soon_after_a_restart(tmp_path):
    second = handed_over(Scene(NOW, state_dir=tmp_path).show(NOW + 20, Run(NOW - 99).hung(NOW, NOW + 20)), tmp_path)
    incident = second.show(NOW + 40_000).show(NOW + 40_011).incident
    assert (incident.outcome, incident.ended) == (Outcome.ENDED, NOW + 20)


def test_a_second_hub_on_one_state_directory_refuses_to_start(tmp_path):
    flags = [f"--sidecars=127.0.0.1:{free_port()}", f"--state-dir={tmp_path}/state"]
    second = [*COMMAND, "serve", "--web.listen-address=127.0.0.1:0", *flags]
    with serve(tmp_path, *flags), (tmp_path / "log").open("w") as log, process(second, stderr=log) as refused:
        assert refused.wait(60) == 2
    assert "another hub is using --state-dir" in (tmp_path / "log").read_text()
