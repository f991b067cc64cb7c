"""Lets a rank declare that it will make no collective for a while."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from fr_exporter.probe.channel import channel


class _Pauses:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.open: dict[object, dict[str, Any]] = {}
        self.ended = 0  # the heartbeat counts an end as progress, or the rank would be blamed for the whole pause

    def reset(self) -> None:
        _Pauses.__init__(self)

    @property
    def longest(self) -> dict[str, Any]:
        return max(list(self.open.values()), key=lambda pause: pause["until"], default={"reason": "", "until": 0})


pauses = _Pauses()
os.register_at_fork(after_in_child=pauses.reset)
_GRACE_SECONDS = 2.0  # until the heartbeat has counted the end


@contextlib.contextmanager
def expected_pause(reason: str, seconds: float) -> Iterator[None]:
    """Declares slow work. Peers may wait for this rank without a desync until the block ends or `seconds` are up."""
    token = object()
    with channel.guard("pause"), pauses.lock:
        if not 0 <= seconds < 1e9:
            raise ValueError(f"{seconds!r} is no number of seconds")
        pauses.open[token] = {"reason": str(reason)[:64], "until": time.time() + float(seconds)}
        channel.publish("pause", pauses.longest)
    try:
        yield
    finally:
        with channel.guard("pause"), pauses.lock:
            if ended := pauses.open.pop(token, None):
                pauses.ended += 1
                grace = ended | {"until": min(ended["until"], time.time() + _GRACE_SECONDS)}
                channel.publish("pause", pauses.longest if pauses.open else grace)
