"""Starts the probe when a launcher's rank imports torch, or when any program makes a world.

Until then there is no thread and no file, so launchers, loader workers and other processes carry only an import hook.
"""

import contextlib
import os
import sys
from types import ModuleType

from fr_exporter.probe import sources, switches
from fr_exporter.probe.channel import channel
from fr_exporter.probe.imports import when_imported
from fr_exporter.stats.layout import stats_directory
from fr_exporter.stats.marker import marker_path

_armed = False


def attach() -> None:
    """Attaches the probe, before or after `init_process_group`. A second call changes nothing."""
    global _armed
    with contextlib.suppress(OSError):
        os.unlink(marker_path(stats_directory()))
    with channel.guard("hook"):
        sources.attach()
    with channel.guard("hook"):
        if not _armed:
            _armed = True
            when_imported("torch.distributed.distributed_c10d", _follow)
        when_imported("torch.distributed.distributed_c10d", _report)


def start() -> None:
    """Attaches the probe from a script. If torch has not been imported yet, it also switches the recorder on."""
    if "torch" not in sys.modules:
        with channel.guard("hook"):
            switches.switch_on_with_torch()
    attach()


def _follow(c10d: ModuleType) -> None:
    from fr_exporter.probe.torch.lifecycle import follow

    follow(c10d)


def _report(c10d: ModuleType) -> None:
    from fr_exporter.probe.torch.lifecycle import report_until_joined

    report_until_joined()
