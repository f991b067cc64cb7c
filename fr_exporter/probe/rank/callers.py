"""Which thread trains, and which CPU groups another thread uses beside it. A heartbeat or a checkpoint in such a
group must not pass for progress."""

import pickle
import threading
from collections.abc import Mapping

from fr_exporter.backends import Backend
from fr_exporter.probe.rank.collector import collector_paused
from fr_exporter.probe.rank.stack import stacks

_SERVING = ("main_loop", "join")  # a Ray worker's main thread, or one that has handed the training to another


class Callers:
    def __init__(self) -> None:
        self.training = self._first = threading.get_ident()
        self.background: Mapping[str, Mapping[int, str]] = {}  # by backend and pg_id: the group's name
        self.seen: frozenset[int] = frozenset()  # the threads that have been seen to call on a device
        self._first_has_called = False

    def learn(self, samples: Mapping[Backend, bytes], whole: bool) -> None:
        """`samples` has a device's recorder first. A thread's id is in them as text, so most need no decoding.
        Unless they are `whole`, the first thread may be calling in a recorder that is not among them."""
        threads = stacks()
        callers = {backend: [t for t in threads if str(t).encode() in data] for backend, data in samples.items()}
        self._first_has_called |= any(self._first in found for found in callers.values())
        self.seen = self.seen.union(*(found for backend, found in callers.items() if backend.on_device))
        serving = self._first not in threads or any(code.co_name in _SERVING for code, _ in threads[self._first][:2])
        others = [thread for found in callers.values() for thread in found if thread != self._first]
        if self._first_has_called and not serving:
            self.training = self._first
        elif others and self.training not in others and (serving or whole):
            self.training = others[0]
        for backend, data in samples.items():
            if not backend.on_device and (set(callers[backend]) - {self.training} or self.background.get(backend.name)):
                self.background = {**self.background, backend.name: self._background(backend, data)}

    def _background(self, backend: Backend, sample: bytes) -> dict[int, str]:
        with collector_paused():  # or these short-lived containers would set off a full collection
            newest = {entry["pg_id"]: entry for entry in pickle.loads(sample)["entries"]}
        known = self.background.get(backend.name, {})
        return {pg_id: name for pg_id, name in known.items() if pg_id not in newest} | {
            pg_id: entry["process_group"][0]
            for pg_id, entry in newest.items()
            if entry["thread_id"] != str(self.training)
            and not entry["thread_name"].startswith("pt_autograd")
            and entry["process_group"][0] != "0"
        }
