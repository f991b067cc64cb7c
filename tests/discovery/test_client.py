"""The hub's HTTP client keeps one connection to a sidecar, and leaves nothing open."""

import asyncio
import contextlib
import errno
import json
import signal
import socket
import ssl

import psutil
import pytest

from fr_exporter.feeds.sidecars import client
from fr_exporter.feeds.sidecars.access import ClientAccess
from fr_exporter.feeds.sidecars.client import Client
from fr_exporter.feeds.sidecars.sidecar_state import Unanswered
from fr_exporter.recorder.refusal import Refused
from tests.support.exporter import serve
from tests.support.rig import free_port, wait_for


@contextlib.asynccontextmanager
async def sidecar():
    """Answers with the number of the connection. Yields its port, and the streams of its connections."""
    connections = []

    async def answer(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d" % len(connections))

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], connections


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_connection_is_kept_until_the_sidecar_closes_it_or_leaves_the_list(host):
    async def story():
        hub = Client()
        async with sidecar() as (port, connections):
            address = f"{host}:{port}"
            assert [await hub.fetch(ClientAccess(), address, "") for _ in range(3)] == [b"1"] * 3
            connections[0].close()
            assert await hub.fetch(ClientAccess(), address, "") == b"2"
            hub.keep_only([address])
            assert await hub.fetch(ClientAccess(), address, "") == b"2"
            hub.keep_only([])
            await connections[1].wait_closed()

    asyncio.run(story())


def test_once_tls_is_turned_on_nothing_more_is_sent_in_the_clear(monkeypatch):
    async def story():
        hub = Client()
        async with sidecar() as (port, connections):
            await hub.fetch(ClientAccess(), f"127.0.0.1:{port}", "")
            monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.1)
            with pytest.raises(Refused):
                await hub.fetch(ClientAccess(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)), f"127.0.0.1:{port}", "")
            await connections[0].wait_closed()

    asyncio.run(story())


@pytest.mark.parametrize("tls", [None, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)], ids=["plain", "tls"])
def test_a_sidecar_that_never_answers_costs_no_descriptor_whenever_the_time_runs_out(monkeypatch, tls):
    async def story():
        hub, before = Client(), psutil.Process().num_fds()
        for step in range(60):
            monkeypatch.setattr(client, "TIMEOUT_SECONDS", step * 50e-6)
            with pytest.raises(Unanswered) as refusal:
                await hub.fetch(ClientAccess(tls), f"127.0.0.1:{silent.getsockname()[1]}", "")
            assert refusal.value.detail.startswith("does not answer within")
        await asyncio.sleep(0)
        assert psutil.Process().num_fds() <= before

    with socket.create_server(("127.0.0.1", 0)) as silent:
        asyncio.run(story())


def test_a_node_that_cannot_be_reached_is_told_from_one_whose_sidecar_has_ended(monkeypatch):
    def failure():
        with pytest.raises(Refused) as refusal:
            asyncio.run(Client().fetch(ClientAccess(), f"127.0.0.1:{free_port()}", ""))
        return type(refusal.value), refusal.value.detail

    def no_route(self, address):
        raise OSError(errno.EHOSTUNREACH, "")

    assert failure() == (Refused, "does not answer (connection refused)")
    monkeypatch.setattr(socket.socket, "connect", no_route)
    assert failure() == (Unanswered, "does not answer (no route to host)")


def test_a_hub_that_stops_closes_its_loops_and_connections_with_a_request_under_way(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, serve(tmp_path) as answering:
        sidecars = f"--sidecars={answering.address},127.0.0.1:{silent.getsockname()[1]}"
        with serve(tmp_path / "hub", sidecars, PYTHONWARNINGS="always::ResourceWarning") as hub:
            wait_for(lambda: hub.scrape().value("fr_exporter_sidecars", state="answering"), hub.report)
            hub.process.send_signal(signal.SIGINT)
            assert hub.process.wait(60) == 0
    said = hub.log_file.read_text()
    assert all(line.startswith("{") and json.loads(line)["level"] != "error" for line in said.splitlines()), said
