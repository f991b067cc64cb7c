"""`fr-exporter run --serve`: an exporter that lives as long as the job, and that the job cannot notice."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import psutil

from fr_exporter.stats import leftovers
from fr_exporter.stats.layout import RUN_VARIABLE, default_stats_directory

JOB_VARIABLE = "FR_EXPORTER_OWN_JOB"  # for the exporter alone: the job's pid, and how its stats files' names begin
END_HANG_VARIABLE = "FR_EXPORTER_END_HANG"
_LINGER_SECONDS = "10"  # two scrapes, for the dump that a dying job writes
_POLL_SECONDS = 0.25


def serve_beside_this_process(
    flags: list[str], environment: Mapping[str, str], *, only_this_job: bool, end_hang: bool
) -> dict[str, str]:
    """Starts the exporter, and returns what to add to the job's environment. Its supervisor is a grandchild in its own
    session, out of reach of the job's `wait` and Ctrl-C."""
    settings = {"FR_EXPORTER_LINGER": environment.get("FR_EXPORTER_LINGER") or _LINGER_SECONDS}
    if only_this_job:  # PyTorch's own folder also has earlier runs' files and, on a shared home, other nodes' jobs'
        settings |= {"FR_EXPORTER_SINCE": str(time.time()), "FR_EXPORTER_LOCAL_RANKS_ONLY": "true"}
    run, directory = f"run{os.urandom(4).hex()}-", environment.get("FR_EXPORTER_STATS_DIR") or default_stats_directory()
    settings |= {JOB_VARIABLE: f"{os.getpid()}:{run}", END_HANG_VARIABLE: "1" if end_hang else ""}
    users_own = directory != default_stats_directory() and os.path.exists(directory)
    try:
        job = psutil.Process()
        child = os.fork()
    except (OSError, psutil.Error) as error:
        print(f"fr-exporter: cannot start the exporter: {error}; running without it", file=sys.stderr)
        return {}
    if child:
        with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored
            os.waitpid(child, 0)
        return {RUN_VARIABLE: run}
    try:
        os.setsid()
        if os.fork() == 0:
            _release_streams()
            try:
                _keep([sys.executable, "-m", "fr_exporter", "serve", *flags], {**environment, **settings}, job)
            finally:
                leftovers.remove_ended(directory, run)
                leftovers.remove_if_unused(directory, keep_folder=users_own)
    finally:
        os._exit(0)  # whatever happened, this copy must not go on to run the job a second time


def _release_streams() -> None:
    """Keeps only stderr, so that whoever reads the job's output sees it end when the job does."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)


def _keep(command: list[str], environment: Mapping[str, str], job: psutil.Process) -> None:
    """Runs the exporter, and restarts it with a growing delay. The previous job's exporter may still hold the port."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    pause = 2.0
    while _alive(job):
        with subprocess.Popen(command, env=environment) as exporter:
            try:
                _wait(job, until=lambda: exporter.poll() is not None)
            finally:
                exporter.terminate()
        retry_at = time.monotonic() + pause
        _wait(job, until=lambda: time.monotonic() > retry_at)  # noqa: B023
        pause *= 2


def _wait(job: psutil.Process, until: Callable[[], bool]) -> None:
    while _alive(job) and not until():
        time.sleep(_POLL_SECONDS)


def _alive(job: psutil.Process) -> bool:
    try:
        return job.is_running() and job.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
