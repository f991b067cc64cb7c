"""Namespaces for daemons that bind every address or write all over a host. Their only network is loopback, and every
process in them ends with the sandbox."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.cluster import checked
from tests.support.rig import missing, process, program, wait_for


@dataclass
class Sandbox:
    home: Path
    pid: int
    _daemons: contextlib.ExitStack

    @property
    def enter(self):
        return [program("nsenter"), f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", f"--wdns={self.home}"]

    def run(self, *command, **options):
        return checked([*self.enter, *command], **options)

    def start(self, name, *command, **options):
        """Its output goes to `name`.log."""
        log = self._daemons.enter_context((self.home / f"{name}.log").open("w"))
        return self._daemons.enter_context(process([*self.enter, *command], stdout=log, stderr=log, **options))

    def fetch(self, url):
        """The body, or None where nothing answers."""
        command = [*self.enter, program("curl"), "--silent", "--fail", "--noproxy", "*", "--max-time", "30", url]
        return subprocess.run(command, capture_output=True, text=True).stdout or None

    def logs(self):
        return "".join(f"--- {log.name}\n{log.read_text()[-3000:]}" for log in sorted(self.home.glob("*.log")))


@contextlib.contextmanager
def sandbox(home, hosts):
    """`hosts` maps names to loopback addresses. The first is the sandbox's own."""
    if os.geteuid():
        missing("namespaces need root")
    (home / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in [*hosts.items(), ("localhost", "127.0.0.1")]))
    script = f"""set -e
        {program("ip")} link set lo up
        {program("ip")} address add 127.0.0.2/8 dev lo  # or the resolver takes IPv4 to be unconfigured
        hostname {next(iter(hosts))}
        mount --bind hosts /etc/hosts
        touch entered
        while :; do sleep 3600 & wait; done"""  # a shell, because the first process has to reap orphans
    namespaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
    with process([program("unshare"), *namespaces, "bash", "-c", script], cwd=home) as holder:
        wait_for(lambda: (home / "entered").exists() or holder.poll() is not None, "the sandbox")
        assert holder.returncode is None, "the namespaces could not be made"
        with contextlib.ExitStack() as daemons:
            yield Sandbox(home, psutil.Process(holder.pid).children()[0].pid, daemons)
