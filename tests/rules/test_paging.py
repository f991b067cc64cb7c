"""Real gloo jobs, each split over two real exporters, under real Prometheus and Alertmanager.

The rules are loaded as shipped, with the chart's intervals and the documented route, and the jobs have torchtitan's
timeout. So a page takes over a minute, and all the jobs share one run.
"""

import contextlib
import json
import os
import signal
from dataclasses import dataclass

import pytest

from tests.support.exporter import fetch, serve
from tests.support.gloo import training
from tests.support.prometheus import alertmanager, prometheus, target
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow

ON_CALL = "training-on-call"
HALVES = "aabb"  # each rank's pod
PARTNERS_APART = "abba"  # rank 2 shares its tensor-parallel group with rank 3, and its data-parallel one with rank 0
RUNS = {  # the job's name, and its layout
    "halves": ("halves", HALVES),
    "apart": ("apart", PARTNERS_APART),
    "killed": ("killed", PARTNERS_APART),
    "deadlock": ("deadlock", PARTNERS_APART),  # the only one that a hub watches
    "healthy": ("healthy", HALVES),
    "old": ("restarted", HALVES),
    "new": ("restarted", HALVES),
}


@dataclass
class Outcome:
    delivered: list
    own_verdicts: dict  # by pod, its exporter's culprits when the pages came
    ranks_seen: dict  # by job, in the rules' current worlds
    exit_statuses: dict
    delays: dict  # by job, from the fault to the page
    links: dict  # what the links in the deadlock's page lead to


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    home = tmp_path_factory.mktemp("paging")
    with contextlib.ExitStack() as stack:
        exporters = {
            pod: stack.enter_context(serve(home / pod, "--training-job", name, "--pod", pod, "--node", f"node-{side}"))
            for run, (name, _) in RUNS.items()
            for side in "ab"
            if (pod := f"{run}-{side}") != "old-a"  # that pod has gone
        }

        def start(run, timeout=100, **flags):
            def variables(rank):
                pod = home / f"{run}-{RUNS[run][1][rank]}"
                return {"FR_EXPORTER_STATS_DIR": pod / "stats", "FR_EXPORTER_DUMP_DIR": pod / "dumps"}

            attempt = {"FR_EXPORTER_ATTEMPT": int(run == "new")}
            return stack.enter_context(
                training(home / run, per_rank=variables, variables=attempt, timeout=timeout, step_seconds=0.2, **flags)
            )

        sidecars = [
            {"targets": [exporters[f"deadlock-{side}"].address], "labels": {"namespace": "ml"}} for side in "ab"
        ]
        (home / "sidecars.json").write_text(json.dumps(sidecars))
        hub = stack.enter_context(serve(home / "hub", f"--sidecars=file:{home}/sidecars.json"))
        (old := start("old", fault="loader")).wait_for_fault()
        jobs = {run: start(run) for run in ("new", "healthy")}
        wait_for(lambda: all(exporters[f"{run}-b"].report()["jobs"] for run in jobs), "the healthy jobs to begin")
        lingering = wait_for(lambda: exporters["old-b"].scrape().culprits(), "the old pod's own verdict")
        for rank in range(4):
            os.kill(old.pid(rank), signal.SIGKILL)

        def old_states():
            return {sample.labels["state"] for sample in exporters["old-b"].scrape().select("fr_world_ranks")}

        wait_for(lambda: old_states() <= {"dead", "failed"}, old_states)
        receiver = stack.enter_context(alertmanager(home))
        targets = [target(exporter.address, pod=pod) for pod, exporter in exporters.items()]
        targets.append(target(hub.address, namespace="monitoring", pod="hub", hub="main"))
        server = stack.enter_context(prometheus(home, targets, alertmanager=receiver.address))
        hung = {run: start(run, fault="loader") for run in ("halves", "apart")}
        start("killed", fault="kill")
        deadlock = start("deadlock", fault="wrong_order", timeout=600)  # it is never released

        def paged(status):
            return {alert["labels"]["training_job"]: alert["at"] for alert in receiver.received(status, ON_CALL)}

        wait_for(
            lambda: paged("firing").keys() >= {*hung, "killed", "deadlock"},
            lambda: f"the pages; got {receiver.delivered}",
            150,
        )
        own = {pod: exporter.scrape().culprits() for pod, exporter in exporters.items()} | {"old-b": lingering}
        seen = {labels["training_job"]: n for labels, n in server.query("sum by (training_job) (world:fr_ranks:count)")}
        for job in hung.values():
            job.release()
        statuses = {run: job.finish() for run, job in jobs.items()}
        wait_for(lambda: paged("resolved").keys() >= hung.keys(), lambda: f"the resolutions; got {receiver.delivered}")
        statuses |= {run: job.finish() for run, job in hung.items()}
        assert server.query("prometheus_rule_evaluation_failures_total > 0") == []
        timed = hung | {"deadlock": deadlock}
        delays = {run: paged("firing")[run] - float((job.home / "fault").read_text()) for run, job in timed.items()}
        (page,) = (a["annotations"] for a in receiver.received("firing", ON_CALL) if a["labels"]["cause"] == "deadlock")
        links = {name: fetch(url).decode() for name, url in page.items() if name.endswith("_url")}
        return Outcome(list(receiver.delivered), own, seen, statuses, delays, links)


def about(outcome, job):
    return [alert for alert in outcome.delivered if alert["labels"].get("training_job") == job]


@pytest.mark.parametrize("job", ["halves", "apart"])
def test_the_page_names_exactly_the_stuck_rank_after_a_warning_and_resolves(outcome, job):
    alerts = about(outcome, job)
    names = ("rank", "cause", "pod", "node")
    assert {tuple(map(alert["labels"].get, names)) for alert in alerts} == {("2", "absent", f"{job}-b", "node-b")}
    assert (alerts[0]["labels"]["alertname"], alerts[0]["receiver"]) == ("RankHoldsUpJob", "default")
    pages = [(alert["labels"]["alertname"], alert["status"]) for alert in alerts if alert["receiver"] == ON_CALL]
    assert pages == [("CollectiveDesync", "firing"), ("CollectiveDesync", "resolved")]


def test_with_its_partners_in_the_other_pod_no_exporter_could_name_it_alone(outcome):
    assert outcome.own_verdicts["halves-b"] == {2: "absent"}
    assert outcome.own_verdicts["apart-a"] == outcome.own_verdicts["apart-b"] == {}


def test_the_page_comes_before_a_timeout_of_100_seconds(outcome):
    """The stuck rank is released only by its page, and a job that had timed out would not have finished."""
    print(f"from the fault to the webhook, in seconds: {outcome.delays}")
    assert outcome.exit_statuses["halves"] == outcome.exit_statuses["apart"] == 0


def test_a_killed_rank_is_paged_and_the_ranks_that_fall_after_it_are_not(outcome):
    names = ("alertname", "rank", "cause", "pod")
    delivered = {tuple(map(alert["labels"].get, names)) for alert in about(outcome, "killed")}
    assert delivered == {("CollectiveDesync", "2", "dead", "killed-b")}


def test_a_hub_pages_once_for_a_deadlock_across_pods_with_the_line_and_links_that_open(outcome):
    alert, *others = about(outcome, "deadlock")
    assert others == []
    names = ("alertname", "namespace", "rank", "cause", "pod", "node")
    assert tuple(map(alert["labels"].get, names)) == ("CollectiveDesync", "ml", "2", "deadlock", "deadlock-b", "node-b")
    assert "train.py" in alert["annotations"]["summary"]
    assert all(text in outcome.links["exporter_url"] for text in ("deadlock-a", "deadlock-b"))
    assert "node-b" in outcome.links["incident_url"]
    assert 'id="collectivedesync"' in outcome.links["runbook_url"]


def test_a_healthy_run_delivers_nothing(outcome):
    assert (outcome.ranks_seen["healthy"], outcome.exit_statuses["healthy"]) == (4, 0)
    assert {alert["labels"].get("training_job") for alert in outcome.delivered} == {
        "halves",
        "apart",
        "killed",
        "deadlock",
    }


def test_the_lingering_pod_of_an_attempt_that_has_ended_delivers_nothing(outcome):
    assert outcome.own_verdicts["old-b"] == {2: "absent"}
    assert outcome.ranks_seen["restarted"] == 4
    assert about(outcome, "restarted") == []
