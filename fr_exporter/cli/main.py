"""Finds the command and runs it. Each is a module with `configure(parser)` and `main(args) -> exit status`."""

import gc
import importlib
import os
import sys
from types import ModuleType

from fr_exporter import __version__
from fr_exporter.cli.flags.parser import Parser, UsageError

COMMANDS = {
    "serve": "watch dumps and stats files, and serve metrics and the page",
    "analyze": "give the verdict on a directory of dumps, once",
    "run": "run a training command with the probe attached",
    "incidents": "list the hangs that an exporter has recorded",
    "install-probe": "write a self-contained copy of the probe",
    "doctor": "check a set-up and say how to fix it",
    "print": "write the Prometheus rules, a dashboard or the runbooks",
    "demo": "serve a hang, recorded or live",
}


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    _fill_closed_streams()
    # We do no linear algebra, and OpenBLAS would start a thread per host core. `run` passes its environment on.
    if arguments[:1] != ["run"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        return _dispatch(arguments)
    except UsageError as error:
        print(f"fr-exporter: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141


def load(name: str) -> ModuleType:
    """The command's module. A command of several files is a package, with that module as `command.py`."""
    module = importlib.import_module(f"fr_exporter.cli.{name.replace('-', '_')}")
    return importlib.import_module(f"{module.__name__}.command") if hasattr(module, "__path__") else module


def _fill_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or our own files would take its descriptor. They close at an
    exec."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name == "--version":
        print(f"fr-exporter {__version__}")
        return 0
    if name in ("", "-h", "--help"):
        rows = "\n".join(f"  {command:<14} {purpose}" for command, purpose in COMMANDS.items())
        print(f"usage: fr-exporter COMMAND [--help]\n\n{rows}")
        return 0 if name else 2
    if name not in COMMANDS:
        raise UsageError(f"no command {name!r}; choose from {', '.join(COMMANDS)}")
    gc.disable()  # modules are no garbage, and looking through them again and again would slow every start
    command = load(name)
    gc.freeze()
    gc.enable()
    parser = Parser(prog=f"fr-exporter {name}", description=COMMANDS[name])
    command.configure(parser)
    parse = getattr(command, "parse", Parser.parse)
    return int(command.main(parse(parser, arguments[1:])))
