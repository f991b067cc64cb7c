"""The two ways to time an actor of a weight sync: by its future, or by a block of the caller's."""

import contextlib
import sys
import time
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.sync_running import running


class Faults:
    """The actors of one sync whose latest part did not succeed. No exception is kept: its frames hold tensors."""

    def __init__(self) -> None:
        self._raised: dict[str, bool] = {}  # False for one that was cancelled, or not waited for to its end

    def note(self, actor: str, *, raised: bool) -> None:
        self._raised[actor] = raised or self._raised.get(actor, False)

    def clear(self, actor: str) -> None:
        self._raised.pop(actor, None)

    def behind(self, error: type[BaseException]) -> list[str]:
        """Who made the sync fail. One that is merely unfinished did so only if the sync timed out."""
        actors = self._raised.copy()
        timed_out = any(kind.__name__ == "TimeoutError" for kind in error.__mro__)  # Python 3.10 has three of them
        return [actor for actor, raised in actors.items() if raised] or (list(actors) if timed_out else [])


class Watch:
    """Times one actor's future. A future does not say when it finished, so this must be present at the time."""

    def __init__(self, sync: object, actor: str, item: Any, began: float) -> None:
        self.actor, self.began = actor, began
        self.future = item if hasattr(item, "add_done_callback") else item.future()
        self.item = item  # held, so that its id stays its own
        self.ended: float | None = None
        self._sync = sync
        self._awaited = [actor]  # popping is atomic

    def finish(self, _: object) -> None:
        self.ended = time.perf_counter()
        self.release()

    def note_outcome(self, faults: Faults) -> None:
        with channel.guard("weight_sync"):
            if not self.future.done() or self.future.cancelled():
                faults.note(self.actor, raised=False)
            elif self.future.exception():
                faults.note(self.actor, raised=True)
            else:
                faults.clear(self.actor)

    def release(self) -> None:
        with contextlib.suppress(IndexError):
            running.arrived(self._sync, self._awaited.pop())


class ActorTimer(contextlib.ContextDecorator):
    """Times one actor's part of a sync, with `with` or `async with`."""

    def __init__(self, sync: object, actor: str, spans: list[tuple[str, float]], faults: Faults) -> None:
        self._sync, self._actor, self._spans, self._faults = sync, actor, spans, faults

    def __enter__(self) -> None:
        running.wait_for(self._sync, [self._actor])
        self._began = time.perf_counter()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._faults.clear(self._actor)
        else:
            self._faults.note(self._actor, raised=issubclass(kind, Exception))
        self._spans.append((self._actor, time.perf_counter() - self._began))
        running.arrived(self._sync, self._actor)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)


def any_done(items: list[Any]) -> bool:
    """Whether any future is done. Ray is asked too, since a ref's future is not done at first even if its object is."""
    ray: Any = sys.modules.get("ray")
    with channel.guard("weight_sync"):
        refs = list({item for item in items if ray and isinstance(item, ray.ObjectRef)})
        ready = ray.wait(refs, timeout=0, fetch_local=False)[0] if refs else []
        return bool(ready) or any(item.done() for item in items if hasattr(item, "done"))
    return True
