"""Runs the worked examples of docs/causes.md, and compares each verdict with the one that the page quotes."""

import contextlib

import pytest

from fr_exporter.model.verdict import Cause
from tests.support.exporter import serve
from tests.support.live import STALL
from tests.support.manual import DOCS, blocks, neutral
from tests.support.nogpu import machine
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow


def test_each_example_gets_the_verdict_that_is_quoted(tmp_path):
    opening, *examples = blocks(DOCS / "causes.md")
    assert {block.section for block in examples} == {cause.value for cause in Cause}
    with machine() as torch, serve(tmp_path, *STALL) as exporter, contextlib.ExitStack() as all_jobs:
        running = {}
        for code, verdict in zip(examples[::2], examples[1::2], strict=True):
            cause, home = code.section, tmp_path / code.section
            home.mkdir()
            (home / "train.py").write_text(f"{opening.text}\n\n{code.text}")
            variables = {"FR_EXPORTER_STATS_DIR": tmp_path / "stats", "FR_EXPORTER_TRAINING_JOB": cause}
            one_job = all_jobs.enter_context(contextlib.ExitStack())
            one_job.enter_context(torch.job(home, script=home / "train.py", variables=variables))
            running[cause] = one_job, neutral(verdict.text)

        def all_seen():
            for job in exporter.report()["jobs"]:
                causes = [culprit["cause"] for culprit in job["culprits"]]
                if causes == [job["name"]] and job["name"] in running:
                    one_job, quoted = running[job["name"]]
                    if neutral(job["summary"]) == quoted:
                        one_job.close()
                        del running[job["name"]]
            return not running

        wait_for(all_seen, lambda: f"{list(running)}; the exporter says {exporter.report()}")
