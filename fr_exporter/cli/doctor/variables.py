"""Checks the environment that a job started from here would have."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

from fr_exporter import torch_settings
from fr_exporter.cli.doctor.finding import Finding, Level
from fr_exporter.cli.flags.parser import Parser, UsageError
from fr_exporter.cli.main import load
from fr_exporter.feeds.dumps.scan import is_below
from fr_exporter.feeds.settings import Root
from fr_exporter.torch_settings import DUMP_ON_TIMEOUT, ON_BY_DEFAULT, SIZE, flag

_PREFIX = "FR_EXPORTER_"
_OF_THE_PROBE = ("ATTEMPT", "OPEN_INSTRUCT")  # the rest of its variables are flags of `run`
_LARGE_RING = 100_000
_SWITCH_ON = f"set {SIZE[0]}=2000 and {SIZE[1]}=2000, or use `fr-exporter run`"


def spelling(environ: Mapping[str, str]) -> Iterator[Finding]:
    """Reports variables that are nearly ours. Others are left alone, since Kubernetes sets some for a Service of our
    name."""
    known, errors = set(_OF_THE_PROBE), set()
    for command, arguments in (("serve", []), ("analyze", ["."]), ("run", [])):
        parser = Parser()
        load(command).configure(parser)
        known |= {name.removeprefix(_PREFIX) for name in parser.variables}
        try:
            parser.parse(arguments)
        except UsageError as error:
            errors.add(str(error))
    for text in sorted(errors):
        yield Finding(Level.FAIL, text, "correct or unset the variable")
    for name in sorted(name.removeprefix(_PREFIX) for name in environ if name.startswith(_PREFIX)):
        if name not in known and (close := difflib.get_close_matches(name, known, 1, cutoff=0.8)):
            yield Finding(Level.WARN, f"{_PREFIX}{name} is not a setting", f"rename it to {_PREFIX}{close[0]}")


def recorder(environ: Mapping[str, str], roots: Sequence[Root]) -> Iterator[Finding]:
    yield from _ring(environ)
    if not flag(environ, *DUMP_ON_TIMEOUT, default=True):
        name = next(filter(environ.get, DUMP_ON_TIMEOUT))
        yield Finding(Level.WARN, "a NCCL timeout will write no dump", f"set {name}=1")
    if flag(environ, "TORCH_NCCL_BLOCKING_WAIT"):
        text = "with a blocking wait NCCL has no watchdog, so the recorder cannot tell what has finished"
        yield Finding(Level.WARN, text, "unset TORCH_NCCL_BLOCKING_WAIT")
    if name := torch_settings.prefix_variable(environ) or "":
        prefix = os.path.join(os.getcwd(), environ[name])
        folder = os.path.normpath(os.path.dirname(prefix))
        if os.path.isdir(prefix) and not prefix.endswith("/"):
            text = f"{name} names a folder, but is a prefix: rank 5 would write {prefix}5"
            yield Finding(Level.FAIL, text, f"set {name}={prefix}/rank_")
        elif not os.path.isdir(folder):
            yield Finding(Level.FAIL, f"{name} is in {folder}, which PyTorch will not create", f"mkdir -p {folder}")
        elif not any(is_below(os.path.join(folder, ""), root) for root in roots):
            yield Finding(
                Level.FAIL, f"{name} sends dumps to {folder}, which is not watched", f"add --dump-dir {folder}"
            )


def _ring(environ: Mapping[str, str]) -> Iterator[Finding]:
    sizes = {name: environ[name].strip() for name in SIZE if environ.get(name)}
    for name, size in sizes.items():
        if not size.isdecimal() or len(size) > 10:
            yield Finding(Level.FAIL, f"{name}={size} is not a number of entries", f"set {name}=2000")
        elif int(size) == 0:
            yield Finding(Level.FAIL, f"{name}={size} turns the recorder off", f"set {name}=2000")
        elif int(size) > _LARGE_RING:
            text = f"{name}={size} counts entries, not bytes: a dump that large stops a rank for seconds"
            yield Finding(Level.WARN, text, f"set {name}=2000")
        else:
            yield Finding(Level.OK, f"{name}={size} turns the recorder on")
    if (torch := _torch()) is None:
        return  # an exporter's own container
    text, version = torch
    if version >= ON_BY_DEFAULT and not sizes:
        yield Finding(Level.OK, f"torch {text} has the recorder on by default")
    elif version < ON_BY_DEFAULT and SIZE[1] not in sizes:
        yield Finding(Level.WARN, f"torch {text} needs {SIZE[1]} to record NCCL", _SWITCH_ON)


def _torch() -> tuple[str, tuple[int, ...]] | None:
    """The installed release of torch, from its metadata. Importing torch takes seconds, and can touch a GPU."""
    try:
        text = metadata.version("torch")
        return text, torch_settings.release(text)
    except (metadata.PackageNotFoundError, ValueError):
        return None
