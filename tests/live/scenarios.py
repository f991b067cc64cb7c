"""Programs that use torch.distributed in awkward ways. The first argument names one; each prints `done` at its end."""

import multiprocessing
import os
import signal
import sys
import threading
import time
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
    return sorted(thread.name for thread in threading.enumerate() if thread.name.startswith("fr-exporter"))


class Threads(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return len(probe_threads())


def forks():
    assert probe_threads() == []
    alone()
    assert probe_threads() == ["fr-exporter", "fr-exporter-sample"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert sum(torch.utils.data.DataLoader(Threads(), num_workers=2)) == 0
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
