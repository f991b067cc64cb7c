"""Writes job logs, in the line formats that PyTorch and torchrun print."""

from tests.support.post_mortem import FIXTURES

REAL = {
    "2.13.0-barrier": ({}, [1]),
    "2.13.0-fingerprint": ({1: "mismatch"}, []),
    "2.14.1-desync": ({1: "absent"}, []),
    "2.14.1-stuck": ({2: "absent"}, []),
    "2.14.1-size": ({2: "mismatch"}, []),
    "2.14.1-subgroup": ({3: "absent"}, []),
    "2.14.1-raise": ({2: "dead"}, []),
    "2.16.0-killed": ({2: "dead"}, []),
    "2.16.0-stuck": ({}, [2]),
    "2.16.0-subgroup": ({}, [3]),
}
C10D = "/venv/torch/distributed/distributed_c10d.py"
GLOO_TIMEOUT = (
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 60000ms for recv operation to complete"
)


def real(name):
    return (FIXTURES / f"{name}.log").read_text()


def log(folder, *lines, name="job.log"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return folder / name


def timeout(
    rank, version="2.8", op="ALLREDUCE", size=8, sequence=7, at="12:10:00", group=("0", "default_pg"), own=None
):
    own, (name, about) = rank if own is None else own, group
    head = f"[rank{rank}]:" * (version != "2.1") + (f"[E703 {at}.1 " if version > "2.3" else "[E ") + "PG.cpp:1] "
    work = f"WorkNCCL(SeqNum={sequence}, OpType={op}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000)"
    counters = f"{sequence}, last enqueued NCCL work: {sequence}, last completed NCCL work:"
    tag = f"[PG ID {name} PG GUID {name}({about}) Rank {own}]"
    second = {
        "2.1": "Some NCCL operations have failed or timed out.",
        "2.3": f"[PG {name} Rank {own}] Timeout at NCCL work: {counters} 76280750235782912.",
        "2.4": f"[PG {name} ({about}) Rank {own}] Exception (either an error or timeout) detected by watchdog at work: "
        f"{counters} {sequence - 1}.",
        "2.8": f"{tag}  failure detected by watchdog at work sequence id: {sequence} PG status: last enqueued work: "
        f"{sequence}, last completed work: {sequence - 1}",
    }
    first = f"[Rank {own}] Watchdog caught collective operation timeout: {work} ran for 6000{rank}0 milliseconds"
    return f"{head}{first}\n{head}{second[version]}"


def signal(rank, enqueued=6, completed=6):
    return (
        f"[rank{rank}]:[E703 12:10:01.1 PG.cpp:1] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal "
        f"due to a collective timeout from  rank 0. Last enqueued NCCL work: {enqueued}, "
        f"last completed NCCL work: {completed}."
    )


def crash(rank, error="torch.OutOfMemoryError: CUDA out of memory.", file="train.py"):
    """With no marks where `rank` is None, as before torch 2.2 and before `init_process_group`."""
    frames = ['  File "train.py", line 30, in <module>', "    step()", f'  File "{file}", line 9, in step']
    lines = ["Traceback (most recent call last):", *frames, "    loss = f(x)", error]
    return "\n".join(line if rank is None else f"[rank{rank}]: {line}" for line in lines)


def watchdog(rank, words, at="12:00:00"):
    return f"[rank{rank}]:[E703 {at}.1 PG.cpp:1] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] {words}"


def torchrun(rank, status, *, per_host=4, at="12:00:02", day="0703"):
    """What the launcher of `rank` prints when that rank is the first of its host to end."""
    local, head = rank % per_host, f"{day} {at}.1 {90 + rank // per_host} torch/distributed/elastic/api.py:1]"
    stops = [f"W{head} Sending process {100 + own} closing signal SIGTERM" for own in range(per_host) if own != local]
    return "\n".join(
        [
            *stops,
            f"E{head} failed (exitcode: {status}) local_rank: {local} (pid: {100 + local}) of binary: python",
            "Traceback (most recent call last):",
            '  File "/venv/torch/distributed/launcher/api.py", line 270, in launch_agent',
            "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
            "Root Cause (first observed failure):",
            f"  rank      : {rank} (local_rank: {local})",
            f"  exitcode  : {status} (pid: {100 + local})",
        ]
    )


def desync_report(reporter, *findings, started=()):
    return "\n".join(
        [
            f"\t - [{reporter}] Timeout at collective: ALLREDUCE, #7",
            "\t - To our best knowledge, the lagging/dead/mismatched ranks that caused the desync are:",
            *(f"\t     {finding} (count from 1)" for finding in findings),
            "\t - Snapshot of ranks' latest states:",
            "\t   #7 started ranks:",
            f"\t     {list(started)} started ALLREDUCE",
        ]
    )


def fingerprint(own, shape="1024", op="ALLREDUCE", sequence=7, dtype="Float"):
    return (
        f"Rank {own} is running collective: CollectiveFingerPrint(SequenceNumber={sequence}, OpType={op}, "
        f"TensorShape=[{shape}], TensorDtypes={dtype}, TensorDeviceTypes=TensorOptions(dtype=float (default)))"
    )


def failed_check(rank, own, other):
    return crash(rank, f"RuntimeError: Detected mismatch between collectives on ranks. {own}, but {other}.", C10D)


def notes(job):
    return " ".join(job["notes"])
