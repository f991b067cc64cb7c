"""A real kube-apiserver on etcd. No kubelet or controller runs, so pods are admitted but never started."""

import contextlib
import json
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.rig import ROOT, clean_environment, free_port, process, program, wait_for

CHART = ROOT / "deploy/helm/fr-exporter"
EXAMPLES = ROOT / "deploy/examples"


def checked(command, text=None, **options):
    """Returns the command's output, or fails with what it said."""
    done = subprocess.run([str(word) for word in command], input=text, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout


def render(chart, *flags):
    return [item for item in yaml.safe_load_all(checked([program("helm"), "template", "t", chart, *flags])) if item]


@dataclass
class Cluster:
    home: Path
    port: int
    enter: list  # the words that put a command where the servers are

    @property
    def kubeconfig(self):
        return self.home / "kubeconfig"

    def run(self, name, *arguments, text=None):
        environment = clean_environment(KUBECONFIG=self.kubeconfig, HOME=self.home)
        return checked([*self.enter, program(name), *arguments], text, env=environment)

    def kubectl(self, *arguments, text=None):
        return self.run("kubectl", *arguments, text=text)

    def helm(self, *arguments):
        return self.run("helm", *arguments)

    def create(self, item, *flags):
        """Returns the object as the server stored it. Unknown fields are errors."""
        return json.loads(self.kubectl("create", "--validate=strict", "-ojson", "-f-", *flags, text=json.dumps(item)))

    def admit(self, item, namespace="default"):
        return self.create(item, "--dry-run=server", "--namespace", namespace)

    def add_namespace(self, name, **labels):
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        self.kubectl("create", "serviceaccount", "default", "--namespace", name)

    def set_status(self, name, namespace, **status):
        """Says of a pod what its kubelet would."""
        if "podIP" in status:
            status["podIPs"] = [{"ip": status["podIP"]}]
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", name, "-n", namespace, "--subresource=status", "--type=merge", "--patch", patch)

    def account(self, name, namespace, folder):
        """Fills `folder` as the kubelet does for a pod that runs as this service account."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "token").write_text(self.kubectl("create", "token", name, "--namespace", namespace))
        shutil.copy(self.home / "certs/apiserver.crt", folder / "ca.crt")
        return folder

    def succeeds(self, *arguments):
        with contextlib.suppress(AssertionError):
            self.kubectl(*arguments)
            return True
        return False


@contextlib.contextmanager
def cluster(home, enter=()):
    port, token = free_port(), secrets.token_hex()
    etcd_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    checked([program("openssl"), "genrsa", "-out", home / "accounts.key", "2048"])
    (home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(home / "certs/apiserver.crt")}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    (home / "kubeconfig").chmod(0o600)
    etcd = [
        program("etcd"),
        f"--data-dir={home}/etcd",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    apiserver = [
        program("kube-apiserver"),
        f"--etcd-servers={etcd_url}",
        f"--cert-dir={home}/certs",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--token-auth-file={home}/tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={home}/accounts.key",
        f"--service-account-signing-key-file={home}/accounts.key",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    log_file = home / "servers.log"
    with log_file.open("w") as log, process([*enter, *etcd], stderr=log), process([*enter, *apiserver], stderr=log):
        running = Cluster(home, port, enter)
        wait_for(lambda: (home / "certs/apiserver.crt").exists(), log_file.read_text)
        wait_for(lambda: running.succeeds("get", "--raw=/readyz"), lambda: log_file.read_text()[-4000:])
        wait_for(lambda: running.succeeds("create", "serviceaccount", "default"), "the default namespace")
        yield running
