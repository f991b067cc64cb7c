"""Threads that `threading` does not list, so that the program never waits for them."""

import _thread
from collections.abc import Callable


class UnlistedThread:
    """A thread that a program which joins all its threads does not wait for."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.native_id: int | None = None
        self._run = run
        self._running = _thread.allocate_lock()

    def start(self) -> None:
        self._running.acquire()
        try:
            _thread.start_new_thread(self._main, ())
        except BaseException:
            self._running.release()
            raise

    def join(self, seconds: float) -> bool:
        """Waits for the thread, and returns whether it has ended or was never started."""
        if ended := self._running.acquire(timeout=seconds):
            self._running.release()
        return ended

    def _main(self) -> None:
        try:
            self.native_id = _thread.get_native_id()
            self._run()
        finally:
            self._running.release()
