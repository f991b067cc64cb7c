"""Which folders are one world, and what too few files can show."""

import shutil
import time

import pytest

from fr_exporter.feeds.dumps.job_names import job_name
from tests.support.exporter import serve
from tests.support.post_mortem import FIXTURES, analyze, hang, named, only, unpacked
from tests.support.rig import wait_for
from tests.support.story import Story, write_dumps

ABSENT = ({3: "absent"}, [])


def by_host(story, folder, pattern="host-{}", hosts=(0, 1), **options):
    for rank, dump in story.dumps(**options).items():
        if rank // 2 in hosts:
            write_dumps(folder / pattern.format(rank // 2), {rank: dump})
    return folder


@pytest.mark.parametrize("only_active", [False, True])
@pytest.mark.parametrize("pattern", ["host-{}", "host-{}/dumps", "pod-{0}/uid-{0}"])
def test_a_folder_for_each_host_is_one_world(tmp_path, pattern, only_active):
    folder = by_host(hang(tp=[[0, 1], [2, 3]]), tmp_path / "llama", pattern, only_active=only_active)
    for job in only(folder), only(*folder.iterdir()):
        assert (job["name"], named(job)) == ("llama", ABSENT)
        assert job["notes"][0].startswith("Read 2 folders as one world")


@pytest.mark.parametrize("pattern", ["{job}/host-{{}}", "host-{{}}/{job}"])
def test_two_jobs_of_the_same_moment_stay_two(tmp_path, pattern):
    by_host(hang(1), tmp_path, pattern.format(job="a"))
    by_host(hang(2), tmp_path, pattern.format(job="b"))
    assert {job["name"]: named(job)[0] for job in analyze(tmp_path)["jobs"]} == {"a": {1: "absent"}, "b": {2: "absent"}}


@pytest.mark.parametrize(
    ("other", "pattern", "why"),
    [
        ({"start": time.time() - 900}, "host-{}", "their last calls were made at different times"),
        ({"size": 6}, "host-{}", "the jobs have different sizes"),
        ({}, "attempt-{}", "their names are those of different runs"),
    ],
)
def test_halves_of_different_runs_stay_apart_unless_the_flag_says_otherwise(tmp_path, other, pattern, why):
    by_host(hang(start=time.time() - 100), tmp_path, pattern, hosts=[0])
    by_host(hang(**{"start": time.time() - 100} | other), tmp_path, pattern, hosts=[1])
    assert [why in job["notes"][0] for job in analyze(tmp_path)["jobs"]] == [True, True]
    assert "--folders join" in only(tmp_path, "--folders", "join")["notes"][0]


def test_a_host_that_never_came_back_from_a_long_pause_is_of_the_same_world(tmp_path):
    story = Story(4, start=time.time() - 3000).run()
    story.now += 900
    story.call(by=[0, 1], finished=False)
    assert named(only(by_host(story, tmp_path, waited=600))) == ({2: "absent", 3: "absent"}, [])


def test_the_flag_keeps_hosts_apart_and_the_guilty_host_is_not_healthy(tmp_path):
    story = Story(4).run()
    story.call(by=[0, 1], finished=False)
    jobs = analyze(by_host(story, tmp_path), "--folders", "apart")["jobs"]
    assert [job["state"] for job in jobs] == ["stalled", "no_data"]


@pytest.mark.parametrize(
    ("root", "folder", "name"),
    [
        ("/runs/llama/dumps", "", "llama"),
        ("/runs/llama", "outputs/comm_traces", "llama"),
        ("/runs", "llama/dumps", "llama"),
        ("/x/llama.tar.gz", "dumps", "llama"),
        ("/tmp/dumps", "", "dumps"),
        ("/dumps", "", "dumps"),
    ],
)
def test_a_job_is_named_by_the_nearest_folder_that_says_something(root, folder, name):
    assert job_name(root, folder) == name


@pytest.mark.parametrize("waited", [1, 600])
def test_the_guilty_ranks_dump_alone_is_no_data(tmp_path, waited):
    result = analyze(hang().write(tmp_path, waited=waited) / "rank_3")
    (job,) = result["jobs"]
    assert (result["status"], job["state"], job["suspects"]) == (2, "no_data", [0, 1, 2])
    assert job["next_step"].startswith("Add the dump of ranks 0-2")


def test_a_size_that_nothing_states_is_only_a_lower_bound(tmp_path):
    folder = hang(0, backend="gloo").write(tmp_path, without=[1, 2, 3])
    job = only(folder)
    assert (job["state"], job["size_stated"]) == ("no_data", False)
    assert only(folder, "--world-size", 4)["suspects"] == [1, 2, 3]


def test_subgroups_show_ranks_beyond_the_highest_file(tmp_path):
    story = Story(8, dp=[[0, 4], [1, 5], [2, 6], [3, 7]])
    story.call(group="dp")
    job = only(story.write(tmp_path, without=[4, 5, 6, 7]))
    assert (job["state"], job["suspects"]) == ("no_data", [4, 5, 6, 7])


def test_one_world_without_data_keeps_the_exit_status_from_0(tmp_path):
    Story(4).run().write(tmp_path / "a")
    assert analyze(tmp_path)["status"] == 0
    hang().write(tmp_path / "b", without=[0, 1, 2])
    assert analyze(tmp_path)["status"] == 2


def test_the_next_step_fits_what_was_given(tmp_path):
    (tmp_path / "dumps").mkdir()
    (tmp_path / "job.log").write_text("step 1\n")
    empty, beside_a_log = analyze(tmp_path / "dumps"), analyze(tmp_path / "dumps", tmp_path / "job.log")
    assert "There are no files" in empty["next_step"]
    assert "No log here has a timeout" in beside_a_log["next_step"]
    assert "--dump-pattern" not in empty["next_step"] + beside_a_log["next_step"]


def test_the_rank_that_nccl2_leaves_without_a_dump_is_the_first_suspect():
    job = only(FIXTURES / "2.16.0-subgroup.tar.gz")
    assert named(job) == ({}, [3])
    assert "how nccl2 leaves a rank that never called" in job["doubts"][0]["reason"]


@pytest.mark.parametrize("lost", [(), (0, 1, 3)])
def test_snapshots_and_dumps_are_one_world(tmp_path, lost):
    for rank in lost if unpacked("2.16.0-probe", tmp_path) else ():
        next(tmp_path.glob(f"fr-exporter/*/*/rank_{rank}")).unlink()
    job = only(tmp_path)
    assert (job["name"], job["ranks_in_sight"], named(job)) == ("llama", 4, ({2: "absent"}, []))
    assert job["culprits"][0]["now_in"]["line"] == 12


def test_snapshots_do_not_join_the_dumps_of_another_run(tmp_path):
    unpacked("2.14.1-stuck", unpacked("2.16.0-probe", tmp_path))
    assert len(analyze(tmp_path)["jobs"]) == 2


def test_serve_joins_hosts_and_snapshots_as_they_land(tmp_path):
    def worlds():
        return {job["name"]: (job["ranks_in_sight"], named(job)[0]) for job in exporter.report()["jobs"]}

    story = hang()
    by_host(story, tmp_path / "dumps/bert", hosts=[1])
    with serve(tmp_path) as exporter:
        by_host(story, tmp_path / "dumps/bert", hosts=[0])
        shutil.move(unpacked("2.16.0-probe", tmp_path / "staged"), tmp_path / "dumps/other")
        wait_for(lambda: worlds() == {"bert": (4, {3: "absent"}), "llama": (4, {2: "absent"})}, exporter.report)
        assert len(exporter.report()["jobs"]) == 2
