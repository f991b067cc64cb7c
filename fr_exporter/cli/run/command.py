"""`fr-exporter run`: becomes the training command, with the recorder on and the probe attached."""

import argparse
import os
import signal
import sys

from fr_exporter.cli.flags.parser import Parser, UsageError, seconds
from fr_exporter.cli.install_probe import STARTUP_FOLDER
from fr_exporter.cli.run.supervisor import serve_beside_this_process
from fr_exporter.probe.switches import variables_for_command
from fr_exporter.stats.layout import dump_directories, stats_directory


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] [--serve [--end-hang] [serve's flags]] -- COMMAND [ARGUMENT ...]"
    _add_flags(parser)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="such as: torchrun train.py")


def _add_flags(parser: Parser) -> None:
    parser.flag("--dump-dir", metavar="DIR", help="where PyTorch's dumps and the probe's snapshots go")
    parser.flag("--stats-dir", metavar="DIR", default=stats_directory(), help="a tmpfs folder that the exporter reads")
    parser.flag("--training-job", metavar="NAME", help="the training_job label")
    parser.flag(
        "--sample",
        choices=("auto", "on", "off", "never"),
        help="sample the recorder for durations and skew; `never` also leaves out the sample of a stall",
    )
    parser.flag("--count-events", action="store_true", help="count the CUDA event cache's hits and misses")
    parser.flag("--serve", action="store_true", help="also run the exporter, which takes any flag of `serve`")
    parser.flag("--end-hang", action="store_true", help="with --serve: end a hung job, so that it is restarted")
    parser.flag("--web.listen-address", metavar="HOST:PORT", help="with --serve: the address to serve on")
    parser.flag("--stall-after", metavar="SECONDS", type=seconds, help="with --serve: how long a stall is ignored")


def parse(parser: Parser, arguments: list[str]) -> argparse.Namespace:
    """Parses our own flags, and sets the rest aside for `serve`, whose module is slow to load."""
    if "--" not in arguments or not parser.parse_known_args(arguments)[1]:
        return argparse.Namespace(**vars(parser.parse(arguments)), for_serve=[])
    ours, end = Parser(), arguments.index("--")
    _add_flags(ours)
    given, for_serve = ours.parse_known_args(arguments[:end])
    args = vars(ours.parse([])) | {name: value for name, value in vars(given).items() if value is not None}
    if not args["serve"]:
        raise UsageError(f"no flag {for_serve[0].partition('=')[0]}; the flags of `serve` need --serve")
    return argparse.Namespace(**args, command=arguments[end:], for_serve=for_serve)


def main(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise UsageError("no command to run; try: fr-exporter run -- torchrun train.py")
    if args.end_hang and not args.serve:
        raise UsageError("--end-hang needs --serve")
    dump_dirs = _dump_dirs(args.dump_dir)
    environment = os.environ | _settings(args, dump_dirs)
    if args.for_serve:
        _check(args.for_serve)
    environment |= variables_for_command(environment, _make_dump_folder(next(iter(dump_dirs), None)))
    if args.serve:
        flags = _serve_flags(args)
        environment |= serve_beside_this_process(
            flags, environment, only_this_job=not dump_dirs, end_hang=args.end_hang
        )
    others = [environment["PYTHONPATH"]] if environment.get("PYTHONPATH") else []
    environment["PYTHONPATH"] = os.pathsep.join([str(STARTUP_FOLDER), *others])
    return _become(command, environment)


def _dump_dirs(value: str | None) -> list[str]:
    """The dump directories. The flag is one folder whatever its name, and the variable may list several."""
    if not value:
        return []
    listed = value == os.environ.get("FR_EXPORTER_DUMP_DIR", "").strip()
    return [os.path.abspath(folder) for folder in (dump_directories(value) if listed else [value])]


def _settings(args: argparse.Namespace, dump_dirs: list[str]) -> dict[str, str]:
    """The variables that the probe reads. Paths are absolute, since ranks may change folder."""
    settings = {
        "FR_EXPORTER_DUMP_DIR": ",".join(dump_dirs),
        "FR_EXPORTER_STATS_DIR": args.stats_dir and os.path.abspath(args.stats_dir),
        "FR_EXPORTER_TRAINING_JOB": args.training_job,
        "FR_EXPORTER_SAMPLE": args.sample,
        "FR_EXPORTER_COUNT_EVENTS": args.count_events and "1",
    }
    return {name: value for name, value in settings.items() if value}


def _serve_flags(args: argparse.Namespace) -> list[str]:
    flags = {"--web.listen-address": args.web_listen_address, "--stall-after": args.stall_after}
    return [*(f"{name}={value}" for name, value in flags.items() if value is not None), *args.for_serve]


def _check(flags: list[str]) -> None:
    """Checks `serve`'s flags now, so that a misspelt one is not found out at the first hang."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we are about to fork, and the job's variables are copied
    from fr_exporter.cli.serve import command as serve
    from fr_exporter.cli.serve import incident_flags

    parser = Parser()
    serve.configure(parser)
    incident_flags.incident_settings_from(parser.parse(flags))


def _make_dump_folder(directory: str | None) -> str | None:
    """Creates the dump folder, which PyTorch does not. If that fails, the job still starts."""
    if not directory:
        return None
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        print(f"fr-exporter: cannot create {directory}: {error.strerror}; running without it", file=sys.stderr)
        return None
    return directory


def _become(command: list[str], environment: dict[str, str]) -> int:
    """Replaces this process with the job, so that signals, streams and the exit status are the job's own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"fr-exporter: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does
