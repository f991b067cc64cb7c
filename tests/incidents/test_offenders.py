"""A node to drain, or a line to fix."""

from dataclasses import replace

import pytest

from fr_exporter.analysis.offenders import offenders
from fr_exporter.model.incident import CulpritRecord, Incident, Outcome
from fr_exporter.model.verdict import Cause, Kind


def incident(job, node, line, cause=Cause.ABSENT, kind=Kind.HANG, outcome=Outcome.ENDED, error=""):
    culprit = CulpritRecord(0, cause, kind, node=node, file="train.py" if line else "", line=line, error=error)
    return Incident(
        f"{job}{node}{line}", job, "w", "", False, 8, 0.0, 9.0, None, None, 9.0, outcome, kind, culprits=(culprit,)
    )


def died(job, node, kind, error=""):
    return incident(job, node, 0, Cause.DEAD, kind, error=error)


@pytest.mark.parametrize(
    ("incidents", "expected"),
    [
        ([incident("a", "n1", 1), incident("b", "n1", 2)], {"n1": 2}),
        ([incident("a", "n1", 1), incident("a", "n1", 2)], {}),
        ([incident("a", "n1", 1), incident("b", "n2", 1)], {"train.py:1": 2}),
        (
            [incident(job, node, 1) for job, node in zip("abcd", ["n1", "n1", "n2", "n2"], strict=True)],
            {"train.py:1": 4},
        ),
        ([*(incident(job, "n1", 1) for job in "abc"), incident("d", "n2", 1)], {"n1": 3, "train.py:1": 4}),
        ([incident("a", "n1", 1), incident("b", "n2", 1), incident("c", "n1", 2)], {"n1": 2, "train.py:1": 2}),
        ([replace(incident(job, "", 0), culprits=(), vanished_node="n1") for job in "ab"], {"n1": 2}),
        ([incident(job, f"n{job}", 1, Cause.FROZEN) for job in "ab"], {}),
        ([incident(job, "n1", 1, Cause.MISMATCH) for job in "ab"], {"train.py:1": 2}),
        ([incident(job, "n1", 1, kind=Kind.CHECKPOINT, outcome=Outcome.RESUMED) for job in "ab"], {}),
        ([died(job, "n1", Kind.EXCEPTION, "ValueError") for job in "ab"], {}),
        ([died("a", "n1", Kind.DEVICE_ERROR, "ECC"), died("b", "n1", Kind.KILLED)], {"n1": 2}),
    ],
    ids=[
        "one node, two lines",
        "one job twice",
        "one line, two nodes",
        "one line that meets each node twice",
        "one node, at a common line",
        "a line on two nodes, of which one has stopped another job",
        "a node that vanishes",
        "hung GPUs, at a common line",
        "a mismatch is the code's",
        "pauses",
        "exceptions",
        "deaths",
    ],
)
def test_what_stands_out(incidents, expected):
    nodes, lines = offenders(incidents)
    assert {offender.name: offender.jobs for offender in (*nodes, *lines) if offender.repeats} == expected
