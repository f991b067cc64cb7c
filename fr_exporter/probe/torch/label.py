"""Agrees on a label that all ranks of a world share, and that no other world or attempt has.

Nothing in the environment will do: only the agent whose worker failed raises torchrun's restart count, the store and
its port outlive an attempt, and each rank may spell the store's host its own way. So the ranks agree through the store.
The first to come leaves a random label, and each rank signs for the label that it takes. One that finds its own
signature knows the label for an earlier attempt's, and replaces it. No rank ever waits for another.
"""

import contextlib
import hashlib
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from fr_exporter.probe.channel import channel
from fr_exporter.probe.threads import UnlistedThread

_PATIENCE_SECONDS = 2.0  # of the training thread, for a store that does not answer
_LOOKS_AGAIN = (1.0, 4.0, 16.0, 64.0, 256.0)  # seconds apart
_STORES = ("TCPStore", "FileStore")  # those whose calls are known not to wait for a key
_RUN = ("FR_EXPORTER_ATTEMPT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")
_guesses: Counter[str] = Counter()


class Label(NamedTuple):
    world: str
    restarts: str  # as torchrun counts them; empty under other launchers

    @property
    def fields(self) -> dict[str, str]:
        attempt = ".".join(filter(None, (os.environ.get("FR_EXPORTER_ATTEMPT"), self.restarts)))
        return {"world": self.world, "attempt": attempt[:64]}


def derived(*facts: object) -> Label:
    """A label from facts that all ranks of the world have alike."""
    world = hashlib.blake2s(repr(facts).encode(), digest_size=4).hexdigest()
    return Label(world, os.environ.get("TORCHELASTIC_RESTART_COUNT", ""))


class Agreement:
    """Talks to the store on a thread of its own, so that a store that hangs or fails cannot hold up the job."""

    def __init__(self, store: Any, rank: int, size: int, *, first_world: bool) -> None:
        # The child of an asynchronous checkpoint can share its trainer's store, as well as its rank and size.
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
        kind = (size, "_checkpointing_subprocess" in callers)
        self.label = _guess(_innermost(store), kind)
        self._store: Any = store if size > 1 and type(_innermost(store)).__name__ in _STORES else None
        self._key, self._rank, self._first_world = "fr_exporter/{}/{:d}".format(*kind), rank, first_world
        self._outlives_attempts = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        self._on_change: Callable[[Label], None] = lambda label: None
        self._answered, self._stop = threading.Event(), threading.Event()
        self._thread = UnlistedThread(self._run)

    def reach(self) -> Label:
        """The agreed label, or a guess if the store has not answered in time."""
        if self._store is not None:
            self._thread.start()
            self._answered.wait(_PATIENCE_SECONDS)
        return self.label

    def follow(self, on_change: Callable[[Label], None]) -> None:
        self._on_change = on_change
        on_change(self.label)

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(_PATIENCE_SECONDS)

    def _run(self) -> None:
        try:
            with channel.guard("rendezvous"):
                self._take(self._agree())
                self._answered.set()
                if self._outlives_attempts:  # any other store must not be kept alive by us
                    self._look_again()
        finally:
            self._store = None
            self._answered.set()

    def _agree(self) -> Label:
        fresh = derived(os.urandom(16))
        found = self._swap(None, fresh)
        if not self._sign(found):
            if self._first_world and found.restarts.isdecimal():
                fresh = fresh._replace(restarts=str(int(found.restarts) + 1))
            found = self._swap(found, fresh)
            self._sign(found)
        return found

    def _look_again(self) -> None:
        """Rereads the label. A rank that died before it signed takes the old one in the next attempt, until a peer
        replaces it."""
        with contextlib.suppress(RuntimeError):  # the store goes when the job ends
            for seconds in _LOOKS_AGAIN:
                if self._stop.wait(seconds):
                    return
                if (found := self._swap(None, self.label)) != self.label and self._sign(found):
                    self._take(found)

    def _swap(self, old: Label | None, new: Label) -> Label:
        """Compares and sets, and returns what the store then holds. Unlike `get`, this never waits."""
        held = self._store.compare_set(self._key, " ".join(old or ()), " ".join(new))
        return Label(*held.decode().split(" ", 1))

    def _sign(self, label: Label) -> bool:
        """Claims the label for this rank. False if this rank has claimed it before."""
        return bool(self._store.add(f"{self._key}/{label.world}/{self._rank}", 1) == 1)

    def _take(self, label: Label) -> None:
        self.label = label
        self._on_change(label)


def _innermost(store: Any) -> Any:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return store


def _guess(store: Any, kind: tuple[int, bool]) -> Label:
    """A label for a world of one rank, or for a store that cannot be asked, such as MPI's."""
    place: object = (os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
    place = (store.host, str(store.port)) if hasattr(store, "port") else getattr(store, "path", place)
    if kind[0] == 1:
        place = (place, os.uname().nodename, os.getpid())
    key = repr((place, kind, [os.environ.get(name, "") for name in _RUN]))
    _guesses[key] += 1
    return derived(key, _guesses[key])
