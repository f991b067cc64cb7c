"""Of what kind a finding is, and when it pages."""

from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.paging import Paging, assess
from fr_exporter.model.gpu import Gpu, Queue
from fr_exporter.model.rank import Ending
from fr_exporter.model.snapshot import WorldStatus
from fr_exporter.model.verdict import Cause
from tests.incidents.scene import EVALUATING, LOADING, Run, Scene, fallen, saving, with_rank
from tests.support.story import Story, assessed, verdict_on, world_of

T = 2_000_000_000.0


def pages_after(scene, run, stack, since=T):
    """The kind, and the wait at which it first is due, to within ten seconds."""
    for waited in range(15, int(run.timeout), 10):
        kind, due = scene.show(since + waited, run.hung(since, since + waited, stack)).finding
        if due:
            return kind, waited - 5
    return None


@pytest.mark.parametrize(("timeout", "after"), [(60, 30), (600, 240), (1800, 240), (36_000, 240)])
def test_a_hang_pages_within_five_minutes_and_at_half_a_short_timeout(timeout, after):
    assert pages_after(Scene(T), Run(T - 99, timeout=timeout), LOADING) == ("hang", after)


def test_the_thresholds_can_be_those_of_the_timeout_alone():
    scene = Scene(T, policy=Policy(page_after=1e9))
    assert pages_after(scene, Run(T - 99, timeout=1800), LOADING) == ("hang", 900)


@pytest.mark.parametrize(
    ("stack", "timeout", "expected"),
    [
        (saving(), 600, ("checkpoint", 480)),
        (saving(), 36_000, ("checkpoint", 1800)),
        (saving("torch/distributed/checkpoint/filesystem.py", "_write_item"), 600, ("checkpoint", 480)),
        (saving("safetensors/torch.py", "save_file"), 600, ("checkpoint", 480)),
        (saving(function="load"), 600, ("hang", 240)),  # how many data loaders read their samples
    ],
)
def test_a_checkpoint_has_longer_and_still_pages_before_the_timeout(stack, timeout, expected):
    assert pages_after(Scene(T), Run(T - 99, timeout=timeout), stack) == expected


def test_a_rank_between_two_saves_does_not_page_but_one_that_hangs_after_saving_does():
    scene, run = Scene(T), Run(T - 99, timeout=1800)
    scene.show(T + 300, run.hung(T, T + 300, saving()))
    assert scene.show(T + 530, run.hung(T, T + 530)).finding == ("checkpoint", False)
    assert scene.show(T + 545, run.hung(T, T + 545)).finding == ("hang", True)


@pytest.mark.parametrize(
    ("paused", "name", "stack", "expected"),
    [
        (20, "llama", EVALUATING, ("known_pause", 480)),
        (200, "llama", EVALUATING, ("known_pause", 600)),
        (900, "llama", EVALUATING, ("known_pause", 1440)),
        (200, "llama", LOADING, ("hang", 240)),
        (200, "another", EVALUATING, ("hang", 240)),
    ],
)
def test_a_line_at_which_the_job_has_paused_and_resumed_has_longer(paused, name, stack, expected):
    scene, run = Scene(T), Run(T - 99, timeout=1800)
    scene.show(T + paused, run.hung(T, T + paused, EVALUATING)).resume(run, T + paused + 1)
    assert pages_after(scene, Run(T + 1000, name, "next", timeout=1800), stack, T + 2000) == expected


def test_a_line_at_which_the_job_hung_for_good_has_no_longer():
    scene, run = Scene(T), Run(T - 99)
    scene.show(T + 99, run.hung(T, T + 99)).show(T + 102, run.hung(T, T + 102, ends=fallen(T + 100)))
    assert pages_after(scene, Run(T + 1000, label="next"), LOADING, T + 2000) == ("hang", 240)


@pytest.mark.parametrize(("timeout", "after"), [(3600, 540), (600, 480)])
def test_a_pause_that_has_ended_uses_none_of_the_allowance_and_the_page_still_comes_before_the_timeout(timeout, after):
    scene, run = Scene(T), Run(T - 99, timeout=timeout)
    for waited in (315, after - 5, after + 5):
        hung = with_rank(run.hung(T, T + waited), 2, idle_seconds=waited - 300)
        assert scene.show(T + waited, hung).finding == ("hang", waited > after)


@pytest.mark.parametrize(
    ("queue", "waited", "due", "act"),
    [
        (Queue.BEFORE, 15, False, False),
        (Queue.BEFORE, 245, True, True),
        (Queue.INSIDE, 15, True, False),
        (Queue.INSIDE, 245, True, True),
    ],
)
def test_a_gpu_that_may_only_have_much_work_ahead_of_it_has_the_allowance_of_a_hang(queue, waited, due, act):
    verdict = assessed_as(with_rank(Run(T - 99).hung(T, T + waited), 2, gpu=Gpu(queue)), cause=Cause.FROZEN)
    assert (verdict.culprits[0].kind.value, verdict.due, verdict.act) == ("hang", due, act)


@pytest.mark.parametrize(("waited", "due"), [(470, False), (490, True)])
def test_a_late_start_has_longer(waited, due):
    (culprit,) = assessed_as(Run(T - 99).hung(T, T + waited), late_for="new_group").culprits
    assert (culprit.kind.value, culprit.due) == ("late_start", due)
    assert due or culprit.due_at == pytest.approx(T + 480)


def assessed_as(seen, **changes):
    verdict = assessed(seen.world)
    verdict = replace(verdict, culprits=tuple(replace(culprit, **changes) for culprit in verdict.culprits))
    return assess(Paging(), seen.world, verdict, Policy(), {})[1]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("ValueError: a bad batch", "exception"),
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "exception"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "device_error"),
        ("AcceleratorError: CUDA error: an illegal memory access was encountered", "device_error"),
        ("RuntimeError: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasGemmEx", "device_error"),
        (None, "killed"),
    ],
)
def test_a_death_is_due_at_once_and_pages_unless_it_is_the_scripts_own_exception(error, kind):
    scene = Scene(T).show(T + 3, Run(T - 99).crashed(T, T + 3, error))
    assert scene.finding == (kind, True)
    assert (bool(scene.incident.paged), scene.incident.culprits[0].error) == (kind != "exception", error or "")


def test_an_exception_after_which_the_peers_wait_on_becomes_a_hang():
    scene, run = Scene(T), Run(T - 99)
    assert scene.show(T + 20, run.crashed(T, T + 20, "KeyError: 1", peers_end=False)).finding == ("exception", True)
    assert scene.show(T + 250, run.crashed(T, T + 250, "KeyError: 1", peers_end=False)).finding == ("hang", True)


@pytest.mark.parametrize(("how", "due"), [(Ending.TERMINATED, False), (Ending.LOST_PEER, True)])
def test_a_short_hang_pages_if_its_wait_fails_and_not_if_the_job_is_cancelled(how, due):
    scene, run = Scene(T), Run(T - 99)
    scene.show(T + 20, run.hung(T, T + 20))
    ends = fallen(T + 22) | fallen(T + 21, [0, 1, 3], how)
    for now in (T + 24, T + 500):
        assert scene.show(now, run.hung(T, now, ends=ends)).finding == ("hang", due)


@pytest.mark.parametrize(
    ("finished", "finding", "incidents"), [(False, ("hang", True), 1), (True, ("wrong_result", False), 0)]
)
def test_a_mismatch_pages_at_once_unless_it_holds_nobody_up(finished, finding, incidents):
    story = Story(4, start=T).run()
    story.call(by=[0, 1, 3], finished=finished)
    story.call("broadcast", by=[2], finished=finished)
    dumps = story.dumps(waited=15)
    scene = Scene(T).show_jobs(T + 16, WorldStatus("llama", "w", "dumps", world_of(dumps), verdict_on(dumps)))
    assert (scene.finding, len(scene.history.incidents)) == (finding, incidents)
