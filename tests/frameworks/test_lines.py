"""Which line is shown for a stack that runs through a framework, and what a pause there is taken for."""

from dataclasses import replace

import pytest

from fr_exporter.model.outside import OutsideStack
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.live.stacks import hidden_wait
from fr_exporter.report.frames import own_line
from fr_exporter.report.incident import chat_message, place
from fr_exporter.report.summary import summary
from fr_exporter.stats.frames import is_installed, shortened
from tests.incidents.scene import SITE, Run, Scene, with_rank
from tests.support.pods import alone, seen_at
from tests.support.story import Story, world_of

T = 2_000_000_000.0


def stack(*calls):
    """From "FILE FUNCTION [LINE]", the outermost first. A file in a folder is an installed package's."""
    words = [[*call.split(), 1] for call in reversed(calls)]
    return tuple(Frame(name, f"{SITE if '/' in file else '/work'}/{file}", int(line)) for file, name, line, *_ in words)


TRAIN = ("train.py <module> 87", "transformers/trainer.py train", "transformers/trainer.py _run_epoch")
GATHER = "torch/distributed/distributed_c10d.py all_gather"
LOADER = (*TRAIN, "accelerate/data_loader.py __iter__ 587", "torch/utils/data/dataloader.py __next__")
EVALUATE = (*TRAIN, "transformers/trainer.py evaluate")
GENERATE = ("transformers/utils/deprecation.py wrapped_func", "transformers/generation/utils.py generate")
FIT = ("train.py <module>", "lightning/pytorch/trainer/trainer.py fit")
VALIDATE = (*FIT, "lightning/pytorch/loops/evaluation_loop.py run")


@pytest.mark.parametrize(
    ("calls", "line"),
    [
        (TRAIN, "<module> (train.py:87), in train() of transformers"),
        (
            (*EVALUATE, "torch/utils/data/dataloader.py __next__"),
            "<module> (train.py:87), in evaluate() of transformers",
        ),
        ((*TRAIN, "train.py on_step_end 36", *GENERATE), "on_step_end (train.py:36), in generate() of transformers"),
        (
            ("train.py f 3", "torch/distributed/c10d_logger.py wrapper", GATHER),
            "f (train.py:3), in all_gather() of torch",
        ),
    ],
)
@pytest.mark.parametrize("depth", [0, 5, 200])
def test_the_line_and_its_library_call_do_not_depend_on_where_the_library_is(calls, line, depth):
    frames = stack(*calls, *[f"transformers/models/gpt2/modeling_gpt2.py forward {depth}"] * depth)
    assert own_line(tuple(shortened(frames, lambda frame: not is_installed(frame.file)))) == line


def hung(run, since, now, calls, worker=None, waiting=(*TRAIN, GATHER)):
    """`worker` is what the rank's DataLoader worker runs, and is empty if that cannot be read."""
    forked = worker and stack(*LOADER, "torch/utils/data/_utils/worker.py _worker_loop", *worker)
    seen = run.hung(since, now, stack(*calls), outside=None if worker is None else OutsideStack(7, True, forked))
    for number in (0, 1, 3):
        seen = with_rank(seen, number, stack=stack(*waiting))
    return seen


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ((LOADER, ("data.py warm 26",)), (LOADER, ("data.py warm 26",)), "known_pause"),
        ((LOADER, ("data.py warm 26",)), (LOADER, ("data.py read 21",)), "hang"),
        ((LOADER, ("datasets/table.py slice",)), (LOADER, ("fsspec/spec.py read",)), "hang"),
        ((LOADER, ()), (LOADER, ()), "hang"),
        (((*TRAIN, "wandb/run.py log"),), ((*TRAIN, "wandb/run.py log"),), "known_pause"),
        (((*TRAIN, "wandb/run.py log"),), (LOADER,), "hang"),
        ((("train.py f", *GENERATE),), (("train.py f", *GENERATE, "transformers/cache.py update"),), "known_pause"),
    ],
)
def test_a_pause_is_known_only_where_it_is_the_same_pause(first, second, kind):
    scene, run = Scene(T), Run(T - 99)
    scene.show(T + 13, hung(run, T, T + 13, *first)).resume(run, T + 14)
    assert scene.show(T + 115, hung(run, T + 100, T + 115, *second)).finding == (kind, False)


@pytest.mark.parametrize(
    ("calls", "waiting", "kind"),
    [
        ((*TRAIN, "train.py on_step_end", *GENERATE), (*TRAIN, GATHER), "evaluation"),
        ((*TRAIN, "trl/grpo_trainer.py _prepare_inputs", *GENERATE), (*TRAIN, GATHER), "hang"),
        (EVALUATE, (*TRAIN, GATHER), "evaluation"),
        (("torchtitan/components/validator.py validate",), (GATHER,), "evaluation"),
        ((*EVALUATE, "data.py read"), (*EVALUATE, GATHER), "hang"),
        ((*VALIDATE, "train.py on_validation_epoch_end"), (*VALIDATE, GATHER), "evaluation"),
        ((*VALIDATE, "train.py validation_step"), (*VALIDATE, GATHER), "hang"),
    ],
)
def test_only_an_evaluation_that_the_other_ranks_take_no_part_in_has_longer(calls, waiting, kind):
    scene, run = Scene(T), Run(T - 99)
    assert scene.show(T + 300, hung(run, T, T + 300, calls, waiting=waiting)).finding == (kind, kind == "hang")
    assert scene.show(T + 490, hung(run, T, T + 490, calls, waiting=waiting)).finding == (kind, True)


def test_the_incident_keeps_the_workers_line_and_its_library_call_while_the_rank_resumes():
    scene, run = Scene(T), Run(T - 99)
    scene.show(T + 13, hung(run, T, T + 13, LOADER, ("data.py read 21", "fsspec/spec.py cat")))
    assert "read (data.py:21), in cat() of fsspec" in chat_message(scene.incident, "")
    scene.show(T + 14, hung(run, T, T + 14, TRAIN))
    assert place(scene.incident.culprits[0]) == "read (data.py:21), in cat() of fsspec"


@pytest.mark.parametrize(
    ("backend", "words"), [("gloo", "it has been in"), ("nccl", "not known, and the rank is now in")]
)
def test_a_mismatchs_line_passes_for_the_wrong_call_only_where_the_rank_is_still_in_that_call(backend, words):
    story = Story(3, backend=backend, start=T).run()
    story.call(by=[0, 1], finished=False)
    story.call("broadcast", by=[2], finished=False)
    frames = stack("train.py step 9", "torch/distributed/distributed_c10d.py broadcast")
    ranks = [replace(rank, stack=frames, last_call=()) for rank in world_of(story.dumps(waited=0)).ranks.values()]
    assert f"{words} step (train.py:9)" in summary(alone([seen_at(rank, T + 30) for rank in ranks], 3))


@pytest.mark.parametrize("call", ["_sync_checkpoint_dir_name_across_ranks", "_wait_then_report", "barrier"])
def test_ranks_in_ray_trains_barrier_wait_for_the_one_that_is_elsewhere(call):
    inside = stack("train.py loop", f"ray/train/v2/_internal/execution/context.py {call}", "ray/_private/worker.py get")
    stacks = (stack("train.py loop", "train.py evaluate 12"), inside, inside)
    ranks = [
        seen_at(replace(rank, stack=own, hidden_wait=hidden_wait(own, (), background_waits=False)), T + 30)
        for rank, own in zip(world_of(Story(3, start=T).run().dumps(waited=0)).ranks.values(), stacks, strict=True)
    ]
    verdict = alone(ranks, 3).verdict
    assert ([(own.rank, own.where.line) for own in verdict.culprits], verdict.waiting) == ([(0, 12)], (1, 2))
