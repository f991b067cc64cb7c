"""Publishes which weight syncs are in progress, and whom they still wait for."""

import json
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable

from fr_exporter.probe.channel import channel
from fr_exporter.stats.records import MAX_AWAITED

_MAX_PUBLISHED = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Running:
    """This process's syncs in progress, oldest first. It ignores any other, such as one that began before a fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._syncs: dict[object, tuple[float, Counter[str]]] = {}

    def reset(self) -> None:
        _Running.__init__(self)

    def begin(self, sync: object) -> None:
        with self._lock:
            self._syncs[sync] = (time.time(), Counter())
            self._publish()

    def wait_for(self, sync: object, actors: Iterable[str]) -> None:
        with self._lock:
            if sync in self._syncs:
                self._syncs[sync][1].update(actors)
                self._publish()

    def arrived(self, sync: object, actor: str) -> None:
        with self._lock:
            if sync in self._syncs:
                awaited = self._syncs[sync][1]
                awaited[actor] -= 1
                if awaited[actor] <= 0:
                    del awaited[actor]
                    self._publish()

    def __bool__(self) -> bool:
        return bool(self._syncs)

    def has(self, sync: object) -> bool:
        return sync in self._syncs

    def end(self, sync: object) -> None:
        with self._lock:
            if self._syncs.pop(sync, None):
                self._publish()

    def _publish(self) -> None:
        with channel.guard("weight_sync"):
            rows, room = [], MAX_AWAITED
            for since, awaited in list(self._syncs.values())[:_MAX_PUBLISHED]:
                names = list(awaited)[:room]
                room -= len(names)
                rows.append({"since": since, "awaited": names, "awaited_count": len(awaited)})
            channel.publish("syncing", _encode(rows).encode())


running = _Running()
os.register_at_fork(after_in_child=running.reset)
