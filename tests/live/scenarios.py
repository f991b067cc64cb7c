"""Programs that use torch.distributed in awkward ways. The first argument names one; each prints `done` at its end."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import weakref
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

HOME = Path(sys.argv[2])


def alone():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def train_until(name):
    """Every rank leaves the loop at the same step."""
    flag = torch.zeros(1)
    while not flag:
        flag = torch.tensor([float((HOME / name).exists())])
        dist.all_reduce(flag)
        time.sleep(0.01)


def plain():
    alone()
    (HOME / "began").touch()
    train_until("finish")


def changed_api():
    torch._C._distributed_c10d._dump_fr_trace = lambda: None
    plain()


def no_hook():
    """As if torch had renamed the function that the probe wraps, and the probe were started by hand."""
    from fr_exporter import probe

    c10d = dist.distributed_c10d
    original = c10d._update_default_pg
    del c10d._update_default_pg
    probe.start()
    c10d._update_default_pg = original
    plain()


def probe_threads():
    tops = list(sys._current_frames().values())
    return sum(
        any(f.f_code.co_filename.endswith("probe/threads.py") for f, _ in traceback.walk_stack(top)) for top in tops
    )


class Threads(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return probe_threads()


def forks():
    assert probe_threads() == 0
    alone()
    while probe_threads() < 2:
        time.sleep(0.01)
    assert threading.enumerate() == [threading.main_thread()]  # so that joining them all cannot hang
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert max(torch.utils.data.DataLoader(Threads(), num_workers=2)) <= 1  # the one that tells a worker's stack
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
    child.start()
    time.sleep(0.2)
    child.terminate()
    child.join()
    assert child.exitcode == -signal.SIGTERM
    if os.fork() == 0:
        sys.exit(0)  # runs the parent's exit handlers
    os.wait()
    (HOME / "began").touch()
    train_until("finish")


def own_sigterm_handler():
    signal.signal(signal.SIGTERM, lambda *_: (HOME / "finish").touch())
    plain()


def own_faulthandler():
    alone()
    signal.signal(signal.SIGTERM, lambda *_: (HOME / "handled").touch())
    with open(HOME / "stacks", "w") as file:
        faulthandler.register(signal.SIGTERM, file=file, chain=True)
        signal.raise_signal(signal.SIGTERM)
        faulthandler.unregister(signal.SIGTERM)
    assert "own_faulthandler" in (HOME / "stacks").read_text()
    (HOME / "handled").unlink()
    signal.raise_signal(signal.SIGTERM)
    assert (HOME / "handled").exists()


def locals_are_freed():
    def step():
        activations = torch.ones(8)
        dist.all_reduce(torch.ones(1))
        while not list((HOME.parent / "dumps").rglob("rank_0")):  # by then its stack and a sample have been taken
            time.sleep(0.05)
        return weakref.ref(activations)

    gc.disable()
    alone()
    activations = step()
    for _ in range(600):
        if activations() is None:
            return
        time.sleep(0.05)
    raise AssertionError("the step's tensor is still alive")


def background_heartbeat():
    def beat(group):
        while True:
            dist.all_reduce(torch.ones(1), group=group)
            time.sleep(0.1)

    dist.init_process_group("gloo")
    dist.barrier()
    threading.Thread(target=beat, args=(dist.new_group(),), daemon=True).start()
    while dist.get_rank() == 1:
        time.sleep(0.02)
    dist.barrier()


def caught_timeout():
    dist.init_process_group("gloo")
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=float(os.environ["TIMEOUT"])))
    if dist.get_rank() == 0:
        try:
            dist.all_reduce(torch.ones(1))
        except RuntimeError:
            (HOME / "caught").touch()
    time.sleep(600)


def churn():
    dist.init_process_group("gloo")
    for _ in range(150):
        group = dist.new_group()
        dist.all_reduce(torch.ones(1), group=group)
        dist.destroy_process_group(group)
        time.sleep(0.01)
    dist.destroy_process_group()


def second_init():
    for attempt in range(2):
        store = dist.FileStore(str(HOME / f"store-{attempt}"), 2)
        dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
        for _ in range(50 if attempt == 0 else 3):
            dist.all_reduce(torch.ones(1))
        while attempt == 1 and dist.get_rank() == 1 and not (HOME / "finish").exists():
            time.sleep(0.02)
        dist.barrier()
        dist.destroy_process_group()


def restart():
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    store = dist.FileStore(str(HOME / f"store-{attempt}"), 2)
    dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
    train_until("fail")
    if attempt == "0" and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    train_until("finish")


def restart_on_two_nodes():
    """Rank 1 fails once. In the next attempt it is stuck."""
    dist.init_process_group("gloo")
    failed_before = (HOME / "failed").exists()
    dist.barrier()
    while not (HOME / "fail").exists():
        time.sleep(0.02)
    if dist.get_rank() == 1 and not failed_before:
        (HOME / "failed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    while not failed_before or dist.get_rank() == 1:  # rank 0 does not fail, so its agent counts no restart
        time.sleep(0.02)
    dist.barrier()


def many_groups():
    dist.init_process_group("gloo")
    for _ in range(420):
        dist.all_reduce(torch.ones(1), group=dist.new_group())
    while dist.get_rank() == 1:
        time.sleep(0.02)
    dist.barrier()


def async_save():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

    dist.init_process_group("gloo")
    state = {"weight": torch.ones(4)}
    dcp.async_save(state, checkpoint_id=HOME / "saved", async_checkpointer_type=AsyncCheckpointerType.PROCESS).result()
    while dist.get_rank() == 1 and not (HOME / "finish").exists():
        time.sleep(0.02)
    dist.barrier()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("done", flush=True)
