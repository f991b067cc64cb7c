"""The container: what a writer publishes is what a reader sees, whatever happens to either."""

import contextlib
import os
import random
import subprocess
import sys

import pytest

from fr_exporter.stats import layout
from fr_exporter.stats.reader import StatsError, read_stats
from fr_exporter.stats.writer import StatsWriter
from tests.support.records import run_script
from tests.support.rig import process


@pytest.fixture
def writer(tmp_path):
    with contextlib.closing(StatsWriter(str(tmp_path), {"a": 64, "b": 64})) as opened:
        yield opened


def payloads(path):
    return {name: section.payload for name, section in read_stats(str(path)).sections.items()}


def test_a_reader_sees_each_sections_latest_update(writer):
    for number in range(5):
        writer.write("a", b"x" * number)
        assert payloads(writer.path) == {"a": b"x" * number}


def test_a_section_that_did_not_change_is_the_same_object(writer):
    writer.write("a", b"1")
    writer.write("b", b"1")
    first = read_stats(writer.path)
    writer.write("b", b"2")
    second = read_stats(writer.path, first)
    assert second.sections["a"] is first.sections["a"]
    assert second.sections["b"].payload == b"2"


def test_a_payload_that_does_not_fit_changes_nothing(writer):
    writer.write("a", b"kept")
    with pytest.raises(ValueError, match="do not fit"):
        writer.write("a", bytes(65))
    assert payloads(writer.path) == {"a": b"kept"}


@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_an_update_cut_at_any_byte_reads_as_the_one_before(writer, tmp_path, earlier):
    """A kill rarely splits one write(), so the splits are made here."""
    path, cut = tmp_path / writer.path, tmp_path / "cut"
    for number in range(earlier):
        writer.write("a", bytes([number + 1]) * 40)
    before, old = path.read_bytes(), payloads(path)
    writer.write("a", b"n" * 50)
    after = path.read_bytes()
    for at in range(len(after)):
        for torn in (after[:at] + before[at:], before[:at] + after[at:]):
            cut.write_bytes(torn)
            assert payloads(cut) == ({"a": b"n" * 50} if torn == after else old)


def test_the_lock_shows_a_live_writer_but_not_its_forked_child(tmp_path):
    code = f"""
import os, sys
from fr_exporter.stats.writer import StatsWriter
path = StatsWriter({str(tmp_path)!r}).path
if os.fork():
    print(path, flush=True)
sys.stdin.read()
"""
    with process([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        path = child.stdout.readline().strip()
        assert (read_stats(path).locked, read_stats(path).pid) == (True, child.pid)
        child.kill()
        child.wait()
        assert not read_stats(path).locked


def test_a_descriptor_that_the_program_took_over_is_never_written(tmp_path):
    checkpoint = tmp_path / "checkpoint"
    code = f"""
        import os
        from fr_exporter import probe
        probe.record_event_cache(hits=1)
        os.closerange(3, 100)
        files = [open({str(checkpoint)!r}, "ab", buffering=0) for _ in range(20)]
        probe.record_event_cache(hits=1)
        if not os.fork():
            for file in files:
                file.write(b"x")
        else:
            os.wait()
    """
    assert "has been closed" in run_script(code, tmp_path).stderr
    assert checkpoint.read_bytes() == b"x" * 20


def test_a_later_format_version_is_refused_by_name(tmp_path):
    (tmp_path / "new").write_bytes(layout.HEADER.pack(layout.MAGIC, 2, 0))
    with pytest.raises(StatsError, match="format version 2"):
        read_stats(str(tmp_path / "new"))


def test_a_fifo_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="not a regular file"):
        read_stats(str(tmp_path / "fifo"))


def test_a_damaged_file_is_refused_or_gives_only_what_was_written(writer, tmp_path):
    written = [b"first", b"second" * 8, b"third"]
    for section, payload in zip("aab", written, strict=True):
        writer.write(section, payload)
    good, previous = (tmp_path / writer.path).read_bytes(), read_stats(writer.path)
    chance, path, outcomes = random.Random(0), tmp_path / "damaged", set()
    for _ in range(int(os.environ.get("PROPERTY_EXAMPLES", 3000))):
        damaged = bytearray(good)
        for _ in range(chance.randint(1, 4)):
            at, size = chance.randrange(len(damaged) + 1), chance.choice([1, 4, 8, 300])
            damaged[at : at + size] = chance.choice([chance.randbytes(size), b"\xff" * size, bytes(size), b""])
        path.write_bytes(damaged)
        try:
            sections = read_stats(str(path), chance.choice([None, previous])).sections
        except StatsError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert all(section.payload in written for section in sections.values())
    assert outcomes == {"read", "refused"}
