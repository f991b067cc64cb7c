"""The exporter stays reachable: in either address family, and with few descriptors."""

import contextlib
import logging
import resource
import socket
import subprocess
import sys

import psutil
import pytest

from fr_exporter.cli.flags.logs import RateLimit
from tests.support.exporter import serve
from tests.support.namespaces import on_loopback_alone
from tests.support.rig import ROOT, wait_for


@pytest.mark.parametrize(
    ("set_up", "hosts"),
    [("true", ["127.0.0.1", "[::1]"]), ("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6", ["127.0.0.1"])],
)
def test_a_port_alone_is_every_family_that_the_host_has(tmp_path, set_up, hosts):
    code = f"""
import pathlib
from tests.support import exporter
exporter.free_port = lambda: 19870
with exporter.serve(pathlib.Path({str(tmp_path)!r}), "--web.listen-address=:19870"):
    for host in {hosts}:
        assert b"fr_exporter_" in exporter.fetch(f"http://{{host}}:19870/metrics")
"""
    subprocess.run([*on_loopback_alone(set_up), sys.executable, "-c", code], cwd=ROOT, check=True)


def test_with_few_descriptors_the_longest_idle_client_makes_room(tmp_path):
    with serve(tmp_path) as exporter, contextlib.ExitStack() as stack:
        host, port = exporter.address.split(":")
        server = psutil.Process(exporter.process.pid)
        server.rlimit(resource.RLIMIT_NOFILE, (128, 128))
        idle = [stack.enter_context(socket.create_connection((host, int(port)), 60)) for _ in range(200)]
        assert exporter.scrape().samples
        assert idle[0].recv(1) == b""
        assert server.num_fds() < 100
        assert [line for line in exporter.log() if line["level"] != "info"] == []

        server.rlimit(resource.RLIMIT_NOFILE, (3, 128))  # as if something else had taken them all
        stack.enter_context(socket.create_connection((host, int(port))))
        wait_for(lambda: any(line["msg"] == "cannot accept a connection" for line in exporter.log()), "a warning")
        server.rlimit(resource.RLIMIT_NOFILE, (128, 128))
        assert exporter.scrape().samples


def test_a_repeated_complaint_is_limited_and_a_verdict_never():
    now = 0.0
    limit = RateLimit(lambda: now)

    def passed(name, times):
        records = [logging.makeLogRecord({"name": name}) for _ in range(times)]
        return list(filter(limit.filter, records))

    assert (len(passed("asyncio", 1000)), len(passed("fr_exporter.monitor.monitor", 1000))) == (20, 1000)
    now = 60.0
    assert passed("asyncio", 1)[0].fields == {"left_out": 980}
