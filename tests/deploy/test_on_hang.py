"""The examples for --on-hang, against a real Slurm and a real API server."""

import json
import subprocess
import sys

import pytest

from fr_exporter.incidents.record import document
from fr_exporter.model.incident import CulpritRecord, Incident
from fr_exporter.model.verdict import Cause, Kind
from tests.support.rig import ROOT, clean_environment, wait_for
from tests.support.slurm import slurm

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples/on_hang"


def record(*nodes, cause=Cause.FROZEN):
    culprits = tuple(CulpritRecord(rank, cause, Kind.HANG, node=node) for rank, node in enumerate(nodes))
    return json.dumps(document(Incident("8c1e52", "llama", "w", "", True, 8, 0.0, 9.0, culprits=culprits)))


def test_a_slurm_job_is_requeued_and_runs_again_on_another_node(tmp_path):
    (tmp_path / "record").write_text(record("gpu001.cluster.example", "gpu002\nshutdown"))
    hook = f"{sys.executable} {EXAMPLES}/requeue_without_node.py <record"
    script = f'echo "on $SLURMD_NODENAME"; [ "$SLURM_RESTART_COUNT" ] || {{ {hook} & sleep 600; }}'
    with slurm(tmp_path) as cluster:
        job = cluster.submit("--requeue", f"--wrap={script}")
        wait_for(lambda: cluster.state(job) == "PENDING" and cluster.output(job), lambda: cluster.output(job))
        assert "ExcNodeList=gpu001\n" in cluster.run("scontrol", "show", "job", job)
        cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")  # a requeued job waits two minutes
        wait_for(lambda: cluster.state(job) == "COMPLETED", lambda: cluster.output(job) + cluster.box.logs())
    assert [line for line in cluster.output(job).splitlines() if line.startswith("on ")] == ["on gpu001", "on gpu002"]


def test_a_node_is_cordoned_but_not_for_a_bug_and_not_too_many(kube, tmp_path):
    for name in ("bad-1", "bad-2"):
        kube.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    kube.kubectl("create", "serviceaccount", "cordons")
    kube.kubectl("create", "clusterrole", "cordons", "--verb=list,patch", "--resource=nodes")
    kube.kubectl("create", "clusterrolebinding", "cordons", "--clusterrole=cordons", "--serviceaccount=default:cordons")
    wait_for(lambda: kube.succeeds("get", "nodes", "--as=system:serviceaccount:default:cordons"), "the role")
    account = kube.account("cordons", "default", tmp_path)
    environment = clean_environment(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=kube.port)

    def cordon(incident):
        command = [sys.executable, "-S", EXAMPLES / "cordon_node.py", "--at-most=1", f"--account={account}"]
        status = subprocess.run(command, input=incident, text=True, env=environment).returncode
        selectors = ("--field-selector=spec.unschedulable=true", "--selector=fr-exporter/incident=8c1e52")
        return status, kube.kubectl("get", "nodes", "-oname", *selectors).split()

    assert cordon(record("bad-1", cause=Cause.MISMATCH)) == (0, [])
    assert cordon(record("../namespaces/default")) == (1, [])
    assert cordon(record("bad-1")) == (0, ["node/bad-1"])
    assert cordon(record("bad-2")) == (1, ["node/bad-1"])
