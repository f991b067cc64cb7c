"""The alerts on a hang where a hub runs, under promtool. Its series too come from the real analysis and collectors."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import Job, Snapshot
from fr_exporter.model.trace import Frame
from fr_exporter.model.world import World
from tests.rules.promtool import alert, check, scraped, selector
from tests.rules.test_hang_alerts import (
    ALONE,
    STALLED,
    STOP,
    idle,
    in_the_next,
    job,
    killed,
    page,
    running,
    waiting,
    warning,
    without,
)
from tests.support.prometheus import dropped

HUB = {"namespace": "monitoring", "page_url": "https://hub.example.org"}
WHOLE = ("namespace", "training_job", "world", "rank", "cause", "pod", "node", "host", "instance", "severity")


def hub_of(timeline, name="hub"):
    """What a hub makes of the same ranks."""

    def at(t):
        ranks, groups = {}, {}
        for pod, snapshot in timeline(t).items():
            seen = snapshot.jobs[0].world
            ranks |= {n: replace(r, probe=replace(r.probe, pod=pod, node=snapshot.node)) for n, r in seen.ranks.items()}
            groups |= seen.groups
        world = World(4, ranks, groups, Coverage.UNREACHABLE)
        whole = Job("llama", "w", "sidecars", world, judge(world, Policy()), attempt="0", started_at=1, namespace="ml")
        return {name: Snapshot(jobs=(whole,))} if ranks else {}

    return at


def both(timeline, seconds, hub=None):
    return scraped(timeline, seconds) | scraped(hub or hub_of(timeline), seconds, **HUB)


def stuck(number, t):
    return replace(idle(number, t, gpu_uuid=f"GPU-{number}"), stack=(Frame("fetch_batch", "/code/data.py", 12),))


def shown(name, at, labels, **annotations):
    link = "https://hub.example.org/{}?training_job=llama&world=w&namespace=ml"
    annotations |= {
        "runbook": f"docs/alerts.md#{name.lower()}",
        "runbook_url": f"https://hub.example.org/runbook#{name.lower()}",
        "exporter_url": link.format(""),
        "incident_url": link.format("incident"),
    }
    labels = {"namespace": "ml", "training_job": "llama", "world": "w"} | labels
    return {
        "eval_time": f"{at}s",
        "alertname": name,
        "exp_alerts": [{"exp_labels": labels, "exp_annotations": annotations}],
    }


PLACE = {"rank": "2", "cause": "absent", "pod": "b", "node": "node-b", "host": "host-1", "instance": "b:19870"}
IDENTITY = {"namespace": "ml", "training_job": "llama", "world": "w"} | PLACE
WARNED = alert("RankHoldsUpJob", severity="warning", **IDENTITY)
PAGED = alert("CollectiveDesync", severity="critical", **IDENTITY)


def hardware(seconds=100):
    def steady(name, value, **labels):
        return {selector(name, labels): f"{value}x{seconds // 5}"}

    found = steady("DCGM_FI_DEV_XID_ERRORS", 79, UUID="GPU-2", err_msg="GPU has fallen off the bus", pod="b")
    found |= steady("DCGM_FI_DEV_XID_ERRORS", 0, UUID="GPU-0", err_msg="No Error")
    found |= steady("DCGM_FI_DEV_XID_ERRORS", 48, UUID="GPU-of-another-job")
    for node in "abz":
        found |= steady("node_uname_info", 1, instance=f"{node}:9100", nodename=f"node-{node}.cluster.local")
        for device, state in enumerate([4, 1]):
            found |= steady("node_infiniband_state_id", state, instance=f"{node}:9100", device=f"mlx5_{device}", port=1)
    return found


def test_the_page_has_the_line_the_hardware_and_the_hubs_links(tmp_path):
    annotations = shown(
        "CollectiveDesync",
        70,
        PLACE | {"severity": "critical"},
        summary="Rank 2 of llama has stopped the job: absent, in pod b, on node-b. Last seen: fetch_batch (data.py:12)",
        hardware="The GPU of rank 2 last reported Xid 79 (GPU has fallen off the bus). "
        "InfiniBand mlx5_1 port 1 on node-b is down. ",
    )
    series = both(job(waiting, stuck, ALONE), 70) | hardware()
    check(tmp_path, series, {30: [WARNED], 70: [PAGED]}, annotations=annotations, labels=WHOLE)


def test_an_unexplained_stall_shows_the_hardware_of_every_rank(tmp_path):
    annotations = shown(
        "CollectiveStalled",
        60,
        {"severity": "warning"},
        summary="Ranks of llama wait, and no rank can be named as the cause.",
        hardware="The GPU of rank 2 last reported Xid 79 (GPU has fallen off the bus). "
        "InfiniBand mlx5_1 port 1 on node-a is down. InfiniBand mlx5_1 port 1 on node-b is down. ",
    )
    timeline = job(lambda number, t: waiting(number, t, gpu_uuid=f"GPU-{number}"))
    check(tmp_path, both(timeline, 60) | hardware(), {55: [], 60: [STALLED]}, annotations=annotations)


def test_a_stall_names_its_suspects(tmp_path):
    timeline = job(waiting, lambda number, t: replace(stuck(number, t), hidden_wait=HiddenWait.STORE), ALONE)
    summary = (
        "Ranks of llama wait, and no rank can be named as the cause. "
        "Rank 2, on node-b, is a suspect. Last seen: fetch_batch (data.py:12)."
    )
    annotations = shown("CollectiveStalled", 60, {"severity": "warning"}, summary=summary, hardware="")
    check(tmp_path, both(timeline, 60), {60: [STALLED]}, annotations=annotations)


@pytest.mark.parametrize(
    "hubs_at",
    [
        lambda t: ["hub"] * (t < 40),
        lambda t: ["hub"] * (t < 80),
        lambda t: ["hub"] * (t > 45),
        lambda t: ["hub"] * (t < 40) + ["next"] * (t > 50),
        lambda t: ["hub", "overlapping"],
    ],
    ids=["ends before the page", "ends after it", "starts late", "is replaced", "two at once"],
)
def test_each_alert_fires_once_whatever_becomes_of_the_hub(tmp_path, hubs_at):
    timeline = job(waiting, stuck, ALONE)
    series = both(timeline, 95, lambda t: {name: hub_of(timeline)(t)["hub"] for name in hubs_at(t)})
    check(tmp_path, series, {t: [WARNED if t < 70 else PAGED] for t in range(30, 96, 5)}, labels=WHOLE)


def test_a_line_that_changes_is_no_new_alert(tmp_path):
    def wandering(number, t):
        return replace(stuck(number, t), stack=(Frame("fetch_batch", "/code/data.py", t),))

    series = both(job(waiting, wandering), 90)
    check(tmp_path, series, {30: [WARNED], 90: [PAGED]}, labels=(*WHOLE, "where", "page_url", "kind", "gpu_uuid"))


def test_the_rules_blame_nobody_whom_the_hub_has_cleared(tmp_path):
    cleared = job(waiting, lambda number, t: replace(idle(number, t), hidden_wait=HiddenWait.STORE), ALONE)
    check(tmp_path, both(job(waiting, idle, ALONE), 80, hub_of(cleared)), {80: [STALLED]})


def test_a_hub_that_is_stuck_on_a_healthy_verdict_is_not_believed(tmp_path):
    def frozen_in_time(t):
        return {"hub": replace(hub_of(job(running))(STOP)["hub"], taken_at=t, polled_at={"sidecars": STOP})}

    check(tmp_path, both(job(waiting, idle), 90, frozen_in_time), {80: [], 85: [page("absent")]})


def test_a_cause_that_the_rules_do_not_know_is_passed_on(tmp_path):
    series = both(job(waiting, stuck, ALONE), 70)
    series = {name.replace('cause="absent"', 'cause="novel"'): values for name, values in series.items()}
    check(tmp_path, series, {30: [warning("novel")], 70: [page("novel")]})


def test_a_vanished_pod_is_reported_once(tmp_path):
    vanished = alert("RankVanished", pod="b")
    check(tmp_path, both(without("b", 25, job(waiting)), 60), {40: [vanished], 60: [vanished, STALLED]})


def test_a_culprit_whose_sidecar_is_not_scraped_is_placed_by_the_hub(tmp_path):
    def timeline(t):
        return job(waiting, idle)(t) if t < 80 else job(running)(t)

    series = scraped(hub_of(timeline), 90, **HUB)
    check(tmp_path, series, {30: [warning("absent")], 70: [page("absent")], 80: []})
    series = {name.replace('pod="b"', 'pod="hub"'): values for name, values in series.items()}  # as if it knew no pod
    check(tmp_path, series, {30: [warning("absent", pod="")]})


def test_a_job_whose_ranks_all_stand_still_warns_once_and_not_while_any_pod_runs(tmp_path):
    def still(number, t):
        return replace(idle(number, t), idle_seconds=t + 558, stack=(Frame("load", "/work/data.py", 41),))

    firing = {40: [], 45: [alert("JobStandsStill")]}
    check(tmp_path, scraped(job(still), 45), firing, labels=["instance", "where"])
    check(tmp_path, both(job(still), 45), firing)
    check(tmp_path, scraped(job(still, running), 45), {45: []})


@pytest.mark.parametrize(
    ("others", "odd", "with_hub", "without_hub"),
    [
        (waiting, idle, [warning("absent")], [warning("absent")]),
        (waiting, killed, [page("dead")], [page("dead")]),
        (in_the_next, waiting, [page("frozen")], [STALLED]),
        (waiting, in_the_next, [STALLED], [STALLED]),
    ],
    ids=["absent", "dead", "frozen", "one went ahead"],
)
def test_with_the_series_by_group_dropped_no_hang_is_missed(tmp_path, others, odd, with_hub, without_hub):
    timeline = job(others, odd, ALONE)
    kept = {series: values for series, values in scraped(timeline, 60).items() if not dropped(series)}
    assert not any("fr_collective_enqueued_sequence" in series for series in kept)
    check(tmp_path, kept | scraped(hub_of(timeline), 60, **HUB), {60: with_hub})
    check(tmp_path, kept, {60: without_hub})
