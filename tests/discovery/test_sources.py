"""Every kind of source but Kubernetes, which tests/deploy tries on the real API server."""

import json
import os
import socket

import pytest

from fr_exporter.feeds.sidecars.discovery import DiscoveryError, Target, parse_source, split_sources


def addresses(text):
    return [target.address for target in parse_source(text).targets()]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu-1.example.org:9", "gpu-1.example.org"),
        ("10.0.0.7:9", "10.0.0.7"),
        ("[fd00:0::1]:9", "[fd00::1]"),
        ("gpu[008-010,070]:9", "gpu008 gpu009 gpu010 gpu070"),
        ("gpu[9-10]-ib:9", "gpu9-ib gpu10-ib"),
        ("login,r[1-2]n[1,3],login:9", "login r1n1 r1n3 r2n1 r2n3"),
        ("127.0.0.[1-2]:9", "127.0.0.1 127.0.0.2"),
        ("dns+localhost:9", "127.0.0.1"),
    ],
)
def test_hosts_are_listed(text, hosts):
    assert addresses(text) == [f"{host}:9" for host in hosts.split()]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("gpu001", "expected a port"),
        ("gpu001:70000", "expected a port"),
        (":9", "not a host name"),
        ("http://gpu001:9", "no scheme"),
        ("fd00::1:9", "in brackets"),
        ("gpu[4-1]:9", "rising range"),
        ("gpu[1-4:9", "not a host name"),
        ("gpu[0-999999999999]:9", "at most 65536"),
        ("a[1-9999]b[1-9999]c[1-9999]:9", "at most 65536"),
        ("user@gpu/path:9", "not a host name"),
        ("dns+:9", "not a host name"),
        ("file:", "expected a path"),
        ("k8s::9", "expected k8s:SELECTOR"),
        ("k8s:app=x@Team/a:9", "not the name of a namespace"),
        ("k8s:app=x:9", "only in a pod"),
    ],
)
def test_a_bad_source_is_named_with_its_fault(text, reason, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(ValueError, match=reason) as raised:
        parse_source(text)
    assert str(raised.value).startswith(repr(text))


def test_a_list_is_split_between_sources_and_not_within_them():
    sources = ["a,gpu[1,3]:9", "[::1]:9", "file:/a:b.json", "k8s:x/y in (a, b),!z@n,m:9", "dns+a:9", "no-port"]
    assert split_sources(",".join(sources)) == split_sources(" ,\n".join(sources) + " ") == sources
    assert split_sources(" , ") == []


def test_a_name_that_does_not_resolve_is_an_error(monkeypatch):
    def refuse(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    with pytest.raises(DiscoveryError, match="cannot resolve sidecars: Name or service not known"):
        addresses("dns+sidecars:9")


def test_a_file_is_followed_as_it_changes(tmp_path):
    path = tmp_path / "targets.json"
    source = parse_source(f"file:{path}")
    with pytest.raises(DiscoveryError, match="No such file"):
        source.targets()
    labels = {"namespace": "team", "pod": "llama-0", "node": "gpu1", "rack": "7"}
    groups = [{"targets": ["a:9"], "labels": labels}, {"targets": ["[::1]:9"]}]
    path.write_text(json.dumps(groups, indent="\t"), encoding="utf-8-sig")
    assert source.targets() == [Target("a:9", "team", "llama-0", "gpu1"), Target("[::1]:9")]
    path.write_text("[]")
    assert source.targets() == []


def test_a_yaml_file_keeps_its_labels_as_text(tmp_path):
    (tmp_path / "t.yml").write_bytes(b"- targets:\r\n  - a:9\r\n  labels: {node: 007, namespace: no}\r\n")
    assert parse_source(f"file:{tmp_path}/t.yml").targets() == [Target("a:9", namespace="no", node="007")]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("t.yml", "", "is empty"),
        ("t.json", '[{"targets": ["a:', "truncated"),
        ("t.yml", "targets: [a:9]", "Expected `array`"),
        ("t.yml", "- target: [a:9]", "unknown field `target`"),
        ("t.yml", "- targets: [a]", "'a': expected a port"),
        ("t.yml", None, "not a regular file"),
    ],
)
def test_a_bad_file_is_an_error_and_not_an_empty_list(tmp_path, name, content, reason):
    os.mkfifo(tmp_path / name) if content is None else (tmp_path / name).write_text(content)
    with pytest.raises(DiscoveryError, match=reason):
        addresses(f"file:{tmp_path / name}")
