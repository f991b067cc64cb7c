"""The two ways to time an actor of a weight sync: by its future, or by a block of the caller's."""

import contextlib
import sys
import time
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.sources.sync_running import running


class Watch:
    """One actor's future. No future says when it finished, so that is known only by being there."""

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

    def release(self) -> None:
        with contextlib.suppress(IndexError):
            running.arrived(self._sync, self._awaited.pop())


class Part(contextlib.ContextDecorator):
    """For `with` and `async with`."""

    def __init__(self, sync: object, actor: str, spans: list[tuple[str, float]]) -> None:
        self._sync, self._actor, self._spans = sync, actor, spans

    def __enter__(self) -> None:
        running.wait_for(self._sync, [self._actor])
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._spans.append((self._actor, time.perf_counter() - self._began))
        running.arrived(self._sync, self._actor)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def any_done(items: list[Any]) -> bool:
    """The future of a Ray object ref is not done at first even where its object is ready, so Ray is asked."""
    ray: Any = sys.modules.get("ray")
    with channel.guard("weight_sync"):
        refs = list({item for item in items if ray and isinstance(item, ray.ObjectRef)})
        ready = ray.wait(refs, timeout=0, fetch_local=False)[0] if refs else []
        return bool(ready) or any(item.done() for item in items if hasattr(item, "done"))
    return True
