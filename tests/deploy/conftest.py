import json

import pytest

from tests.deploy.test_chart_cluster import container, pod
from tests.support.cluster import CHART, cluster
from tests.support.containers import engine
from tests.support.rig import ROOT, shared, wait_for


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    """A cluster with injection, in the namespaces that do not opt out."""
    crds = shared("schemas/crds")
    with cluster(tmp_path_factory.mktemp("cluster")) as kube:
        kube.kubectl("create", "--validate=false", "-f", crds)
        kube.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        kube.add_namespace("restricted", **{"pod-security.kubernetes.io/enforce": "restricted"})
        kube.add_namespace("unwatched", watch="no")
        selector = {"matchExpressions": [{"key": "watch", "operator": "NotIn", "values": ["no"]}]}
        flags = ["--set=injection.enabled=true,scrapeAnnotations=true"]
        kube.helm("install", "main", CHART, *flags, f"--set-json=injection.namespaceSelector={json.dumps(selector)}")
        wait_for(lambda: container(kube.admit(pod()), "fr-exporter"), "the policy to inject", timeout=60)
        yield kube


@pytest.fixture(scope="session")
def containers(tmp_path_factory):
    # podman refuses a long path for its state.
    with engine(tmp_path_factory.mktemp("c")) as running:
        yield running


@pytest.fixture(scope="session")
def image(containers):
    return containers.build(ROOT, "localhost/fr-exporter")
