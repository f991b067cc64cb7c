"""What the probe says of a rank that is starting, or is making or destroying a group."""

from dataclasses import dataclass
from typing import Any

from fr_exporter.model.rank import INIT, STARTING, GroupSetupCall, Setup
from fr_exporter.model.text import clean
from fr_exporter.recorder.groups import from_runs
from fr_exporter.recorder.live import schema, sections
from fr_exporter.recorder.live.checked import checked


@dataclass(frozen=True, slots=True)
class Start:
    """A rank that has no world yet, as a member of one that stands for its launch."""

    identity: sections.Identity
    pulse: schema.HeartbeatSection
    stack: sections.Stack
    setup: Setup


def read_start(raw: Any) -> Start:
    start = checked(raw, schema.StartSection)
    identity = sections.read_identity(raw | {"epoch": 0, "world": f"{STARTING}{start.launch}", "groups": []})
    pulse = sections.read_pulse(raw | {"epoch": 0, "progress": 0, "recorder": "on", "status": {}, "calls": {}})
    inside = GroupSetupCall(INIT, INIT, range(identity.size)) if start.entered else None
    stack = sections.read_stack(start.stack | {"epoch": 0, "progress": 0})
    return Start(identity, pulse, stack, Setup({INIT: int(bool(inside))}, inside, starting=True))


def read_setup(raw: Any) -> tuple[int, Setup]:
    """With the epoch of its world."""
    section = checked(raw, schema.SetupSection)
    entered = {INIT: 1} | {clean(series): number for series, number in section.entered.items()}
    inside = None
    if (call := section.inside) and (members := from_runs(call.members)):
        inside = GroupSetupCall(clean(call.call, 64), clean(call.series), members)
    return section.epoch, Setup(entered, inside)
