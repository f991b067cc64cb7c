"""What the probe says of a rank that is starting, or is making or destroying a group."""

from dataclasses import dataclass
from typing import Any

from fr_exporter.model.rank import INIT, STARTING, Meeting, Setup
from fr_exporter.model.text import clean
from fr_exporter.recorder.groups import from_runs
from fr_exporter.recorder.live import sections
from fr_exporter.recorder.live.records import count


@dataclass(frozen=True, slots=True)
class Start:
    """A rank that has no world yet, as a member of one that stands for its launch."""

    identity: sections.Identity
    pulse: sections.Pulse
    stack: sections.Stack
    setup: Setup


def read_start(raw: Any) -> Start:
    identity = sections.read_identity(raw | {"epoch": 0, "world": f"{STARTING}{raw['launch']}", "groups": []})
    pulse = sections.read_pulse(raw | {"epoch": 0, "progress": 0, "recorder": "on", "status": {}, "calls": {}})
    inside = Meeting(INIT, INIT, range(identity.size)) if raw["entered"] else None
    stack = sections.read_stack(raw["stack"] | {"epoch": 0, "progress": 0})
    return Start(identity, pulse, stack, Setup({INIT: int(bool(inside))}, inside, starting=True))


def read_setup(raw: Any) -> tuple[int, Setup]:
    """With the epoch of its world."""
    entered = {INIT: 1} | {clean(str(series)): count(number) for series, number in raw["entered"].items()}
    inside = None
    if (call := raw["inside"]) and (members := from_runs(call["members"])):
        inside = Meeting(clean(str(call["call"]), 64), clean(str(call["series"])), members)
    return count(raw["epoch"]), Setup(entered, inside)
