"""Each hang is one record, however it ends and whatever the exporter sees of it."""

import json
import zlib
from dataclasses import replace

import pytest
from prometheus_client.exposition import choose_encoder

from fr_exporter.analysis import Policy
from fr_exporter.analysis.duration import hang_of
from fr_exporter.collectors.exposition import expose
from fr_exporter.incidents import archive
from fr_exporter.incidents.record import document
from fr_exporter.model.incident import Outcome
from fr_exporter.model.rank import STARTING
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import State
from tests.hub.test_silence import HALVES, NOW, ranks_at
from tests.incidents.scene import EVALUATING, Run, Scene, fallen, with_rank
from tests.support.exporter import Scrape
from tests.support.pods import TestHub, deal
from tests.support.story import Story, verdict_on, world_of

T = 2_000_000_000.0


def hung_for_a_minute(**options):
    run = Run(T - 99, **options)
    return Scene(T - 99).show(T - 5, run.running(T - 5)).show(T + 11, run.hung(T, T + 11)).show(
        T + 60, run.hung(T, T + 60)
    ), run


def outcomes(scene):
    return [incident.outcome and incident.outcome.value for incident in scene.history.incidents]


def losses(scene):
    return {a.cause: (loss.incidents, round(loss.gpu_seconds)) for a, loss in scene.history.losses.items() if any(loss)}


def test_the_record_of_a_hang_that_resumes():
    scene, run = hung_for_a_minute()
    assert document(scene.incident)["ended"] is None
    record = document(scene.resume(run, T + 61).incident)
    assert {key: record[key] for key in ("began", "named", "paged", "ended", "outcome", "gpu_seconds_lost")} == {
        "began": "2033-05-18T03:33:20Z",
        "named": "2033-05-18T03:33:31Z",
        "paged": None,
        "ended": "2033-05-18T03:34:20Z",
        "outcome": "resumed",
        "gpu_seconds_lost": 240,
    }
    (culprit,) = record["culprits"]
    assert [culprit[key] for key in ("rank", "cause", "node", "gpu_uuid", "where")] == [
        *(2, "absent", "gpu-2", "GPU-2", "/work/data.py:41")
    ]
    assert losses(scene) == {"absent": (1, 240)}


@pytest.mark.parametrize(("away", "where"), [(2, "/work/data.py:41"), (40, "/work/train.py:70")])
def test_the_record_has_the_line_where_the_culprit_stood_and_not_one_that_it_passed_as_it_resumed(away, where):
    scene, run = hung_for_a_minute()
    for now in (T + 61, T + 60 + away):
        scene.show(now, run.hung(T, now, EVALUATING))
    assert [culprit.where for culprit in scene.resume(run, T + 61 + away).incident.culprits] == [where]
    assert where.removeprefix("/work/") in scene.incident.summary


def test_counters_begin_at_zero_and_go_some_time_after_their_job():
    scene = Scene(T).show(T, Run(T - 99).running(T))
    assert {account.cause: loss for account, loss in scene.history.losses.items()}["absent"] == (0, 0)
    assert scene.show(T + 600).history.losses
    assert not scene.show(T + 4000).history.losses


def test_a_hang_that_is_cancelled_stays_one_incident_and_turns_out_restarted():
    scene, run = hung_for_a_minute()
    for now in (T + 63, T + 64, T + 90):
        assert outcomes(scene.show(now, run.hung(T, now, ends=fallen(T + 61)))) == ["ended"]
    scene.show(T + 99, run.hung(T, T + 99, ends=fallen(T + 61)), Run(T + 95, label="next").running(T + 99))
    assert outcomes(scene.show(T + 100, run.hung(T, T + 100, ends=fallen(T + 61)))) == ["restarted"]
    assert losses(scene) == {"absent": (1, 244)}


@pytest.mark.parametrize(
    "later", [Run(T + 9000, label="next"), Run(T + 70, "another", "next"), Run(T - 50, label="twin")]
)
def test_no_other_run_counts_as_a_restart(later):
    scene, run = hung_for_a_minute()
    scene.show(T + 63, run.hung(T, T + 63, ends=fallen(T + 61)))
    assert outcomes(scene.show(T + 9001, later.running(T + 9001))) == ["ended"]


@pytest.mark.parametrize(("joined_at", "outcome"), [(T + 61, "resumed"), (T + 99, "restarted")])
def test_a_late_start_has_resumed_when_its_ranks_join_their_world(joined_at, outcome):
    scene, _ = hung_for_a_minute(label=f"{STARTING}1")
    assert outcomes(scene.show(T + 61).show(joined_at, Run(joined_at).running(joined_at))) == [outcome]


def test_a_stall_that_nothing_dates_is_still_one_incident():
    (job,) = Scene(T).show(T, Run(T - 99).running(T)).manager.snapshot.jobs
    scene, stalled = Scene(T), replace(job.verdict, state=State.STALLED)
    for now in (T, T + 5, T + 10):
        hang = hang_of(job.world, stalled, Policy(), now, timed_out=False)
        scene.show_jobs(now, replace(job, verdict=replace(stalled, hang=hang)))
    assert scene.incident.seconds == 10


def test_a_hubs_series_and_records_have_the_jobs_namespace():
    hub = TestHub(deal(ranks_at(NOW + 250, hung=True), 4, HALVES, namespace="vision"))
    scene = Scene(NOW).show_jobs(NOW + 250, hub.job(NOW + 250))
    scrape = Scrape(expose(scene.manager.snapshot, choose_encoder("")[0]).decode())
    labels = {"namespace": "vision", "scope": "job"}
    assert scrape.value("fr_rank_page_due", rank=2, kind="hang", **labels) == 1
    assert scrape.value("fr_incidents_total", cause="absent", **labels) == 1
    assert (scene.incident.namespace, scene.incident.culprits[0].pod) == ("vision", "pod-1")


def test_a_run_with_the_same_label_is_a_restart_and_its_hang_is_another():
    scene, _ = hung_for_a_minute()
    assert outcomes(scene.show(T + 99, Run(T + 70).hung(T + 80, T + 99))) == [None, "restarted"]


def test_a_second_hang_is_another_even_if_the_progress_between_them_was_not_seen():
    scene, run = hung_for_a_minute()
    assert outcomes(scene.show(T + 99, run.hung(T + 62, T + 99))) == [None, "resumed"]


def test_one_step_that_is_really_a_timeout_is_no_resumption():
    scene, run = hung_for_a_minute()
    assert outcomes(scene.show(T + 60.5, run.running(T + 60.5))) == [None]


def test_a_world_out_of_sight_is_not_over_at_once_and_is_the_same_incident_when_it_returns():
    scene, run = hung_for_a_minute()
    assert outcomes(scene.show(T + 61).show(T + 300)) == [None]
    assert (scene.show(T + 400).incident.outcome, scene.incident.ended) == (Outcome.ENDED, T + 60)
    assert outcomes(scene.show(T + 500, run.hung(T, T + 500))) == [None]
    assert losses(scene) == {"absent": (1, 2000)}


def test_a_culprit_that_goes_out_of_sight_stays_on_record_with_its_evidence():
    scene, run = hung_for_a_minute()
    scene.show(T + 200, run.hung(T, T + 200, in_sight=[0, 1]))
    assert [culprit.rank for culprit in scene.incident.culprits] == [2]
    assert "never called all_reduce #4" in scene.manager.archive.evidence(scene.incident.id)


def before_any_sample(observation):
    for number, rank in observation.world.ranks.items():
        positions = {
            label: own._replace(pending=own.pending and own.pending._replace(call=None))
            for label, own in rank.positions.items()
        }
        observation = with_rank(observation, number, trace=None, positions=positions)
    return observation


def test_the_kept_page_names_the_operation_as_soon_as_the_record_does():
    run = Run(T - 99)
    scene = Scene(T).show(T + 20, before_any_sample(run.hung(T, T + 20)))
    assert "never called collective #4" in scene.manager.archive.evidence(scene.incident.id)
    scene.show(T + 21, run.hung(T, T + 21))
    assert "never called all_reduce #4" in scene.manager.archive.evidence(scene.incident.id)


def test_a_pod_that_only_sees_its_own_ranks_wait_counts_nothing():
    scene, run = Scene(T), Run(T - 99)
    scene.show(T + 20, run.hung(T, T + 20, in_sight=[0, 1])).resume(run, T + 21)
    assert (outcomes(scene), losses(scene)) == (["resumed"], {})


@pytest.mark.parametrize(("age", "expected"), [(5, [None]), (120, ["ended"]), (3600, [])])
def test_dumps_make_an_incident_unless_they_are_old(age, expected):
    story = Story(4, start=T).run()
    story.call(by=[0, 1, 3], finished=False)
    dumps = story.dumps(waited=600)
    job = WorldStatus("llama", "w", "dumps", world_of(dumps), verdict_on(dumps))
    scene = Scene(T).show_jobs(T + 600 + age, job).show_jobs(T + 601 + age, job)
    assert (outcomes(scene), scene.finding) == (expected, ("hang", True))


def test_the_snapshots_of_an_earlier_pause_do_not_rewrite_a_later_hang():
    story = Story(4, start=T - 30).run()
    story.call(by=[1, 2, 3], finished=False)
    dumps = story.dumps(waited=15)
    scene, run = hung_for_a_minute()
    record = scene.show(T + 62, run.hung(T, T + 62, ends=fallen(T + 61))).incident
    scene.show_jobs(T + 70, WorldStatus("llama", "w", "dumps", world_of(dumps), verdict_on(dumps)))
    assert (scene.incident, [culprit.rank for culprit in record.culprits]) == (record, [2])


def test_old_incidents_go_and_where_there_are_too_many_pauses_go_first(monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNSTORED", 2)
    scene, run = hung_for_a_minute()
    scene.show(T + 63, run.hung(T, T + 63, ends=fallen(T + 61)))
    other = Run(T, "other")
    for since in (T + 100, T + 200, T + 300):
        scene.show(since + 20, other.hung(since, since + 20)).resume(other, since + 21)
    assert [round(i.began - T) for i in scene.show(T + 500).show(T + 501).history.incidents] == [300, 0]
    later = T + 30 * 86400 + 200
    assert [round(i.began - T) for i in scene.show(later).show(later + 1).history.incidents] == [300]


def test_what_is_kept_of_a_large_job_is_small():
    scene = Scene(T).show(T + 20, Run(T - 99, size=1024).hung(T, T + 20))
    assert len(json.dumps(document(scene.incident))) < 1500
    assert len(zlib.compress(scene.manager.archive.evidence(scene.incident.id).encode())) < 20_000
