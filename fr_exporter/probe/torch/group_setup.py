"""Counts the calls that make or destroy a group. They wait for other ranks, and leave nothing in the recorder."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.torch.groups import Groups, as_runs

_MOST_SERIES = 256


class GroupSetupCalls:
    """Each method is called as the job enters such a call, and returns what to do as it leaves."""

    def __init__(self, groups: Groups, epoch: int) -> None:
        self.changes = 0
        self._groups, self._epoch = groups, epoch
        self._entered: dict[str, int] = {}

    def new_group(self, ranks: Sequence[int] | None, local: bool) -> Callable[[], None] | None:
        """Every rank calls it, member or not, unless it synchronises locally."""
        default = self._groups.default()
        if default is None:
            return None
        everyone: Sequence[int] = range(default.size())
        members = everyone if ranks is None else sorted(map(int, ranks))
        if local:
            return self._enter("new_group", members)
        splits = getattr(default, "bound_device_id", None) is not None  # the default group's communicator, with all
        return self._enter("new_group", everyone if splits else members, "new_group")

    def of_group(self, call: str, group: Any) -> Callable[[], None] | None:
        members = self._groups.members(group)
        return self._enter(call, sorted(members)) if members else None

    def _enter(self, call: str, members: Sequence[int], series: str = "") -> Callable[[], None] | None:
        spans = [[0, len(members), 1]] if isinstance(members, range) else as_runs(list(members))
        series = series or f"{call}@{members[0]}-{zlib.crc32(repr(spans).encode()):08x}"
        if series not in self._entered and len(self._entered) >= _MOST_SERIES:
            return None
        self._entered[series] = self._entered.get(series, 0) + 1
        self.publish({"call": call, "series": series, "members": spans})
        return self.publish

    def publish(self, inside: dict[str, Any] | None = None) -> None:
        """Publishes at once, since the call may keep the GIL from the heartbeat."""
        self.changes += 1
        channel.publish("setup", {"epoch": self._epoch, "entered": self._entered, "inside": inside})
