"""One real gloo job over two real sidecars hangs and resumes, and three monitoring stacks take that to a webhook.

Prometheus 3 and vmalert also scrape a hub, and drop the sidecars' series as the chart does. Prometheus 2.42 has no hub.
The rules, the intervals and the route are as shipped.
"""

import contextlib
import json
from dataclasses import dataclass

import pytest

from tests.support.exporter import fetch, serve
from tests.support.gloo import training
from tests.support.prometheus import alertmanager, oldest_prometheus, prometheus, target, vmalert
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow

ON_CALL = "training-on-call"
POD_OF = "abba"  # rank 2 shares one of its groups with rank 3 and the other with rank 0, so no sidecar can name it
WITH_A_HUB = ["prometheus", "vmalert"]


@dataclass
class Outcome:
    delivered: dict  # by stack
    sidecar: str  # the address of the culprit's
    links: dict  # what the links in the page lead to


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    home = tmp_path_factory.mktemp("paging")
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        soon = ["--stall-after=3", "--page-after=8"]
        sidecars = {
            pod: start(serve(home / pod, *soon, "--training-job=llama", f"--pod={pod}", f"--node=node-{pod}"))
            for pod in "ab"
        }
        listed = [{"targets": [one.address], "labels": {"namespace": "ml"}} for one in sidecars.values()]
        (home / "sidecars.json").write_text(json.dumps(listed))
        hub = start(serve(home / "hub", *soon, f"--sidecars=file:{home}/sidecars.json"))
        alone = [target(one.address, pod=pod) for pod, one in sidecars.items()]
        every = [*alone, target(hub.address, namespace="monitoring", pod="hub", hub="main")]
        receivers = {name: start(alertmanager(home / name)) for name in (*WITH_A_HUB, "2.42")}

        def settings(name):
            return {"home": home / name, "alertmanager": receivers[name].address}

        servers = [
            start(prometheus(targets=every, small=True, **settings("prometheus"))),
            start(vmalert(targets=every, small=True, **settings("vmalert"))),
            start(prometheus(targets=alone, binary=oldest_prometheus(), **settings("2.42"))),
        ]

        def folders(rank):
            pod = home / POD_OF[rank]
            return {"FR_EXPORTER_STATS_DIR": pod / "stats", "FR_EXPORTER_DUMP_DIR": pod / "dumps"}

        def all_have(status):
            return all(receiver.received(status, ON_CALL) for receiver in receivers.values())

        def delivered():
            return {name: list(receiver.delivered) for name, receiver in receivers.items()}

        wait_for(lambda: all(server.query("up") for server in servers[::2]), "the first scrapes")
        job = start(training(home / "job", per_rank=folders, fault="loader", timeout=600, step_seconds=0.2))
        wait_for(lambda: all_have("firing"), lambda: f"the pages; got {delivered()}")
        page = receivers["prometheus"].received("firing", ON_CALL)[0]["annotations"]
        links = {name: fetch(url).decode() for name, url in page.items() if name.endswith("_url")}
        assert [server.errors() for server in servers] == [[]] * 3
        job.release()
        wait_for(lambda: all_have("resolved"), lambda: f"the resolutions; got {delivered()}")
        assert job.finish() == 0
        return Outcome(delivered(), sidecars["b"].address, links)


def pages(alerts):
    return [(alert["labels"]["alertname"], alert["status"]) for alert in alerts if alert["receiver"] == ON_CALL]


@pytest.mark.parametrize("stack", WITH_A_HUB)
def test_the_stuck_rank_pages_once_and_resolves(outcome, stack):
    alerts = outcome.delivered[stack]
    assert {alert["labels"]["alertname"] for alert in alerts if alert["receiver"] != ON_CALL} <= {"RankHoldsUpJob"}
    assert pages(alerts) == [("CollectiveDesync", "firing"), ("CollectiveDesync", "resolved")]
    place = {"namespace": "ml", "training_job": "llama", "rank": "2", "cause": "absent", "pod": "b", "node": "node-b"}
    for alert in alerts:
        labels = alert["labels"]
        assert labels.items() >= (place | {"instance": outcome.sidecar}).items()
        assert labels.keys() - {"alertgroup"} == {*place, "alertname", "severity", "world", "host", "instance"}
        assert "train.py" in alert["annotations"]["summary"]


def test_the_links_in_the_page_open(outcome):
    assert all(text in outcome.links["exporter_url"] for text in ("node-a", "node-b"))
    assert "node-b" in outcome.links["incident_url"]
    assert 'id="collectivedesync"' in outcome.links["runbook_url"]


def test_without_a_hub_the_long_wait_pages_once_and_blames_nobody(outcome):
    alerts = outcome.delivered["2.42"]
    assert pages(alerts) == [("CollectiveStalled", "firing"), ("CollectiveStalled", "resolved")]
    assert not any("rank" in alert["labels"] for alert in alerts)
