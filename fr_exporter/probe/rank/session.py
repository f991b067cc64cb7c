"""Runs the probe's threads for one rank in one world: the heartbeat, the sampler and the GPU watch."""

import sys
import threading
from typing import Any

from fr_exporter.probe.channel import channel
from fr_exporter.probe.rank.counters import Counters
from fr_exporter.probe.rank.ending import EndPublisher
from fr_exporter.probe.rank.gpu_watch import GpuWatch
from fr_exporter.probe.rank.heartbeat import TICK_SECONDS, Clock, Heartbeat
from fr_exporter.probe.rank.sampler import Sampler
from fr_exporter.probe.threads import UnlistedThread
from fr_exporter.probe.timing import hooks as timing
from fr_exporter.probe.torch.group_setup import GroupSetupCalls

_JOIN_SECONDS = 2.0


class Session:
    def __init__(self, identity: dict[str, Any], counters: Counters) -> None:
        self.gpu = GpuWatch(counters.groups, identity)
        self.meetings = GroupSetupCalls(counters.groups, identity["epoch"])
        self.heartbeat = Heartbeat(identity, counters, channel, Clock(), self.gpu, self.meetings)
        self.ending = EndPublisher(identity["epoch"], channel)
        self._sampler = Sampler(self.heartbeat)
        self._heart = UnlistedThread(self._beat)
        self._stop = threading.Event()
        self._timer = timing.begin(counters.groups, identity["epoch"], self.gpu.replays.has_collectives)

    @property
    def threads(self) -> list[UnlistedThread]:
        return [self._heart, self._sampler.thread]

    def begin(self, *, in_use: bool) -> None:
        """`in_use` says that the job has had the world's groups for a while."""
        with channel.guard("probe"):
            self.meetings.publish()
        with channel.guard("gpu"):
            self.gpu.begin(in_use=in_use)
        self.heartbeat.publish()
        for thread in self.threads:
            thread.start()

    def end(self, at: float, failure: dict[str, Any]) -> None:
        """Publishes the end first, since the launcher's SIGTERM may be milliseconds away, and then stops the
        threads."""
        self.ending.publish(at, failure)
        if not self._stop.is_set():
            self._stop.set()
            if self._heart.join(_JOIN_SECONDS):
                self.heartbeat.finish()
            with channel.guard("timing"):
                if self._timer:
                    self._timer.stop()
            with channel.guard("gpu"):
                self.gpu.stop()
            self._sampler.stop(resolved=not self.ending.failed and sys.exc_info()[1] is None)

    def _beat(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            pause = TICK_SECONDS
            self.heartbeat.timing_cpu = self._timer.reporter.cpu if self._timer else 0.0
            self.heartbeat.tick()
            with channel.guard("sample"):
                self._sampler.consider()
            with channel.guard("stack"):
                self.ending.look_for_a_failure(self.heartbeat.idle)
