import os

import pytest

from fr_exporter.model.verdict import State
from tests.support.simulation import simulate
from tests.support.story import blamed, verdict_on

SEEDS = int(os.environ.get("PROPERTY_EXAMPLES", "400"))


def test_no_innocent_rank_is_ever_blamed():
    caught = 0
    for seed in range(SEEDS):
        job = simulate(seed)
        verdict = verdict_on(job.dumps)
        assert blamed(verdict).keys() <= job.faults.keys(), (seed, job.faults, verdict.culprits)
        if not job.faults:
            assert verdict.state in (State.HEALTHY, State.NO_DATA), (seed, verdict)
            assert not verdict.suspects, seed
        elif job.complete:
            assert verdict.state in (State.DESYNC, State.STALLED), (seed, job.faults)
        caught += bool(verdict.culprits)
    assert caught > SEEDS / 3  # blaming nobody would pass the rest


@pytest.mark.parametrize("fault", ["absent", "frozen", "mismatch", "deadlock"])
def test_one_fault_in_a_job_at_rest_is_named_with_its_cause(fault):
    for seed in range(SEEDS // 10):
        job = simulate(seed, mesh=(2, 3, 4), faults=[fault], complete=True, ring=None, only_active=False)
        verdict = verdict_on(job.dumps)
        assert blamed(verdict) == job.faults, (seed, verdict.doubts)
