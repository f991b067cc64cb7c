"""Settings for the whole suite."""

import gc
import logging
import os
import sys

import pytest

# Without cached bytecode, each of the hundreds of Pythons that the tests start compiles torch or the exporter again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin when numpy is imported
gc.set_threshold(100_000)  # or the collector walks every collected test again and again


@pytest.fixture(autouse=True)
def no_logged_exception(request, caplog):
    """The exporter catches and logs faults of its own, which would otherwise pass unseen."""
    yield
    logged = [r for r in caplog.get_records("call") if r.exc_info and r.name.startswith("fr_exporter")]
    if logged and not request.node.get_closest_marker("logs_exceptions"):
        pytest.fail(f"{logged[0].getMessage()}:\n{logging.Formatter().formatException(logged[0].exc_info)}")
