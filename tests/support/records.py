"""Recording in this process or another, and reading the result as the exporter would."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from unittest import mock

from fr_exporter.feeds.stats.job_totals import JobTotals
from fr_exporter.model.records import Records
from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources import event_cache, plans, sync_timer, sync_totals
from fr_exporter.recorder.live.records import Writer
from fr_exporter.stats.layout import SUFFIX
from fr_exporter.stats.reader import read_stats
from tests.support.rig import clean_environment


@contextlib.contextmanager
def recording(directory):
    """For its duration this process is a new writer in `directory`."""

    def start_afresh():
        channel.forget()
        for state in (event_cache._state, plans._totals, sync_timer.running, sync_totals._totals):
            state.reset()

    with mock.patch.dict(os.environ, clean_environment(FR_EXPORTER_STATS_DIR=directory), clear=True):
        start_afresh()
        try:
            yield directory
        finally:
            start_afresh()


def run_script(code, directory, **variables):
    """Runs Python code to its end as another writer in `directory`."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=clean_environment(FR_EXPORTER_STATS_DIR=directory, **variables),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done


def writers(directory, alive=True, job="job", world=None, rank=None):
    return [Writer(read_stats(str(path)), job, alive, world, rank) for path in sorted(directory.glob(f"*{SUFFIX}"))]


def recorded(directory, alive=True):
    ledger = JobTotals(str(directory))
    records = ledger.update(writers(directory, alive), time.time())
    assert not ledger.problems
    return records.get("job", Records())
