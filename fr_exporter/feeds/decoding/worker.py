"""Reads dumps in a process of its own, so that no file can crash, hang or exhaust the exporter."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import sys
from multiprocessing.connection import Connection

from fr_exporter.files import NotRegular, open_regular
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.compression import expand, is_compressed
from fr_exporter.recorder.dumps.decode import SNIFF_BYTES, looks_like_dump
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits, Refused

_COLLECT_EVERY = 256  # files
_own_ceiling = 0  # bytes of address space, as --decode-memory-mb would have it


def read_file(source: str | bytes, rank: int, seen_at: float, limits: Limits) -> Dump | Refused:
    """`source` is a path, or the bytes themselves."""
    try:
        data = source if isinstance(source, bytes) else _read(source, limits)
        return load(_expanded(data, limits) if is_compressed(data) else data, rank, seen_at, limits)
    except Refused as refusal:
        return Refused(refusal.reason, refusal.detail)  # without the traceback, which holds the file's contents
    except MemoryError:
        return Refused("limit", _memory_limit(limits))
    except NotRegular:
        return Refused("not_a_dump", "not a regular file")
    except OSError as error:
        return Refused("io_error", error.strerror or str(error))


def _read(path: str, limits: Limits) -> bytes:
    with open_regular(path) as file:
        head = os.pread(file.fileno(), SNIFF_BYTES, 0)
        if not (is_compressed(head) or looks_like_dump(head)):
            raise Refused("not_a_dump", "neither a pickle nor JSON")
        if os.fstat(file.fileno()).st_size > limits.dump_mb << 20:
            raise limits.too_large()
        return file.readall()


def _expanded(data: bytes, limits: Limits) -> bytes:
    if not looks_like_dump(expand(data, SNIFF_BYTES)):
        raise Refused("not_a_dump", "neither a pickle nor JSON")
    if len(data := expand(data, (limits.dump_mb << 20) + 1)) > limits.dump_mb << 20:
        raise limits.too_large()
    return data


def _memory_limit(limits: Limits) -> str:
    """Names the limit that is in force, since raising another one would not help."""
    for kind, option in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        soft, _ = resource.getrlimit(kind)
        if 0 <= soft < _own_ceiling:
            return f"needs more memory to decode than the {soft >> 20} MB that `ulimit {option}` allows a process"
    return f"needs over {limits.decode_memory_mb} MB to decode (--decode-memory-mb)"


def main() -> None:
    with contextlib.suppress(EOFError, ConnectionError):  # the exporter has gone
        _serve(Connection(int(sys.argv[1])))


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the exporter decides when to stop; it closes the connection
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    limits: Limits = connection.recv()
    _confine(limits)
    # The pool starts us with the collector off: a dump is a tree of fresh containers, which it would walk many times.
    gc.freeze()  # nor need it walk the modules
    since_collection = 0
    while True:
        tasks = connection.recv()
        results = []
        for source, rank, seen_at in tasks:
            connection.send_bytes(b"")  # tells the exporter which file was being read, should this process end
            signal.setitimer(signal.ITIMER_REAL, limits.decode_seconds)  # unhandled, so it ends even a loop in C
            results.append(read_file(source, rank, seen_at, limits))
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send_bytes(pickle.dumps(results, pickle.HIGHEST_PROTOCOL))
        since_collection += len(tasks)
        if since_collection >= _COLLECT_EVERY or any(isinstance(result, Refused) for result in results):
            since_collection = 0
            gc.collect()


def _confine(limits: Limits) -> None:
    global _own_ceiling
    with open("/proc/self/statm") as statm:
        mapped = int(statm.read().split()[0]) * resource.getpagesize()
    _own_ceiling = mapped + (limits.decode_memory_mb << 20)
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if not 0 <= soft < _own_ceiling:
        resource.setrlimit(resource.RLIMIT_AS, (_own_ceiling, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out, take this process and not a trainer
