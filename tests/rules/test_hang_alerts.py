"""The alerts on a hang as it goes on, under promtool, from series that the real collectors export."""

from dataclasses import replace

import pytest
import yaml

from fr_exporter.model.trace import Frame
from fr_exporter.model.verdict import Activity, Cause, Doubt, Kind, Reason, State
from tests.rules.promtool import Batch, Case, alert, failures, scraped, selector
from tests.rules.verdicts import FINISHED, HEALTHY, NO_DATA, PAUSED, hub, named, sidecar, stalled, still
from tests.support.cluster import CHART, render
from tests.support.prometheus import dropped

batched = Batch(5)
HUB = {"namespace": "monitoring", "page_url": "https://hub.example.org"}
TELLING = ("rank", "cause", "pod", "node", "instance", "severity")
PLACE = {"rank": "2", "cause": "absent", "pod": "b", "node": "node-b", "instance": "b:19870"}
WARNED = alert("RankHoldsUpJob", severity="warning", **PLACE)
PAGED = alert("CollectiveDesync", severity="critical", **PLACE)
STALL_WARNED, STALL_PAGED = (alert("CollectiveStalled", severity=level) for level in ("warning", "critical"))
STILL_WARNED, STILL_PAGED = (alert("JobStandsStill", severity=level) for level in ("warning", "critical"))
GONE, NOT_SCRAPED = "gone", None
DUE = True


def timeline(firing, *, also=(), annotations=None, extra=None, **exporters):
    """Each exporter has its verdicts or snapshots by the second from which they hold. Before the first, it is not
    there. Pods a and b are sidecars, with the series that the chart drops dropped, and any other is a hub."""

    def at(t, hubs):
        found = {}
        for name, changes in exporters.items():
            now = changes[max(began)] if (began := [second for second in changes if second <= t]) else GONE
            if now is not GONE and (name not in "ab") == hubs:
                wrapped = now is NOT_SCRAPED or hasattr(now, "jobs")
                found[name] = now if wrapped else hub(now) if hubs else sidecar(name, now)
        return found

    end = max(firing)
    series = {name: values for name, values in scraped(lambda t: at(t, False), end).items() if not dropped(name)}
    series |= scraped(lambda t: at(t, True), end, **HUB) | (extra or {})
    return Case(series, firing, also, annotations, TELLING)


WAITS = {0: HEALTHY, 10: stalled(), 50: stalled(DUE)}
HANGS = {0: HEALTHY, 10: named(), 50: named(DUE)}


@batched
def test_a_culprit_warns_when_it_is_named_and_pages_once_when_it_is_due():
    firing = {5: [], 10: [WARNED], 45: [WARNED], 50: [PAGED], 90: [PAGED]}
    yield timeline(firing, a=WAITS, b=WAITS, main=HANGS)
    yield timeline(firing, a=WAITS, b=HANGS)
    yield timeline(firing, main=HANGS)


@batched
def test_an_alert_goes_on_unchanged_whatever_becomes_of_the_hub():
    firing = {t: [WARNED if t < 50 else PAGED] for t in range(10, 91, 5)}
    for hubs in [
        {"main": HANGS | {30: GONE, 50: GONE}},
        {"main": HANGS | {70: GONE}},
        {"main": {35: named(), 50: named(DUE)}},
        {"main": HANGS | {60: GONE}, "next": {75: named(DUE)}},
        {"main": HANGS, "next": HANGS},
        {"main": HANGS | {30: NO_DATA, 50: NO_DATA}},
    ]:
        yield timeline(firing, a=WAITS, b=HANGS, **hubs)


@batched
def test_a_hubs_verdict_outranks_the_sidecars():
    yield timeline({90: []}, a=WAITS, b=HANGS, main={0: HEALTHY, 10: PAUSED})
    yield timeline({40: [STALL_WARNED], 50: [STALL_PAGED]}, a=WAITS, b=HANGS, main=WAITS)
    yield timeline({90: [WARNED]}, a=WAITS, b=HANGS, main={0: named(kind=Kind.KNOWN_PAUSE)})


@batched
def test_a_wait_with_no_culprit_warns_and_then_pages_once():
    firing = {35: [], 40: [STALL_WARNED], 45: [STALL_WARNED], 50: [STALL_PAGED], 90: [STALL_PAGED]}
    yield timeline(firing, a=WAITS, b=WAITS, main=WAITS)
    yield timeline(firing, a=WAITS, b=WAITS)
    yield timeline(firing, a=WAITS, b={0: HEALTHY})
    yield timeline(firing, a=WAITS, b={0: HEALTHY, 15: still(2000, DUE, State.NO_DATA)})


@batched
def test_a_culprit_that_is_named_late_takes_the_page_over():
    yield timeline({55: [STALL_PAGED], 60: [PAGED]}, also=[STALL_WARNED], main=WAITS | {60: named(DUE)})


@batched
def test_without_a_hub_a_pod_that_waits_does_not_page_while_another_explains_the_wait():
    yield timeline({90: []}, a=WAITS, b={0: PAUSED})
    yield timeline({90: [WARNED]}, a=WAITS, b={0: named(kind=Kind.CHECKPOINT)})


@batched
def test_nor_does_it_page_because_it_is_scraped_later_than_the_pod_that_resumed():
    late = WAITS | {60: NOT_SCRAPED, 80: HEALTHY}
    yield timeline({90: []}, a=late, b={0: PAUSED, 60: HEALTHY})
    yield timeline({55: [WARNED], 60: [], 90: []}, a=late, b={0: named(kind=Kind.CHECKPOINT), 60: HEALTHY})


@batched
def test_but_it_pages_if_it_still_waits_once_the_other_has_resumed():
    yield timeline({80: [], 90: [STALL_PAGED]}, a=WAITS, b={0: PAUSED, 60: HEALTHY})


@batched
def test_a_culprit_that_never_pages_explains_no_wait():
    finished = alert("CollectiveMismatchFinished", severity="warning", **PLACE | {"cause": "mismatch"})
    wrong = named(cause=Cause.MISMATCH, kind=Kind.WRONG_RESULT)
    yield timeline({45: [finished], 50: [finished, STALL_PAGED]}, a=WAITS, b={0: wrong})
    crashed, raised = PAGED | {"cause": "dead", "severity": "warning"}, named(DUE, Cause.DEAD, Kind.EXCEPTION)
    yield timeline({45: [crashed], 50: [crashed, STALL_PAGED]}, a=WAITS, b={0: raised})


@batched
def test_an_exception_pages_after_all_when_the_job_hangs_on():
    hangs_on = {0: named(DUE, Cause.DEAD, Kind.EXCEPTION), 50: named(DUE, Cause.DEAD)}
    dead = PAGED | {"cause": "dead"}
    yield timeline({45: [dead | {"severity": "warning"}], 50: [dead]}, main=hangs_on)


def standing(state):
    return {0: still(20, state=state), 20: still(601, state=state), 50: still(1800, DUE, state)}


@batched
def test_a_standstill_warns_and_then_pages_once():
    firing, pod = {15: [], 20: [STILL_WARNED], 45: [STILL_WARNED], 50: [STILL_PAGED]}, standing(State.NO_DATA)
    yield timeline(firing, a=pod, b=pod, main=standing(State.STANDSTILL))
    yield timeline(firing, a=pod, b=pod)
    yield timeline(firing, a=pod, b={0: FINISHED})


@batched
def test_a_pod_that_stands_still_while_another_advances_raises_nothing():
    yield timeline({60: []}, a=standing(State.NO_DATA), b={0: HEALTHY})
    yield timeline({60: []}, a=standing(State.NO_DATA), b={0: PAUSED})


PAGES = [(HANGS, WARNED, PAGED), (WAITS, STALL_WARNED, STALL_PAGED)]
PAGES.append((standing(State.STANDSTILL), STILL_WARNED, STILL_PAGED))


@batched
def test_a_page_ends_when_the_job_resumes_and_does_not_come_back():
    for hang, warning, page in PAGES:
        for after in (HEALTHY, FINISHED):
            yield timeline({55: [page], 60: [], 100: []}, also=[warning], main=hang | {60: after, 70: GONE})
    yield timeline({55: [PAGED], 60: [], 70: [WARNED], 90: [WARNED]}, main=HANGS | {60: HEALTHY, 70: named()})


@batched
def test_a_page_outlives_its_exporter_by_five_minutes():
    for hang, warning, page in PAGES:
        yield timeline({55: [page], 350: [page], 360: []}, also=[warning], main=hang | {60: GONE})
    yield timeline({350: [PAGED], 360: []}, also=[WARNED], a=WAITS | {60: GONE}, b=HANGS | {60: GONE})


@batched
def test_a_page_that_only_the_hub_could_raise_is_not_doubled_when_the_hub_stops():
    firing = {90: [PAGED], 350: [PAGED], 360: [STALL_PAGED]}
    yield timeline(firing, also=[WARNED], a=WAITS, b=WAITS, main=HANGS | {60: GONE})


@batched
def test_one_failed_scrape_of_the_hub_does_not_let_a_long_checkpoint_page():
    saving = named(kind=Kind.CHECKPOINT)
    yield timeline({55: [WARNED], 60: [], 90: [WARNED]}, a=WAITS, b=WAITS, main={0: saving, 60: GONE, 70: saving})


@batched
def test_a_page_ends_when_a_hub_finds_that_the_culprit_still_has_time():
    firing = {55: [STALL_PAGED], 60: [WARNED], 90: [WARNED]}
    yield timeline(firing, also=[STALL_WARNED], a=WAITS, b=WAITS, main={60: named(kind=Kind.CHECKPOINT)})


@batched
def test_a_page_keeps_its_labels_when_the_culprits_pod_has_gone():
    lost = hub(named(DUE), lost="b")
    yield timeline({55: [PAGED], 90: [PAGED]}, also=[WARNED], a=WAITS, b=HANGS | {60: GONE}, main=HANGS | {60: lost})


@batched
def test_a_line_that_changes_is_no_new_alert_and_a_cause_that_changes_is_the_only_one():
    wandering = {t: named(t >= 50, line=Frame("fetch_batch", "/code/data.py", t)) for t in range(0, 91, 5)}
    hidden = ("where", "page_url", "kind", "gpu_uuid", "scope", "sidecar")
    yield replace(timeline({45: [WARNED], 90: [PAGED]}, main=wandering), labels=(*TELLING, *hidden))
    killed = HANGS | {60: named(DUE, Cause.DEAD, Kind.KILLED)}
    yield timeline({55: [PAGED], 60: [PAGED | {"cause": "dead"}]}, also=[WARNED], main=killed)


@batched
def test_an_outdated_world_raises_nothing():
    yield timeline({60: []}, b={0: sidecar("b", named(DUE), source="dumps", current=False)})
    yield timeline({60: []}, a=WAITS, b=HANGS, main={0: hub(stalled(DUE), current=False)})


@batched
def test_a_culprit_is_not_placed_in_the_pod_of_an_exporter_that_reads_a_shared_volume():
    shared = replace(sidecar("b", named(DUE), source="dumps"), pod="", node="")
    yield timeline({10: [PAGED | {"pod": "", "node": ""}]}, b={0: shared})


@batched
def test_a_pod_that_is_scraped_twice_pages_once():
    once = timeline({10: [WARNED], 60: [PAGED]}, a=WAITS, b=HANGS)
    again = {name.replace("{", '{job="again",'): values for name, values in once.series.items()}
    yield replace(once, series=once.series | again)


@batched
def test_a_wait_warns_near_its_timeout_whatever_its_excuse():
    near = alert("CollectiveTimeoutNear", severity="warning")
    yield timeline({15: [], 20: [near]}, main={0: hub(PAUSED, waited=79), 20: hub(PAUSED, waited=80)})
    yield timeline({20: []}, b={0: sidecar("b", PAUSED, waited=100, source="dumps")})


@batched
def test_ranks_that_vanish_from_a_stall_are_reported_with_their_pod():
    vanished = alert("RankVanished", pod="b", node="node-b", instance="b:19870", severity="warning")
    yield timeline({5: [], 10: [vanished], 30: [vanished, STALL_WARNED]}, main={0: hub(stalled(), lost="b")})
    yield timeline({10: [vanished]}, a={0: stalled()}, b={0: stalled(odd=Activity.DEAD)})
    yield timeline({30: []}, main={0: hub(HEALTHY, lost="b")})


def hardware():
    def steady(name, value, **labels):
        return {selector(name, labels): f"{value}x20"}

    found = steady("DCGM_FI_DEV_XID_ERRORS", 79, UUID="GPU-2", err_msg="GPU has fallen off the bus", pod="b")
    found |= steady("DCGM_FI_DEV_XID_ERRORS", 0, UUID="GPU-0", err_msg="No Error")
    found |= steady("DCGM_FI_DEV_XID_ERRORS", 48, UUID="GPU-of-another-job")
    for node in "abz":
        found |= steady("node_uname_info", 1, instance=f"{node}:9100", nodename=f"node-{node}.cluster.local")
        for device, state in enumerate([4, 1]):
            found |= steady("node_infiniband_state_id", state, instance=f"{node}:9100", device=f"mlx5_{device}", port=1)
    return found


XID = "The GPU of rank 2 last reported Xid 79 (GPU has fallen off the bus). "
LINK = "InfiniBand mlx5_1 port 1 on node-{} is down. ".format


def reads(fired, summary, faults, page=HUB["page_url"], query="&namespace=ml", **exporters):
    """From its first evaluation on."""
    name, query = fired["alertname"], f"?training_job=llama&world=w{query}"
    labels = {"namespace": "ml", "training_job": "llama", "world": "w"} | fired
    labels |= {"host": "host-b"} if "rank" in fired else {}
    annotations = {"summary": summary, "hardware": faults, "runbook": f"docs/alerts.md#{name.lower()}"}
    annotations |= {"runbook_url": f"{page}/runbook#{name.lower()}"}
    annotations |= {"exporter_url": f"{page}/{query}", "incident_url": f"{page}/incident{query}"}
    shown = {
        "eval_time": "0s",
        "alertname": name,
        "exp_alerts": [{"exp_labels": labels, "exp_annotations": annotations}],
    }
    return timeline({0: [fired]}, annotations=shown, extra=hardware(), **exporters)


@batched
def test_a_page_has_the_line_the_hardware_and_the_links():
    summary = "Rank 2 of llama has stopped the job: absent, in pod b, on node-b. Last seen: fetch_batch (data.py:12)"
    yield reads(PAGED, summary, XID + LINK("b"), main={0: named(DUE)})
    yield reads(PAGED, summary, XID + LINK("b"), "http://b:19870", "", b={0: named(DUE)})
    summary = "No rank of llama advances, and none is known to wait for another. Last seen: fetch_batch (data.py:12)"
    yield reads(STILL_PAGED, summary, "", main={0: still(1800, DUE)})


@batched
def test_a_stall_has_its_suspects_or_else_the_hardware_of_every_rank():
    summary = "Ranks of llama wait, and no rank can be named as the cause."
    yield reads(STALL_PAGED, summary, XID + LINK("a") + LINK("b"), main={0: stalled(DUE)})
    summary += " Rank 2, on node-b, is a suspect. Last seen: fetch_batch (data.py:12)."
    doubted = stalled(DUE, Activity.BLOCKED, doubts=(Doubt((2,), Reason.HIDDEN_WAIT, ""),))
    yield reads(STALL_PAGED, summary, XID + LINK("b"), main={0: doubted})


@pytest.mark.parametrize(
    ("setting", "severity"), [("exception=critical", "critical"), ("exception=null,dead=ticket", "ticket")]
)
def test_the_chart_sets_the_severity_by_kind_or_by_cause(tmp_path, setting, severity):
    flags = [f"--set=prometheusRule.severity.{one}" for one in setting.split(",")]
    (resource,) = render(CHART, "--show-only=templates/prometheusrule.yaml", *flags)
    (rules := tmp_path / "rules.yml").write_text(yaml.safe_dump(resource["spec"]))
    raised = {0: named(DUE, Cause.DEAD, Kind.EXCEPTION)}
    assert failures({"set": timeline({5: [PAGED | {"cause": "dead", "severity": severity}]}, b=raised)}, 5, rules) == {}
