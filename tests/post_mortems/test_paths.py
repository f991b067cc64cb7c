"""Files, archives, compression and names."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from fr_exporter.feeds.dumps import intake
from fr_exporter.feeds.dumps.scan import Scanner
from fr_exporter.recorder.compression import zstd
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits, Refused
from tests.support.exporter import COMMAND
from tests.support.post_mortem import FIXTURES, analyze, hang, named, only
from tests.support.rig import clean_environment
from tests.support.story import Story, write_dumps

ABSENT = ({3: "absent"}, [])


def packed(folder, kind="gztar"):
    return shutil.make_archive(folder, kind, folder)


def test_a_glob_of_dumps_and_other_files_reads_like_their_folder(tmp_path):
    folder = hang().write(tmp_path / "llama")
    (folder / "config.json").write_text('{"lr": 1}')
    assert analyze(*folder.iterdir()) == analyze(folder)


def test_a_folder_a_file_and_an_archive_make_one_world(tmp_path):
    story = hang()
    story.write(tmp_path / "a", without=[2, 3])
    story.write(tmp_path / "b", without=[0, 1, 3])
    story.write(tmp_path / "c", without=[0, 1, 2])
    assert named(only(tmp_path / "a", tmp_path / "b/rank_2", packed(tmp_path / "c", "zip"))) == ABSENT


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_an_archive_keeps_its_members_times(tmp_path, kind):
    assert named(only(packed(hang().write(tmp_path / "hung"), kind))) == ABSENT
    assert only(packed(hang().write(tmp_path / "running", waited=2), kind))["state"] == "healthy"


@pytest.mark.parametrize(("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz"), (zstd, "zst")])
def test_dumps_compressed_one_by_one(tmp_path, module, suffix):
    for file in list(hang().write(tmp_path / "job").iterdir()):
        file.with_suffix(f".pkl.{suffix}").write_bytes(module.compress(file.read_bytes()))
        file.unlink()
    assert named(only(tmp_path / "job")) == named(only(packed(tmp_path / "job"))) == ABSENT


def test_times_that_an_archive_has_zeroed_do_not_hide_a_hang(tmp_path):
    for file in hang().write(tmp_path / "job", only_active=True).iterdir():
        os.utime(file, (0, 0))
    job = only(packed(tmp_path / "job"))
    assert named(job) == ABSENT
    assert "times are earlier than their entries" in job["notes"][0]


def test_a_folder_of_archives_is_opened_but_an_archive_beside_dumps_is_not(tmp_path):
    hang().write(tmp_path / "job")
    archive = packed(tmp_path / "job")
    assert only(tmp_path)["world"] == "job"
    shutil.rmtree(tmp_path / "job")
    assert only(tmp_path) == only(archive)


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_that_expands_past_the_limit_is_refused(tmp_path, kind):
    (hang().write(tmp_path / "job") / "a.bin").write_bytes(bytes(2 << 20))
    result = analyze(packed(tmp_path / "job", kind), "--max-archive-mb", 1)
    assert result["status"] == 2
    assert [file["detail"] for file in result["unreadable"]] == ["expands past the limit of 1 MB (--max-archive-mb)"]


def test_a_member_is_refused_by_its_header_alone(tmp_path):
    header = tarfile.TarInfo("rank_0")
    header.size = 1 << 40
    (tmp_path / "huge.tgz").write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT)))
    assert "--max-archive-mb" in analyze(tmp_path / "huge.tgz")["unreadable"][0]["detail"]


def test_a_dump_that_expands_past_the_limit_is_refused(tmp_path):
    (tmp_path / "rank_0.gz").write_bytes(gzip.compress(b"\x80\x02" + bytes(2 << 20)))
    assert "--max-dump-mb" in analyze(tmp_path, "--max-dump-mb", 1)["unreadable"][0]["detail"]


def test_an_archive_in_an_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as outer:
        outer.write(packed(hang().write(tmp_path / "job")), "job.tar.gz")
    result = analyze(tmp_path / "outer.zip")
    assert (result["status"], result["jobs"]) == (2, [])
    assert "unpack the outer one" in result["unreadable"][0]["detail"]


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_an_archive_that_is_cut_short_is_never_healthy(tmp_path, kind):
    archive = packed(Story(8).run().write(tmp_path / "job", waited=1), kind)
    os.truncate(archive, os.path.getsize(archive) * 6 // 10)
    result = analyze(archive)
    assert (result["status"], result["unreadable"][0]["reason"]) == (2, "truncated")


def test_a_members_name_leads_nowhere(tmp_path):
    with tarfile.open(tmp_path / "job.tar", "w") as archive:
        for rank, (document, written) in hang().dumps().items():
            member = tarfile.TarInfo(f"../rank_{rank}")
            member.size, member.mtime = len(data := pickle.dumps(document, 2)), written
            archive.addfile(member, io.BytesIO(data))
    assert named(only(tmp_path / "job.tar")) == ABSENT
    assert not (tmp_path.parent / "rank_0").exists()


@pytest.mark.parametrize(("file", "culprit"), [("2.14.1-size.log", "mismatch"), ("2.14.1-stuck.tar.gz", "absent")])
def test_standard_input(file, culprit):
    command = [*COMMAND, "analyze", "-", "--json"]
    done = subprocess.run(command, input=(FIXTURES / file).read_bytes(), capture_output=True, env=clean_environment())
    assert (done.returncode, named(json.loads(done.stdout)["jobs"][0])) == (1, ({2: culprit}, []))


@pytest.mark.parametrize(
    "name",
    [
        "nccl_trace_rank_{0}.log{0}",
        "trace_rank_0.pkl{0}",
        "trace_4711{0}",
        "trace_20261225{0}",
        "rank_{0}{0}",
        "node_rank_0_fr_{0}",
        "rank0_trace_{0}",
        "rank_0_trace_rank_{0}",
    ],
)
def test_the_rank_comes_last_whatever_numbers_the_prefix_holds(tmp_path, name):
    assert named(only(write_dumps(tmp_path, hang(size=12).dumps(), name))) == ABSENT


@pytest.mark.parametrize("name", ["trace_4711{}", "trace_20261225{}", "rank_{0}{0}"])
@pytest.mark.parametrize("ranks_a_host", [1, 8])
def test_a_number_in_the_prefix_is_told_from_the_rank_by_all_hosts_together(tmp_path, monkeypatch, name, ranks_a_host):
    for rank, dump in hang(35, size=40).dumps().items():
        write_dumps(tmp_path / f"job/host-{rank // ranks_a_host}", {rank: dump}, name)
    monkeypatch.setattr(intake, "_HELD_BYTES", 20_000)
    for job in only(tmp_path / "job"), only(packed(tmp_path / "job")):
        assert (job["ranks_in_sight"], named(job)) == (40, ({35: "absent"}, []))


def test_names_that_can_mean_two_ranks_are_refused_with_the_remedy(tmp_path):
    write_dumps(tmp_path, hang(35, size=40).dumps(without=range(32)), "trace_4711{}")
    result = analyze(tmp_path)
    assert (result["status"], named(result["jobs"][0])) == (2, ({}, []))
    assert result["unreadable"][3]["detail"].endswith("rank 5 or 35; say which, as in --dump-prefix trace_4711")
    assert named(only(tmp_path, "--dump-prefix", "trace_4711"))[0] == {35: "absent"}


def test_pytorchs_default_folder_is_read_although_it_is_hidden(tmp_path):
    hang().write(tmp_path / "job/root/.cache/torch")
    hang(1).write(tmp_path / "job/.snapshot")
    assert named(only(tmp_path / "job")) == named(only(packed(tmp_path / "job"))) == ABSENT


def test_a_glob_passes_over_the_recorders_pipe_and_reports_a_ruined_dump(tmp_path):
    os.mkfifo(hang().write(tmp_path) / "trace_0.pipe")
    (tmp_path / "rank_1").write_bytes(bytes(5000))
    result = analyze(*tmp_path.iterdir())
    assert result == analyze(tmp_path)
    assert [file["path"] for file in result["unreadable"]] == ["rank_1"]


def test_a_world_that_is_left_out_keeps_the_exit_status_from_0(tmp_path):
    hang(start=1.7e9).write(tmp_path / "a")
    Story(4).run().write(tmp_path / "b")
    assert analyze(tmp_path, "--max-jobs", 1)["status"] == 2


def test_a_dump_with_no_rank_in_its_name_says_so(tmp_path):
    write_dumps(tmp_path, hang().dumps(without=[1, 2, 3]), "trace.pkl")
    assert "this name has none" in analyze(tmp_path / "trace.pkl")["unreadable"][0]["detail"]


def test_a_dump_that_is_deleted_between_scan_and_read_is_passed_over(tmp_path, monkeypatch):
    def walk_then_delete(*arguments, walk=Scanner.walk):
        found = walk(*arguments)
        (tmp_path / "rank_0").unlink()
        return found

    hang().write(tmp_path)
    monkeypatch.setattr(Scanner, "walk", walk_then_delete)
    result = analyze(tmp_path)
    assert (result["unreadable"], result["jobs"][0]["doubts"]) == (
        [],
        [{"ranks": [0], "code": "out_of_sight", "reason": "its dump is missing"}],
    )


@pytest.mark.parametrize(
    ("text", "reason", "detail"),
    [
        ('{"pg_config": {},}', "corrupt", "a trailing comma at line 1"),
        ('{"pg_config": {}, "entries": [{},\n]\n}', "corrupt", "a trailing comma"),
        ('{"pg_config": {}}}', "corrupt", "Extra data"),
        ('{"pg_config": {},', "truncated", "stops after"),
        ('{"fr_exporter_snapshot": "1"}', "malformed", "version is '1', and not a whole number"),
        ('{"fr_exporter_snapshot": 99}', "malformed", "version 99; this release reads"),
    ],
)
def test_a_refusal_names_the_true_cause(text, reason, detail):
    with pytest.raises(Refused) as refusal:
        load(text.encode(), 0, 0, Limits())
    assert (refusal.value.reason, detail in refusal.value.detail) == (reason, True)
