"""Makes and frees works as told. Each line of stdin is a list of steps, and is answered when they are done."""

import ctypes
import json
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import torch

library = ctypes.CDLL(sys.argv[1])
library.make_work.argtypes, library.make_work.restype = [ctypes.c_bool, ctypes.c_bool], ctypes.c_void_p
library.free_work.argtypes = [ctypes.c_void_p]
threads = defaultdict(lambda: ThreadPoolExecutor(1))
held = {}


def make(thread, name, timing):
    held[name] = threads[thread].submit(library.make_work, timing, True).result()


def free(name):
    library.free_work(held.pop(name))


def bursts(names, size, repeats=1, timing=False, cached=True):
    """Each of the named threads, all at once, holds `size` works and then lets them go."""

    def run():
        for _ in range(repeats):
            for work in [library.make_work(timing, cached) for _ in range(size)]:
                library.free_work(work)

    for future in [threads[name].submit(run) for name in names]:
        future.result()


def end(thread):
    threads.pop(thread).shutdown()


for line in sys.stdin:
    for step, arguments in json.loads(line):
        {"make": make, "free": free, "bursts": bursts, "end": end}[step](**arguments)
    print(torch.__version__, flush=True)
