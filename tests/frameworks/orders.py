"""What the jobs in this folder share: a test orders a fault by making a file, and ends it by removing the file."""

import os
import time
from pathlib import Path

HOME = Path(os.environ["JOB_HOME"])
STEP_SECONDS = 0.05
SLOW_SECONDS = 0.5


def ordered(name):
    return (HOME / name).exists()


def read_sample(rank):
    """Called once for each batch. Every fault of the data is rank 1's."""
    time.sleep(STEP_SECONDS)
    if rank == 1:
        read_slowly()
        warm_the_cache()
        read_from_a_dead_server()


def read_slowly():
    if ordered("slow"):
        time.sleep(SLOW_SECONDS)


def warm_the_cache():
    while ordered("pause"):
        time.sleep(1)


def read_from_a_dead_server():
    if ordered("hang"):
        time.sleep(3600)
