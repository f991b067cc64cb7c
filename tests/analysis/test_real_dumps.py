"""`analyze` on dumps that PyTorch really wrote."""

import json
import subprocess

import pytest

from tests.support.exporter import COMMAND, serve
from tests.support.gloo import training
from tests.support.rig import shared


def analyze(folder, *flags):
    done = subprocess.run([*COMMAND, "analyze", folder, "--json", *flags], capture_output=True, text=True)
    (job,) = json.loads(done.stdout)["jobs"]
    assert done.returncode == {"healthy": 0, "desync": 1, "stalled": 1}[job["state"]]
    return job | {"blamed": {culprit["rank"]: culprit["cause"] for culprit in job["culprits"]}}


@pytest.mark.parametrize(
    ("name", "injected"), [("gpu-error", {12: "frozen", 14: "frozen"}), ("gil-held", {9: "absent", 14: "absent"})]
)
def test_nccl_jobs_give_exactly_the_injected_ranks(tmp_path, name, injected):
    folder = shared(f"dumps/{name}")
    job = analyze(folder)
    assert (job["blamed"], job["suspects"], job["waiting"]) == (injected, [], sorted(set(range(16)) - injected.keys()))
    with serve(tmp_path, "--dump-dir", folder) as exporter:
        assert exporter.scrape().culprits() == injected
        assert exporter.report()["unreadable"] == []


def gloo_dumps(tmp_path, *, of=None, **flags):
    folder = tmp_path / "written"
    folder.mkdir()
    with training(tmp_path, probe=False, dump_to=folder, **flags) as job:
        job.wait_for_dumps(of)
    return folder


HUNG = {"ranks": 6, "dump_after": 2.5}
STALL = ("--stall-after", "1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"fault": "loader", "at": 40, "variables": {"TORCH_FR_BUFFER_SIZE": 16}}, "absent"),
        ({"fault": "wrong_op"}, "mismatch"),
        ({"fault": "wrong_dtype"}, "mismatch"),  # of the same width, so the job runs on
        ({"fault": "wrong_order"}, "deadlock"),
    ],
    ids=["wrapped_buffer", "wrong_op", "wrong_dtype", "wrong_order"],
)
def test_gloo_faults_give_exactly_the_right_culprit(tmp_path, flags, cause):
    ending = {"ranks": 6, "steps": 9} if flags["fault"] == "wrong_dtype" else HUNG
    job = analyze(gloo_dumps(tmp_path, **ending, **flags), *STALL)
    assert (job["blamed"], job["suspects"]) == ({2: cause}, [])


@pytest.mark.wide
@pytest.mark.slow
def test_a_stuck_gloo_rank_is_named_with_its_last_call_and_is_a_suspect_without_its_dump(tmp_path):
    folder = gloo_dumps(tmp_path, fault="loader", rank=3, dump_after=2.5, frames=True)
    job = analyze(folder, *STALL)
    assert (job["blamed"], job["waiting"]) == ({3: "absent"}, [0, 1, 2])
    assert job["culprits"][0]["last_call"]["function"] == "step"
    (folder / "rank_3").unlink()
    job = analyze(folder, *STALL)
    assert (job["state"], job["blamed"], job["suspects"]) == ("stalled", {}, [3])


@pytest.mark.slow
@pytest.mark.parametrize("tp", [1, 2])
def test_after_a_gloo_timeout_the_stuck_rank_is_a_suspect(tmp_path, tp):
    job = analyze(gloo_dumps(tmp_path, of=[0, 1, 3], fault="loader", timeout=5, tp=tp))
    assert (job["state"], job["blamed"], job["suspects"]) == ("stalled", {}, [2])


@pytest.mark.slow
def test_a_healthy_job_with_uneven_collectives_gives_nobody(tmp_path):
    job = analyze(gloo_dumps(tmp_path, steps=5, uneven=True, relay=True), *STALL)
    assert (job["state"], job["blamed"], job["suspects"]) == ("healthy", {}, [])


@pytest.mark.slow
def test_a_running_job_whose_ranks_dump_at_different_steps_gives_nobody(tmp_path):
    with training(tmp_path, probe=False, dump_to=tmp_path, fault="dump", steps=20) as running:
        assert running.process.wait(120) == 0
    job = analyze(tmp_path, *STALL)
    assert (job["state"], job["blamed"], job["suspects"], job["ranks_in_sight"]) == ("healthy", {}, [], 4)
