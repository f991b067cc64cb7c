"""One rank of the jobs that are checked. It runs in the user's Python, and knows nothing of the probe.

The file `order-RANK` in --home gives a rank a fault, which it confirms by renaming the file to `began-RANK`. Deleting
that one releases it, and `finish` ends the job.
"""

import argparse
import contextlib
import ctypes
import json
import os
import platform
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

STEP_SECONDS = 0.1  # of GPU work, in a timed step
HUNG_GPU_SECONDS = 20.0  # a kernel cannot be released, so this fault ends by itself
CAPTURE_SECONDS = 4.0  # long enough for the probe to take the capture for a stall, and to sample


def describe() -> dict[str, object]:
    gpus = torch.cuda.device_count()
    found = {"Python": platform.python_version(), "torch": torch.__version__, "GPUs": gpus}
    if gpus:
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        found |= {"GPU": torch.cuda.get_device_name(0), "CUDA": torch.version.cuda, "NCCL": nccl}
    return found


def contexts() -> list[int]:
    """The GPUs on which this process has one. Each takes some hundred MB there."""
    return [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]


def cycles_a_second() -> float:
    for _ in range(2):  # the first launch loads the kernel
        began = time.perf_counter()
        torch.cuda._sleep(200_000_000)
        torch.cuda.synchronize()
    return 200_000_000 / (time.perf_counter() - began)


def time_steps(tensor: torch.Tensor, cycles: float, collectives: int, steps: int) -> dict[str, float]:
    """The first half is not counted: the hook may spend more in a job's first seconds, and thins out afterwards."""
    whole, issuing = [], []
    optimizer = torch.optim.SGD([torch.nn.Parameter(tensor.clone())], lr=0.1)  # so that the probe times the steps
    for _ in range(2 * steps):
        began = time.perf_counter()
        for _ in range(collectives):
            torch.cuda._sleep(int(cycles * STEP_SECONDS / collectives))
            dist.all_reduce(tensor)
        optimizer.step()
        issuing.append(time.perf_counter() - began)
        torch.cuda.synchronize()
        whole.append(time.perf_counter() - began)
    return {"step": statistics.mean(whole[steps:]), "issuing": statistics.mean(issuing[steps:])}


def leave_the_gpu_idle() -> None:
    time.sleep(STEP_SECONDS / 2)


def train(home: Path, tensor: torch.Tensor, cycles: float, *, overlap: bool) -> None:
    """The probe traces steps 3 to 14 of any job, and `result` has the median time of those."""
    optimizer = torch.optim.SGD([torch.nn.Parameter(tensor.clone())], lr=0.1)
    beside, other, own_wait = torch.cuda.Stream(), dist.new_group(), vars(dist.Work)["wait"]
    steps: list[tuple[float, bool]] = []
    while not (home / "finish").exists():
        began, traced = time.perf_counter(), vars(dist.Work)["wait"] is not own_wait
        if overlap:
            with torch.cuda.stream(beside):
                dist.all_reduce(tensor.clone(), group=other)
                torch.cuda._sleep(int(cycles * STEP_SECONDS))  # a collective of one rank takes no time itself
        else:
            leave_the_gpu_idle()
        dist.all_reduce(tensor)
        torch.cuda._sleep(int(cycles * STEP_SECONDS))
        torch.cuda.current_stream().wait_stream(beside)
        optimizer.step()
        torch.cuda.synchronize()
        steps.append((time.perf_counter() - began, traced))
        if len(steps) == 14:
            seconds, were_traced = zip(*steps[2:], strict=True)
            (home / "draft").write_text(json.dumps({"step": statistics.median(seconds), "traced": all(were_traced)}))
            (home / "draft").rename(home / "result")


def captured(tensor: torch.Tensor) -> Callable[[], None]:
    graph, gathered = torch.cuda.CUDAGraph(), tensor.repeat(dist.get_world_size())
    dist.all_gather_into_tensor(gathered, tensor)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        dist.all_gather_into_tensor(gathered, tensor)
        time.sleep(CAPTURE_SECONDS)

    def replay() -> None:
        value = float(time.monotonic_ns() % 1000)
        tensor.copy_(torch.full(tensor.shape, value))
        graph.replay()
        if gathered.tolist()[dist.get_rank() * len(tensor)] != value:
            raise RuntimeError("a replay gave a wrong result")

    return replay


def stuck_in_python(began: Path) -> None:
    while began.exists():
        time.sleep(0.1)


def hold_the_gil(pipe: Path) -> None:
    os.close(ctypes.PyDLL(None).open(bytes(pipe), os.O_RDONLY))  # until it has a writer


def suffer(home: Path, rank: int, cycles: float) -> str:
    fault, began = "", home / f"began-{rank}"
    with contextlib.suppress(FileNotFoundError):
        fault = (home / f"order-{rank}").rename(began).read_text()
    if fault == "stuck":
        stuck_in_python(began)
    elif fault == "gil":
        hold_the_gil(home / "gil")
    elif fault == "gpu":
        torch.cuda._sleep(int(cycles * HUNG_GPU_SECONDS))
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    return fault


def main(args: argparse.Namespace) -> None:
    home, rank, device = args.home, int(os.environ["RANK"]), torch.device("cpu")
    if args.backend == "nccl":
        torch.cuda.set_device(device := torch.device("cuda", rank % torch.cuda.device_count()))
    dist.init_process_group(args.backend)
    tensor = torch.zeros(8, device=device)
    dist.all_reduce(tensor)
    cycles = args.cycles or (cycles_a_second() if args.backend == "nccl" else 0.0)
    if args.train:
        train(home, tensor, cycles, overlap=args.train == "overlap")
    elif args.time:
        for count in args.time:
            result = time_steps(tensor, cycles, count, args.steps) | {"cycles": cycles}
            (home / "draft").write_text(json.dumps(result))
            stuck_in_python((home / "draft").rename(home / f"result-{count}"))  # until it has been read
    else:
        other = dist.new_group()
        replay = captured(tensor) if args.graph else None
        while not (home / "finish").exists():
            fault = suffer(home, rank, cycles)
            if replay:
                replay()
            else:
                for group in (other, None) if fault == "wrong-order" else (None, other):
                    dist.all_reduce(tensor, group=group)
                tensor.tolist()
            (home / f"contexts-{rank}.draft").write_text(" ".join(map(str, contexts())))
            (home / f"contexts-{rank}.draft").rename(home / f"contexts-{rank}")
            with (home / f"steps-{rank}").open("a") as steps:
                steps.write(".")
            time.sleep(0.05)
        del replay  # NCCL does not destroy a communicator that a graph still uses
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--describe", action="store_true")
    parser.add_argument("--home", type=Path)
    parser.add_argument("--backend", default="nccl")
    parser.add_argument("--graph", action="store_true", help="the steps are replays of a CUDA graph")
    parser.add_argument("--train", choices=("idle", "overlap"), help="take steps with an optimizer")
    parser.add_argument("--time", type=int, nargs="*", help="time steps that have so many collectives, and end")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--cycles", type=float, default=0.0, help="of the GPU in a second; else it is measured")
    arguments = parser.parse_args()
    print(json.dumps(describe())) if arguments.describe else main(arguments)
