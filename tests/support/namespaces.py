"""A network or a tmpfs of a test's own."""

import subprocess

from tests.support.rig import missing, program


def _wrapper(kind, set_up, argument="-"):
    unshare = [program("unshare"), "--map-root-user", kind]
    if subprocess.run([*unshare, "true"]).returncode:
        missing(f"unshare {kind} is not allowed here")
    return [*unshare, "sh", "-c", f'{set_up} && exec "$@"', str(argument)]


def on_a_tmpfs(folder, options):
    """What to put in front of a command."""
    return _wrapper("--mount", f'mount -t tmpfs -o {options} none "$0"', folder)


def on_loopback_alone(set_up="true"):
    return _wrapper("--net", f"{program('ip')} link set lo up && {set_up}")
