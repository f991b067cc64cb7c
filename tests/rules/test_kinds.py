"""Every cause with every kind, due and not, from a hub and from a sidecar, on real Prometheus 3.

Prometheus 2.42 and vmalert get the same worlds with one cause.
"""

import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product

import pytest

from fr_exporter.model.verdict import Cause, Kind, State
from tests.rules.verdicts import FINISHED, HEALTHY, NO_DATA, PAUSED, hub, named, sidecar, stalled, still
from tests.support.prometheus import alertmanager, exposition, many_exporters, oldest_prometheus, prometheus, vmalert
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow

WORLDS = {}  # by job: the verdicts of pod a, pod b and the hub, the alerts, and the state's code
for cause, kind, due, with_hub in product(Cause, Kind, (False, True), (False, True)):
    if kind is Kind.WRONG_RESULT:
        name, severity = "CollectiveMismatchFinished", "warning"
    elif due:
        name, severity = "CollectiveDesync", "warning" if kind is Kind.EXCEPTION else "critical"
    else:
        name, severity = "RankHoldsUpJob", "warning"
    if not (due and kind is Kind.WRONG_RESULT):
        verdict, waits = named(due, cause, kind), stalled(due=kind not in (Kind.EXCEPTION, Kind.WRONG_RESULT))
        verdicts = (waits, waits, verdict) if with_hub else (waits, verdict, None)
        alerts = [(name, severity, "2", cause.value, "b", "b:19870")]
        WORLDS[f"{cause.value} {kind.value} due={due} hub={with_hub}"] = (verdicts, alerts, 4)
ALONE = still(1800, True, State.NO_DATA)
for with_hub in (False, True):
    for label, own, whole, alerts, code in [
        ("healthy", (HEALTHY, HEALTHY), HEALTHY, [], 1),
        ("paused", (stalled(True), PAUSED), PAUSED, [], 1),
        ("finished", (FINISHED, FINISHED), FINISHED, [], 0),
        ("no data", (HEALTHY, NO_DATA), NO_DATA, [], 2),
        ("stalled", (stalled(True), stalled()), stalled(True), [("CollectiveStalled", "critical", "", "", "", "")], 3),
        ("still", (ALONE, ALONE), still(1800, True), [("JobStandsStill", "critical", "", "", "", "")], 2.5),
    ]:
        WORLDS[f"{label} hub={with_hub}"] = ((*own, whole if with_hub else None), alerts, code)


ONE_CAUSE = [name for name in WORLDS if name.split()[0] not in {cause.value for cause in Cause} - {"absent"}]


def exporters(jobs):
    texts = {}
    for index, pod in enumerate(["a", "b", "hub"]):
        own = {name: WORLDS[name][0][index] for name in jobs if WORLDS[name][0][index]}
        each = [hub(one, name=name) if pod == "hub" else sidecar(pod, one, name=name) for name, one in own.items()]
        texts[pod] = exposition(replace(each[0], jobs=tuple(snapshot.jobs[0] for snapshot in each)))
    return many_exporters(texts, texts.get)


def firing(server):
    found = defaultdict(Counter)
    for one in server.api("alerts")["alerts"]:
        if one["state"] == "firing":
            labels = one["labels"]
            told = tuple(labels.get(key, "") for key in ("alertname", "severity", "rank", "cause", "pod", "instance"))
            found[labels.get("training_job")][told] += 1
    return found


def check_alerts(server, jobs):
    """The pods are first scraped one by one, so a page can be held over from before the last. It then ends."""
    expected = {job: Counter(WORLDS[job][1]) for job in jobs}

    def wrong():
        time.sleep(0.5)  # asking costs the server time too
        found = firing(server)
        return {job: found[job] for job in expected.keys() | found.keys() if found[job] != expected.get(job)}

    wait_for(lambda: not wrong(), lambda: f"the right alerts; these differ: {wrong()}")
    assert server.errors() == []


@pytest.mark.parametrize(("binary", "jobs"), [(None, WORLDS), (oldest_prometheus, ONE_CAUSE)], ids=["3", "2.42"])
def test_each_world_has_its_one_alert_its_state_and_its_culprit(tmp_path, binary, jobs):
    settings = {"interval": "2s", "small": True, "binary": binary and binary()}
    with exporters(jobs) as targets, prometheus(tmp_path, targets, **settings) as server:
        check_alerts(server, jobs)
        codes = {labels["training_job"]: code for labels, code in server.query("world:fr_state:code")}
        culprits = [labels["training_job"] for labels, _ in server.query('rank:fr_culprit:info{rank="2", pod="b"}')]
    assert codes == {job: WORLDS[job][2] for job in jobs}
    assert sorted(culprits) == sorted(job for job, code in codes.items() if code == 4)


@pytest.mark.wide
def test_each_world_has_its_one_alert_under_vmalert(tmp_path):
    with (
        exporters(ONE_CAUSE) as targets,
        alertmanager(tmp_path) as receiver,
        vmalert(tmp_path, targets, interval="2s", alertmanager=receiver.address, small=True) as server,
    ):
        check_alerts(server, ONE_CAUSE)


@pytest.mark.wide
def test_prometheus_does_not_give_its_targets_pod_to_a_culprit_whose_pod_is_unknown(tmp_path):
    text = exposition(replace(sidecar("b", named(True), source="dumps"), pod="", node=""))
    with many_exporters(["b"], lambda _: text) as targets, prometheus(tmp_path, targets, interval="2s") as server:
        found = wait_for(lambda: firing(server), "the page")
    assert found == {"llama": {("CollectiveDesync", "critical", "2", "absent", "", "b:19870"): 1}}
