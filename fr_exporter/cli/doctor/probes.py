"""Checks what the probes in the stats directory report about themselves."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fr_exporter.cli.doctor.finding import Finding, Level
from fr_exporter.feeds.dumps.scan import is_below
from fr_exporter.feeds.settings import Root
from fr_exporter.feeds.stats.file_reader import StatsFileReader
from fr_exporter.report.rank_ranges import named
from fr_exporter.stats.layout import SUFFIX
from fr_exporter.stats.reader import StatsError

_SILENT_SECONDS = 10.0
_ATTACH = "start the job with `fr-exporter run -- COMMAND`, and give it this same stats directory"


def attached(directory: str, roots: Sequence[Root], *, needed: bool) -> Iterator[Finding]:
    now, clock = time.time(), time.monotonic()
    worlds: dict[tuple[str, str], list[StatsFileReader]] = defaultdict(list)
    for path in _files(directory):
        tracked = StatsFileReader(path)
        try:
            tracked.read(now, clock)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield Finding(Level.FAIL, f"{path}: {error.strerror}", "run the job and the exporter as one user or group")
        except StatsError as error:
            yield Finding(Level.FAIL, f"{path}: {error}", "use one release for probe and exporter, or delete the file")
        else:
            if tracked.identity and not tracked.end:
                worlds[tracked.process.job, tracked.identity.world].append(tracked)
    for (job, world), members in sorted(worlds.items()):
        yield from _world(f"{job} {world}" if job else f"world {world}", members, roots, clock)
    if worlds or not needed:
        return
    if "fr_exporter.probe.boot" in sys.modules:  # it attached to this very process
        yield Finding(Level.OK, "no rank is running, and the probe attaches to a Python that is started from here")
    else:
        yield Finding(Level.WARN, "no running rank has the probe, so a hang will show only after its timeout", _ATTACH)


def _files(directory: str) -> list[str]:
    try:
        return [os.path.join(directory, name) for name in sorted(os.listdir(directory)) if name.endswith(SUFFIX)]
    except OSError:  # the check of the directory says why
        return []


def _world(name: str, members: list[StatsFileReader], roots: Sequence[Root], clock: float) -> Iterator[Finding]:
    alike: dict[Finding, list[int]] = defaultdict(list)
    for member in members:
        assert member.identity
        for finding in _rank(member, roots, clock):
            alike[finding].append(member.identity.rank)
    for finding, ranks in alike.items():
        yield finding._replace(text=f"{name}, {named(ranks)}: {finding.text}")


def _rank(member: StatsFileReader, roots: Sequence[Root], clock: float) -> Iterator[Finding]:
    assert member.identity
    assert member.pulse
    if member.silent_for(clock) > _SILENT_SECONDS:
        yield Finding(
            Level.WARN, "the probe has stopped publishing", "see whether the process is stopped or holds the GIL"
        )
    elif member.pulse.recorder == "on":
        yield Finding(Level.OK, "the probe is attached and the recorder is on")
    elif member.pulse.recorder == "off":
        fix = "set TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000 in the job, and restart it"
        yield Finding(Level.FAIL, "the probe is attached, but the recorder is off", fix)
    else:
        fix = "look for a line that begins `fr-exporter:` in the job's log; gloo has a recorder from torch 2.8"
        yield Finding(Level.FAIL, "the probe cannot read the recorder", member.pulse.problem or fix)
    path = member.identity.dump_path
    if path and not any(is_below(path, root) for root in roots):
        folder = os.path.dirname(path)
        yield Finding(Level.WARN, f"dumps will go to {folder}, which is not watched", f"add --dump-dir {folder}")
