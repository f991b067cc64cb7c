"""Builds the optional library that counts CUDA events. Everything else is in pyproject.toml."""

import os

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildPlainLibrary(build_ext):
    """It is loaded with ctypes by whichever Python the trainer has, so its name carries no Python version."""

    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            "fr_exporter.probe.sources.libfr_events",
            ["fr_exporter/probe/sources/event_counter.c"],
            extra_compile_args=["-std=gnu11", "-O2", "-g0", "-fexceptions", "-fvisibility=hidden"],
            extra_link_args=["-ldl", "-pthread"],
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildPlainLibrary, "bdist_wheel": WheelForAnyPython},
)
