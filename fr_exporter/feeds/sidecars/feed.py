"""Polls the sidecars given by --sidecars, all in one burst so that their ranks are seen at nearly one moment."""

import asyncio
import contextlib
import gc
import logging
import resource
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any

from fr_exporter.feeds.settings import Settings
from fr_exporter.feeds.sidecars.client import TIMEOUT_SECONDS, Client
from fr_exporter.feeds.sidecars.hub import ROUNDS, Hub
from fr_exporter.feeds.sidecars.sidecar_state import SidecarState
from fr_exporter.feeds.sidecars.targets import Targets
from fr_exporter.model.snapshot import Unreadable, View, Watched, WorldStatus
from fr_exporter.model.text import clean
from fr_exporter.recorder.refusal import Refused

log = logging.getLogger(__name__)

_SHORTEST_PERIOD = 1.0
_SHARE_OF_A_CORE, _SHARE_IN_TROUBLE = 0.35, 0.9  # a large hub polls less often, to stay within these
_LONGEST_REST = 10.0
_PATIENCE_SECONDS = 0.5  # with no answer arriving, before a poll goes on without the rest
_REQUESTS_AT_ONCE = 64


class SidecarFeed:
    name = "sidecars"

    def __init__(self, settings: Settings, targets: Targets, client: Client) -> None:
        self._settings, self._targets = settings, targets
        self._hub = Hub(settings.stall_after, settings.keep_ended_seconds)
        self._loop = asyncio.new_event_loop()
        self._loop_in_use = threading.Lock()  # `close` is called from another thread
        self._closing = False
        self._client = client
        self._asking: dict[SidecarState, asyncio.Task[None]] = {}
        self._refused: Counter[str] = Counter()
        self._began = (time.monotonic(), 0.0)  # the last poll, on the clock and in this thread's CPU time
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a connection to each sidecar
        gc.set_threshold(100_000)  # or each poll of a large job would have the collector walk all its ranks
        targets.start()

    def poll(self, judged: Sequence[WorldStatus] = ()) -> View | None:
        if not self._targets.complete:
            return None
        self._began, hub, began = (time.monotonic(), time.thread_time()), self._hub, time.time()
        hub.list_targets(self._targets.listed())
        hub.unfold(judged)
        due = list(hub.sidecars.values())
        for _ in range(ROUNDS):
            self._run(partial(self._ask, due))
            if not (due := hub.gather(began, TIMEOUT_SECONDS)):
                break
        if self._closing:  # its requests were cut short
            return None
        observations, most = hub.observations(began), self._settings.max_jobs
        kept = hub.within_limit(observations, most)
        problems = [
            Unreadable(clean(name, 512), "io_error", why) for name, why in self._targets.problems.copy().items()
        ]
        if len(kept) < len(observations):
            problems.append(Unreadable(self.name, "limit", f"have more worlds than the limit of {most} (--max-jobs)"))
        problems += (
            Unreadable(address, sidecar.problem.reason, f"the sidecar {sidecar.problem.detail}", sidecar.target.place)
            for address, sidecar in hub.sidecars.items()
            if sidecar.problem
        )
        sources = ((source.name, source.name not in self._targets.problems) for source in self._targets.sources)
        return View(
            observations=tuple(kept),
            unreadable=tuple(problems),
            syncs=hub.syncs(),
            watched=(
                *(Watched("discovery", clean(name, 512), works) for name, works in sources),
                *(Watched("sidecar", address, not sidecar.problem) for address, sidecar in hub.sidecars.items()),
            ),
            without_probe=tuple(s.target.place or address for address, s in hub.sidecars.items() if s.no_probe),
            files_refused=dict(self._refused),
        )

    def wait(self) -> None:
        """Rests until the next poll. The CPU budget includes the verdicts, which the monitor works out on this
        thread."""
        spent, cost = time.monotonic() - self._began[0], time.thread_time() - self._began[1]
        period = max(cost / (_SHARE_IN_TROUBLE if self._hub.needs_detail else _SHARE_OF_A_CORE), _SHORTEST_PERIOD)
        self._run(lambda: asyncio.sleep(min(max(period - spent, 0.05), _LONGEST_REST)))

    def close(self) -> None:
        self._targets.stop()
        self._closing = True
        self._loop.call_soon_threadsafe(self._cancel_tasks)
        with self._loop_in_use:
            self._loop.stop()
            self._loop.run_forever()  # one round, to cancel the tasks if the feed's thread did not
            self._loop.run_until_complete(self._disconnect())
            self._loop.close()

    def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs the event loop until the work is done, or the feed is closed."""
        with self._loop_in_use, contextlib.suppress(asyncio.CancelledError):
            if not self._closing:
                self._loop.run_until_complete(work())

    def _cancel_tasks(self) -> None:
        for task in asyncio.all_tasks(self._loop):
            task.cancel()

    async def _disconnect(self) -> None:
        await asyncio.gather(*self._asking.values(), return_exceptions=True)
        self._client.keep_only(())

    async def _ask(self, sidecars: Iterable[SidecarState]) -> None:
        """Asks these sidecars. A slow request runs on after the poll, and its answer counts in the next."""
        self._client.keep_only(self._hub.sidecars)
        expected = set()
        for index, sidecar in enumerate(sidecar for sidecar in sidecars if sidecar not in self._asking):
            self._asking[sidecar] = task = asyncio.create_task(self._ask_one(sidecar))
            if not sidecar.problem:
                expected.add(task)
            if index % _REQUESTS_AT_ONCE == 0:
                await asyncio.sleep(0)
        while expected:
            done, expected = await asyncio.wait(expected, timeout=_PATIENCE_SECONDS)
            if not done:
                return

    async def _ask_one(self, sidecar: SidecarState) -> None:
        try:
            asked_at = time.time()
            body = await self._client.fetch(self._targets.access, sidecar.target.address, self._hub.query(sidecar))
            sidecar.take(body, asked_at, time.time())
        except Refused as refusal:
            if sidecar.problem is None:
                self._refused[refusal.reason] += 1
                fields = {"sidecar": sidecar.target.address, "reason": refusal.reason, "detail": refusal.detail}
                log.warning("cannot poll a sidecar", extra={"fields": fields})
            sidecar.problem = type(refusal)(
                refusal.reason, refusal.detail
            )  # without the traceback, which holds the answer
        finally:
            del self._asking[sidecar]
