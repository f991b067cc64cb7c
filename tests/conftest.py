"""Settings for the whole suite."""

import os
import sys

# Without cached bytecode, each of the hundreds of Pythons that the tests start compiles torch or the exporter again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
