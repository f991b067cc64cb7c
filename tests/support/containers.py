"""Builds images with buildah and runs them with podman, in storage of their own. Nothing is pulled."""

import contextlib
import os
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cluster import checked
from tests.support.interpreters import tool
from tests.support.rig import missing, process, program

BASE = "localhost/base"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

# Pod Security's `restricted`, and a read-only root with no /tmp. The host's network is for loopback servers.
LOCKED_DOWN = [
    "--pull=never",
    "--network=host",
    "--read-only",
    "--read-only-tmpfs=false",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--ulimit=nofile=1024:1024",
    "--ulimit=nproc=1024:1024",
]


@dataclass
class Container:
    podman: list
    name: str
    process: subprocess.Popen
    log_file: Path

    def log(self):
        return self.log_file.read_text()

    def send(self, signal):
        checked([*self.podman, "kill", f"--signal={signal}", self.name])


@dataclass
class Engine:
    home: Path

    @property
    def _storage(self):
        return [f"--root={self.home}/root", f"--runroot={self.home}/run"]

    @property
    def podman(self):
        options = ["--runtime", program("runc"), "--cgroup-manager=cgroupfs", "--events-backend=none"]
        return [program("podman"), *self._storage, f"--tmpdir={self.home}/tmp", *options]

    def buildah(self, *arguments):
        return checked([program("buildah"), *self._storage, *arguments]).strip()

    def build(self, context, tag):
        """The build fetches packages as this machine does, so it borrows its certificates and apt settings."""
        (self.home / "pip.conf").write_text(f"[global]\ncert = {CA_BUNDLE}\n")
        borrowed = {
            CA_BUNDLE: CA_BUNDLE,
            "/etc/apt/apt.conf.d": "/etc/apt/apt.conf.d",
            self.home / "pip.conf": "/etc/pip.conf",
        }
        volumes = [f"--volume={source}:{target}:ro" for source, target in borrowed.items()]
        options = ["--pull-never", "--isolation=chroot", "--network=host", f"--build-arg=BASE={BASE}"]
        self.buildah("build", *options, *volumes, f"--tag={tag}", context)
        return tag

    def run(self, *arguments):
        return checked([*self.podman, "run", "--rm", *LOCKED_DOWN, *arguments]).strip()

    @contextlib.contextmanager
    def start(self, *arguments):
        name = secrets.token_hex(6)
        log_file = self.home / f"{name}.log"
        command = [*self.podman, "run", f"--name={name}", *LOCKED_DOWN, *arguments]
        with log_file.open("w") as log, process(command, stdout=log, stderr=log) as child:
            try:
                yield Container(self.podman, name, child, log_file)
            finally:
                subprocess.run([*self.podman, "rm", "--force", "--time=0", name], capture_output=True)


@contextlib.contextmanager
def engine(home):
    if os.geteuid():
        missing("building an image needs root")
    running, files = Engine(home), tool("base-image.tar")
    try:
        draft = running.buildah("from", "scratch")
        running.buildah("add", draft, files, "/")
        running.buildah("config", "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", draft)
        running.buildah("commit", "--rm", draft, BASE)
        yield running
    finally:
        running.buildah("rm", "--all")
        running.buildah("rmi", "--all", "--force")
