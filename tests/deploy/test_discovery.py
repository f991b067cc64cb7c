"""Finding pods on a real API server."""

import dataclasses
import json

import pytest

from fr_exporter.feeds.sidecars.discovery import DiscoveryError, Target, kubernetes, kubernetes_api, split_sources
from tests.deploy.test_chart_cluster import pod, variables
from tests.support.cluster import CHART
from tests.support.rig import free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(kube, tmp_path_factory):
    """With an account that may read the pods of `red` and `blue`, and nothing else."""
    for namespace in ("red", "blue"):
        kube.add_namespace(namespace)
        kube.kubectl("create", "role", "read", "--verb=list,watch", "--resource=pods", "-n", namespace)
        kube.kubectl("create", "rolebinding", "read", "--role=read", "--serviceaccount=red:default", "-n", namespace)
    account = kube.account("default", "red", tmp_path_factory.mktemp("account"))
    return kubernetes_api.Api("127.0.0.1", kube.port, account, page_size=2)


def add(kube, name, namespace, labels, **status):
    kube.create(pod(labels, {"name": name}, {"nodeName": "gpu1"}), "--namespace", namespace)
    kube.set_status(name, namespace, **{"phase": "Running", "podIP": "127.0.0.2"} | status)


def test_pods_are_listed_in_pages_and_then_followed(kube, api):
    ours = {"example.org/watch": "yes"}
    add(kube, "a", "red", ours)
    add(kube, "a", "blue", ours, podIP="::1")
    add(kube, "b", "red", ours, phase="Pending")
    add(kube, "c", "red", ours, phase="Failed")
    add(kube, "d", "red", ours)
    add(kube, "other", "red", {})
    source = kubernetes.parse("k8s:example.org/watch in (yes, maybe)@red,blue:9", api)
    assert source.targets() == [
        Target("127.0.0.2:9", "red", "a", "gpu1"),
        Target("127.0.0.2:9", "red", "d", "gpu1"),
        Target("[::1]:9", "blue", "a", "gpu1"),
    ]

    def red():
        return {target.pod for target in source.targets() if target.namespace == "red"}

    kube.kubectl("delete", "pod", "a", "-n", "red", "--wait=false")  # with no kubelet, it stays terminating
    kube.set_status("d", "red", phase="Succeeded")
    kube.set_status("b", "red", phase="Running")
    wait_for(lambda: red() == {"a", "b"}, red)
    kube.kubectl("delete", "pod", "a", "-n", "red", "--force")
    wait_for(lambda: red() == {"b"}, red)


def test_a_watch_that_ends_is_taken_up_again_and_one_that_fails_is_reported(kube, api, tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "_WATCH_SECONDS", 1)
    own = dataclasses.replace(api, account=kube.account("default", "red", tmp_path))
    source = kubernetes.parse("k8s:late@red:9", own)

    def outcome():
        try:
            return [target.pod for target in source.targets()]
        except DiscoveryError as error:
            return str(error)

    assert outcome() == []
    (tmp_path / "token").write_text("expired")
    wait_for(lambda: outcome() == "the Kubernetes API answered 401: Unauthorized", outcome)
    add(kube, "late", "red", {"late": ""})
    kube.account("default", "red", tmp_path)
    wait_for(lambda: outcome() == ["late"], outcome)


def test_each_refusal_says_why(api, tmp_path):
    for text, changes, reason in [
        ("k8s:a=b:9", {}, "403: pods is forbidden"),
        ("k8s:a in b@red:9", {}, "400: unable to parse requirement"),
        ("k8s:a=b@red:9", {"port": free_port()}, "Connection refused"),
        ("k8s:a=b@red:9", {"account": tmp_path}, "cannot read the service account"),
    ]:
        with pytest.raises(DiscoveryError, match=reason):
            kubernetes.parse(text, dataclasses.replace(api, **changes)).targets()


def test_the_charts_hub_finds_its_own_pods_and_may_do_nothing_else(kube, api, tmp_path):
    settings = ["--set=hub.shards.a.namespaces={red,blue},hub.shards.a.selector=team=a,hub.shards.b.selector=team=b"]
    kube.helm("install", "split", CHART, "--namespace=blue", *settings)
    for name, namespace, mode, team in [
        ("one", "red", "sidecar", "a"),
        ("two", "blue", "inject", "a"),
        ("three", "red", "sidecar", "b"),
        ("dumps", "red", "standalone", "a"),
    ]:
        add(kube, name, namespace, {"fr-exporter/mode": mode, "team": team})

    for shard, pods in {"a": ["one", "two"], "b": ["three"]}.items():
        name = f"split-fr-exporter-hub-{shard}"
        template = json.loads(kube.kubectl("get", "deployment", name, "-n", "blue", "-ojson"))["spec"]["template"]
        own = dataclasses.replace(api, account=kube.account(template["spec"]["serviceAccountName"], "blue", tmp_path))
        sources = split_sources(variables(template, "fr-exporter")["FR_EXPORTER_SIDECARS"])
        assert [target.pod for text in sources for target in kubernetes.parse(text, own).targets()] == pods

    def rights(account, namespace):
        listing = kube.kubectl("auth", "can-i", "--list", "-n", namespace, f"--as=system:serviceaccount:blue:{account}")
        return {" ".join(line.split()) for line in listing.splitlines()}

    everyones = rights("default", "red")
    assert rights("split-fr-exporter-hub-a", "red") - everyones == {"pods [] [] [list watch]"}
    assert rights("split-fr-exporter-hub-a", "default") == everyones
