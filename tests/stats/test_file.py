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
    with contextlib.closing(StatsWriter(str(tmp_path))) as opened:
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
        writer.write("a", bytes(layout.MAX_CAPACITY + 1))
    assert payloads(writer.path) == {"a": b"kept"}


@pytest.mark.parametrize("earlier", [1, 2, 3])
def test_an_update_cut_at_any_byte_reads_as_the_one_before(writer, tmp_path, earlier):
    """A kill rarely splits one write(), so the splits are made here."""
    path, cut = tmp_path / writer.path, tmp_path / "cut"
    for number in range(earlier):
        writer.write("a", bytes([number + 1]) * 40)
    before, old = path.read_bytes(), payloads(path)
    writer.write("a", b"n" * 50)
    after = path.read_bytes()
    for at in range(layout.TABLE_END, len(after)):
        for torn in (after[:at] + before[at:], before[:at] + after[at:]):
            cut.write_bytes(torn)
            assert payloads(cut) == ({"a": b"n" * 50} if torn == after else old)


@pytest.mark.parametrize("earlier", [1, 2])
def test_a_section_is_found_though_its_writer_overtakes_the_reader_at_any_read(writer, monkeypatch, earlier):
    real, reads = os.pread, []

    def pread(*arguments):
        reads.append(arguments)
        if len(reads) == overtaken_at:
            writer.write(section, b"second")
            writer.write(section, b"third")
        return real(*arguments)

    monkeypatch.setattr(os, "pread", pread)
    for count, nth in enumerate((1, 2, 3)):  # a section is read as two heads and a payload
        section, overtaken_at = f"s{count}", 2 + 3 * count + nth
        for _ in range(earlier):
            writer.write(section, b"first")
        reads.clear()
        assert payloads(writer.path).get(section) in (b"second", b"third")


@pytest.mark.parametrize(("section", "size"), [("a", 5000), ("new", 10)])
def test_a_section_that_grows_or_appears_is_whole_at_every_step(writer, monkeypatch, section, size):
    writer.write("a", b"old")
    writer.write("b", b"kept")
    before, seen, real = payloads(writer.path), [], os.pwrite

    def pwrite(*arguments):
        seen.append(payloads(writer.path))
        real(*arguments)

    monkeypatch.setattr(os, "pwrite", pwrite)
    writer.write(section, b"x" * size)
    after = before | {section: b"x" * size}
    assert (seen[0], payloads(writer.path)) == (before, after)
    assert all(state in (before, after) for state in seen)


def test_a_file_is_sized_to_its_use_and_a_section_can_reach_the_formats_limit(writer):
    writer.write("a", bytes(100))
    assert os.stat(writer.path).st_size <= 4096
    known = None
    for size in (*range(200, 300_000, 997), layout.MAX_CAPACITY):
        writer.write("a", bytes(size))
        known = read_stats(writer.path, known)
        assert len(known.sections["a"].payload) == size
        assert os.stat(writer.path).st_size < 4096 + 10 * size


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
            at, size = chance.choice([0, layout.TABLE_END]) + chance.randrange(200), chance.choice([1, 4, 8, 300])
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
