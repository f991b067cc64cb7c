"""A whole Kubernetes in a sandbox: the API server, its controllers, and one node with a real kubelet and containerd.
There is no scheduler and no network plug-in, so pods name the node and use its network, which is loopback alone."""

import contextlib
import json

from tests.support.cluster import cluster
from tests.support.containers import BASE
from tests.support.rig import program, wait_for
from tests.support.sandbox import sandbox

NODE = "gpu001"
ADDRESS = "10.0.0.1"  # given to the loopback device, since the kubelet refuses 127.0.0.1 as a node's address
_SOCKET = "/run/containerd/containerd.sock"
# The kubelet insists on these, and they are the whole machine's. It is shown files with the values instead.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_CONTAINERD = """
version = 2
root = "{home}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{home}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.conf_dir = "{home}/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "address": "127.0.0.1",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}


@contextlib.contextmanager
def node(home, containers, images):
    """Yields the cluster and its sandbox. `images` are handed over from the engine that built them."""
    draft = containers.buildah("from", "--pull-never", BASE)
    containers.buildah("config", '--entrypoint=["sleep", "infinity"]', draft)
    containers.buildah("commit", "--rm", draft, "localhost/pause")
    (home / "containerd.toml").write_text(_CONTAINERD.format(home=home))
    settings = {"podLogsDir": f"{home}/pods", "volumePluginDir": f"{home}/plugins"}
    (home / "kubelet.json").write_text(json.dumps(_KUBELET | settings))
    with sandbox(home, {NODE: ADDRESS}) as box, cluster(home, box.enter) as kube:
        box.run(program("ip"), "address", "add", f"{ADDRESS}/32", "dev", "lo")
        for folder in ("/run", "/var/log", "/var/lib"):
            box.run("mount", "-t", "tmpfs", "private", folder)
        for name, value in _KERNEL_SETTINGS.items():
            (stand_in := home / name.replace("/", ".")).write_text(f"{value}\n")
            box.run("mount", "--bind", stand_in, f"/proc/sys/{name}")
        box.start("containerd", program("containerd"), f"--config={home}/containerd.toml")
        for name in ("localhost/pause", *images):
            containers.buildah("push", "--quiet", name, f"docker-archive:{home}/image.tar:{name}:latest")
            box.run(program("ctr"), "--namespace=k8s.io", "images", "import", home / "image.tar")
            (home / "image.tar").unlink()
        access = f"--kubeconfig={kube.kubeconfig}"
        controllers = "--controllers=job,deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector"
        authority = f"--root-ca-file={home}/certs/apiserver.crt"
        manager = [controllers, authority, "--secure-port=0", "--leader-elect=false"]
        box.start("controllers", program("kube-controller-manager"), access, *manager)
        flags = [f"--config={home}/kubelet.json", f"--root-dir={home}/kubelet", f"--node-ip={ADDRESS}"]
        box.start("kubelet", program("kubelet"), access, *flags)
        wait_for(lambda: kube.succeeds("get", "node", NODE), box.logs)
        try:
            yield kube, box
        finally:  # or runc would leave its control groups behind
            kube.kubectl("delete", "deployments,jobs,pods", "--all", "--all-namespaces", "--timeout=90s")
