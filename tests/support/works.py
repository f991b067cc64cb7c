"""A process that makes NCCL works under the counting library.

With CUDA_PYTHON set (`make test-cuda-build`) they are real WorkNCCL objects in that Python's CUDA build of torch.
Otherwise a stand-in with the same symbol takes torch's place.
"""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fr_exporter.probe.sources.event_counter import LIBRARY
from tests.support.exporter import COMMAND
from tests.support.rig import ROOT, clean_environment, missing, process, program

SOURCES = ROOT / "tests/probe/works"


@dataclass(frozen=True)
class Torch:
    python: str
    works: Path  # the library that has make_work and free_work
    variables: dict


def _compile(source, output, *flags):
    if not os.path.exists(LIBRARY):
        missing("the package was installed without its counting library")
    subprocess.run(
        [program("g++"), "-std=c++20", "-shared", "-fPIC", SOURCES / source, "-o", output, *flags], check=True
    )
    return output


def stand_in_torch(folder, *flags):
    works = _compile("stand_in.cpp", folder / "libtorch_cuda.so", "-Wl,-soname,libtorch_cuda.so", *flags)
    (folder / "torch.py").write_text(
        f"import ctypes\n__version__ = '2.14.0+stand.in'\nlibrary = ctypes.CDLL({str(works)!r})\n"
    )
    return Torch(sys.executable, works, {"PYTHONPATH": folder})


def real_torch(folder, python):
    ask = [python, "-c", "import importlib.util; print(importlib.util.find_spec('torch').origin)"]
    torch = Path(subprocess.check_output(ask, text=True).strip()).parent
    toolkits = [*torch.parent.glob("nvidia/*"), Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    headers += [toolkit / part for toolkit in toolkits for part in ("include", "include/cccl")]
    flags = ["-DUSE_C10D_NCCL", "-w", *(f"-I{path}" for path in headers)]
    flags += [f"-L{torch / 'lib'}", "-ltorch_cuda", "-ltorch_cpu", "-lc10"]
    return Torch(python, _compile("real_works.cpp", folder / "works.so", *flags), {})


def some_torch(folder):
    python = os.environ.get("CUDA_PYTHON")
    return real_torch(folder, python) if python else stand_in_torch(folder)


def counting(torch, stats, *arguments):
    """The command and environment that run Python with the counter on."""
    command = [*COMMAND, "run", "--count-events", "--stats-dir", stats, "--dump-dir", stats.parent / "dumps", "--"]
    return [*map(str, command), torch.python, *map(str, arguments)], clean_environment(**torch.variables)


@contextlib.contextmanager
def player(torch, stats):
    """Yields a function that plays steps of tests/probe/works/player.py to their end."""
    command, environment = counting(torch, stats, SOURCES / "player.py", torch.works)
    with process(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def play(*steps):
            print(json.dumps(steps), file=child.stdin, flush=True)
            assert child.stdout.readline(), "the player has ended"

        yield play
