"""The latest torch's NCCL backend, with its ranks dealt to two sidecars and judged by a hub."""

import pytest

from tests.hub.test_serving import hub_of
from tests.nccl.checks import STUCK_LINE, each_fault_is_named, named
from tests.support.exporter import serve
from tests.support.live import STALL, wait_for_job, with_stacks
from tests.support.nogpu import LATEST, machine
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)  # it may have to install torch
def test_a_straggler_and_then_each_fault_is_named_also_by_a_hub_that_starts_late(tmp_path):
    def in_its_pod(rank):
        return {"FR_EXPORTER_STATS_DIR": tmp_path / "ab"[rank // 2] / "stats"}

    with (
        machine(LATEST) as torch,
        serve(tmp_path / "a", *STALL, "--pod", "a") as a,
        serve(tmp_path / "b", *STALL, "--pod", "b") as b,
        hub_of(tmp_path, a.address, b.address) as hub,
        torch.job(tmp_path, per_rank=in_its_pod, step_seconds=0.3) as job,
    ):

        def delay(rank):
            return hub.scrape().value("fr_straggler_delay_seconds_total", rank=rank, scope="job") or 0

        job.fault("slow", 1)
        wait_for(lambda: delay(1) > 0.3 + 3 * max(map(delay, (0, 2, 3))), "the slow rank to stand out", 90)
        job.release()

        (culprit,) = with_stacks(hub, named(hub, job, "stuck", 2))["culprits"]
        assert (culprit["pod"], culprit["now_in"]["line"]) == ("b", STUCK_LINE)
        job.release()
        wait_for_job(hub, state="healthy")
        each_fault_is_named(hub, job, "stuck", "gil", "wrong_size")
        with hub_of(tmp_path, a.address, b.address) as late:
            assert [(c["rank"], c["cause"]) for c in wait_for_job(late, state="desync")["culprits"]] == [
                (0, "mismatch")
            ]
