"""Finds out which thread trains, and which groups another thread uses beside it.

A health check or a checkpoint in such a group must not pass for progress.
"""

import pickle
import threading
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fr_exporter.backends import Backend
from fr_exporter.probe.rank.gc_pause import collector_paused
from fr_exporter.probe.rank.stack import Stack, stacks

DEFAULT_GROUP = "0"  # its calls always count as progress
_SERVING = ("main_loop", "join")  # a Ray worker's main thread, or one that has handed the training to another
_WAITING_FILES = ("/threading.py", "/concurrent/futures/_base.py", "/asyncio/base_events.py")


class _Call(NamedTuple):
    thread: str
    pg_id: int
    group: str
    by_autograd: bool


class Callers:
    def __init__(self) -> None:
        self.training = self._first = threading.get_ident()
        self.background: Mapping[str, Mapping[int, str]] = {}  # by backend and pg_id: the group's name
        self.seen: frozenset[int] = frozenset()  # the threads that have been seen to call on a device
        self._first_has_called = False
        self._beside_the_first: set[str] = set()  # threads after whose calls the first thread has called again

    def to_read(self) -> int:
        """The thread whose stack shows where the rank is. Ray Train's is known by its name before it has called."""
        named = (own.ident for own in threading.enumerate() if own.name.startswith("TrainingThread("))
        return (self.training == self._first and next(named, None)) or self.training

    def learn(self, samples: Mapping[Backend, bytes], whole: bool) -> None:
        """`samples` has a device's recorder first. A thread's id is in them as text, so most need no decoding.
        Unless they are `whole`, the first thread may be calling in a recorder that is not among them."""
        threads = stacks()
        callers = {backend: [t for t in threads if str(t).encode() in data] for backend, data in samples.items()}
        self._first_has_called |= any(self._first in found for found in callers.values())
        self.seen = self.seen.union(*(found for backend, found in callers.items() if backend.on_device))
        others = list(dict.fromkeys(t for found in callers.values() for t in found if t != self._first))
        calls = {
            backend: _calls(data) for backend, data in samples.items() if others or self.background.get(backend.name)
        }
        for own in calls.values():
            order = [call.thread for call in own]
            if str(self._first) in order:
                self._beside_the_first.update(order[: len(order) - order[::-1].index(str(self._first))])
        uses = Counter(call.thread for own in calls.values() for call in own if not call.by_autograd)
        candidates = [t for t in others if uses[str(t)] and not _is_idle_in_a_pool(threads[t])]
        self._choose_training(threads.get(self._first), sorted(candidates, key=lambda t: -uses[str(t)]), whole)
        for backend, own in calls.items():
            self.background = {**self.background, backend.name: self._background(backend, own)}

    def _choose_training(self, first: Stack | None, others: list[int], whole: bool) -> None:
        """`first` is the stack of the thread that made the world. `others` has the busiest thread first."""
        serving = first is None or _is_idle_in_a_pool(first) or any(code.co_name in _SERVING for code, _ in first[:2])
        if first and not serving and _waits_for_a_thread(first):
            successors = [thread for thread in others if str(thread) not in self._beside_the_first]
            serving, others = bool(successors), successors or others
        if self._first_has_called and not serving:
            self.training = self._first
        elif others and self.training not in others and (serving or whole):
            self.training = others[0]

    def _background(self, backend: Backend, calls: list[_Call]) -> dict[int, str]:
        newest = {call.pg_id: call for call in calls}
        known = self.background.get(backend.name, {})
        return {pg_id: name for pg_id, name in known.items() if pg_id not in newest} | {
            pg_id: call.group
            for pg_id, call in newest.items()
            if call.thread not in ("", str(self.training)) and not call.by_autograd and call.group != DEFAULT_GROUP
        }


def _calls(sample: bytes) -> list[_Call]:
    """Entries name their threads from torch 2.8."""
    with collector_paused():  # or these short-lived containers would set off a full collection
        return [
            _Call(
                entry.get("thread_id", ""),
                entry["pg_id"],
                entry["process_group"][0],
                entry.get("thread_name", "").startswith("pt_autograd"),
            )
            for entry in pickle.loads(sample).get("entries", ())
        ]


def _is_idle_in_a_pool(stack: Stack) -> bool:
    return stack[0][0].co_name == "_worker" and stack[0][0].co_filename.endswith("/concurrent/futures/thread.py")


def _waits_for_a_thread(stack: Stack) -> bool:
    """As for a future, or in an event loop. A DataLoader waits in the same way, but for a queue."""
    files = [code.co_filename for code, _ in stack[:2]]
    return any(file.endswith(_WAITING_FILES) for file in files) and not files[-1].endswith("/queue.py")
