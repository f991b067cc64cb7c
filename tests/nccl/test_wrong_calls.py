"""The line of a wrong call in a real job, whose CPU has gone on, and a hung GPU in a job without marks."""

import pytest

from tests.nccl import checks, gpu_checks
from tests.support.live import job_where, wait_for_job
from tests.support.nogpu import JOB, LATEST, OLDER_BACKEND, machine

pytestmark = [pytest.mark.slow, pytest.mark.wide]
RIGHT, WRONG = (
    next(f"log_metrics (job.py:{n})" for n, line in enumerate(JOB.read_text().splitlines(), 1) if call in line)
    for call in ("dist.all_reduce(loss", "dist.broadcast(loss")
)
WRONG_TYPE = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
if dist.get_rank() == 2:
    dist.all_reduce(torch.ones(4, dtype=torch.int32))
else:
    dist.all_reduce(torch.ones(4))
if dist.get_rank() == 1:
    before = set(sys.modules)
    while os.path.exists(sys.argv[0]):
        time.sleep(0.1)
    print("imported", [name for name in sys.modules.keys() - before if name.startswith("torch")], flush=True)
dist.barrier()
"""
BACKENDS = [{}, {"backend": "gloo", "cpu": True}]


@pytest.fixture(scope="module", params=[LATEST, OLDER_BACKEND])
def torch(request):
    with machine(request.param) as started:
        yield started


@pytest.mark.parametrize("flags", BACKENDS, ids=["nccl", "gloo"])
def test_a_mismatch_shows_the_line_of_the_wrong_call(torch, tmp_path, flags):
    with checks.watched(torch, tmp_path, ranks=3, **flags) as (exporter, job):
        report = checks.named(exporter, job, "wrong_op", 2)
        assert f"that call came from {WRONG}, in broadcast() of torch" in report["summary"]
        assert exporter.scrape().select("fr_rank_finding_info", rank=2)[0].labels["where"].startswith(WRONG)
        assert RIGHT in exporter.get("/").decode()
        job.wait_for(lambda: len(list(tmp_path.glob("dumps/**/rank_?"))) == 3, "the snapshots")
        assert "fr-exporter:" not in job.output()
    assert WRONG in checks.analysed(tmp_path / "dumps")[0]["summary"]


def test_a_tie_shows_both_lines(torch, tmp_path):
    with checks.watched(torch, tmp_path, ranks=2) as (exporter, job):
        job.fault("wrong_op", 1)
        report = wait_for_job(exporter, job, state="desync", suspects=[0, 1])
        assert f"rank 0 called from {RIGHT}" in report["summary"]
        assert f"rank 1 called from {WRONG}" in report["summary"]
        findings = exporter.scrape().select("fr_rank_finding_info", role="suspect")
        assert [finding.labels["where"].partition(",")[0] for finding in findings] == [RIGHT, WRONG]


def test_without_marks_a_hub_narrows_a_hung_gpu_to_its_group(torch, tmp_path):
    flags = {"hub": True, "workload": "two_groups", "read_every": 3, "variables": {"FR_EXPORTER_GPU_MARKS": "off"}}
    with gpu_checks.watched(torch, tmp_path, **flags) as (hub, job):
        job.fault("gpu")
        report = job_where(hub, job, lambda own: "the whole job waits for" in own["summary"], "the group")
        assert (report["culprits"], report["suspects"], report["waiting"]) == ([], [2, 3], [0, 1])
        assert "GPU_MARKS is off" in report["summary"]


def test_a_mismatch_that_gloo_has_finished_is_said_to_give_garbage(torch, tmp_path):
    """It comes to light when the job later stalls. The sample with frames must import nothing."""
    (script := tmp_path / "train.py").write_text(WRONG_TYPE)
    with checks.watched(torch, tmp_path, ranks=3, script=script) as (exporter, job):
        report = wait_for_job(exporter, job, saying="its results may be garbage")
        assert [(own["rank"], own["kind"]) for own in report["culprits"]] == [(1, "hang"), (2, "wrong_result")]
        assert "that call came from <module> (train.py:6), in all_reduce() of torch" in report["summary"]
        (tmp_path / "train.py").unlink()
        job.wait_for(lambda: "imported" in job.output(), "rank 1 to go on")
        assert "imported []" in job.output()
