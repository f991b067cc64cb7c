"""Pythons that have none of our packages."""

import subprocess
import sys
from pathlib import Path

from tests.support.rig import ROOT, missing


def tool(relative):
    path = ROOT / ".tools" / relative
    return path if path.exists() else missing(f".tools/{relative} is not there; .ci/install makes it")


def conda_python():
    return tool("python-conda/bin/python")


def old_python():
    return tool("python-old/bin/python")


def empty_venv(folder):
    """Returns its interpreter and its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return Path(folder, "bin/python"), next(Path(folder).glob("lib/python*/site-packages"))
