"""The counting library is in a wheel where there is a compiler, and the wheel builds where there is none."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.rig import ROOT, clean_environment, library, program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("compiler", [True, False])
def test_the_library_is_optional(tmp_path, compiler):
    library("setuptools")
    shutil.copytree(
        ROOT / "fr_exporter",
        tmp_path / "fr_exporter",
        ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__"),
    )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')"]
    environment = clean_environment(CC=program("gcc") if compiler else tmp_path / "no-compiler")
    subprocess.run(build, cwd=tmp_path, env=environment, check=True)
    (wheel,) = tmp_path.glob("dist/*-py3-none-*.whl")
    with zipfile.ZipFile(wheel) as files:
        assert ("fr_exporter/probe/sources/libfr_events.so" in files.namelist()) == compiler
