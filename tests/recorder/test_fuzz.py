"""Whatever is in a file, it is either refused by name or goes through the verdict and the metrics."""

import copy
import json
import os
import pickle
import random
import resource

import psutil
import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.timings import accumulate
from fr_exporter.analysis.verdict import judge
from fr_exporter.collectors.registry import SUCCESS, samples
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.timings import Timings
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import REASONS, Limits, Refused
from fr_exporter.report.document import report
from tests.support.fuzz import mutate
from tests.support.simulation import simulate

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "400"))
pytestmark = pytest.mark.filterwarnings("error")


def goes_through(job, rank, data):
    """True unless it was refused."""
    others = [load(pickle.dumps(d), r, at, Limits()) for r, (d, at) in job.dumps.items() if r != rank]
    try:
        dump = load(data, rank, job.dumps[rank][1], Limits())
    except Refused as refusal:
        assert refusal.reason in REASONS  # noqa: PT017
        return False
    world = assemble([*(other for other in others if other.rank.rank != dump.rank.rank), dump], {})
    snapshot = Snapshot(
        jobs=(WorldStatus("job", "world", "dumps", world, judge(world, Policy()), accumulate(world, Timings())),)
    )
    assert all(sample.value for sample in samples(snapshot)[SUCCESS])
    json.dumps(report(snapshot), allow_nan=False)
    return True


def a_job(seed):
    return simulate(seed % 40, mesh=(2, 1, 2), complete=True, steps=3)


def test_fields_of_the_wrong_type_or_value():
    read = 0
    for seed in range(2 * EXAMPLES):
        dice, job = random.Random(seed), a_job(seed)
        rank = dice.randrange(4)
        document = mutate(copy.deepcopy(job.dumps[rank][0]), dice)
        try:
            read += goes_through(job, rank, pickle.dumps(document))
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert EXAMPLES / 2 < read < 2 * EXAMPLES


@pytest.fixture
def memory_cap():
    """As in a decoding worker: a damaged pickle can ask for gigabytes, and filling them takes most of a minute."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (512 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.usefixtures("memory_cap")
@pytest.mark.parametrize(
    "encode", [lambda d: pickle.dumps(d, 2), lambda d: json.dumps(d).encode()], ids=["pickle", "json"]
)
def test_damaged_bytes(encode):
    refused = 0
    for seed in range(EXAMPLES // 2):
        dice, job = random.Random(seed), a_job(seed)
        data = bytearray(encode(job.dumps[0][0]))
        for _ in range(dice.randint(1, 3)):
            # Not LONG_BINPUT, whose index can ask for gigabytes: that is for the worker's memory cap.
            data[dice.randrange(len(data))] = dice.choice([byte for byte in range(256) if byte != ord("r")])
        try:
            refused += not goes_through(job, 0, bytes(data))
        except MemoryError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert refused > EXAMPLES / 20
