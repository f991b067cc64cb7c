"""A hub and its sidecars in one process, with real answers and verdicts, no network and the test's clock."""

import contextlib
import http.server
import threading
from dataclasses import dataclass, field, replace

from fr_exporter.analysis import Policy
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.feeds.sidecars.discovery import Target
from fr_exporter.feeds.sidecars.hub import ROUNDS, Hub
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import End, Ending, Probe
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import View
from fr_exporter.model.trace import Frame
from fr_exporter.monitor.worlds import FeedTracker
from fr_exporter.recorder.refusal import Refused
from fr_exporter.view.answer import answer
from tests.support.simulation import simulate
from tests.support.story import world_of

STALL_AFTER = 10


def seen_at(rank, now, *, moving=False, **probe):
    """A dump's rank as its probe would show it at `now`."""
    idle = 0.0 if moving else min(rank.idle_seconds + now - rank.seen_at, 1e6)
    probe = replace(rank.probe or Probe(), **probe)
    return replace(rank, seen_at=now, idle_seconds=idle, sight=Sight.at(now, watched=True), probe=probe)


def struck(rank, now, dice):
    """The faults that only a probe can show."""
    last = rank.seen_at - rank.idle_seconds
    silent, crashed = {"silent_seconds": now - last}, {"end": End(Ending.CRASHED, last, last, "ValueError")}
    probe = replace(rank.probe, **(silent if dice.random() < 0.5 else crashed))
    return replace(rank, seen_at=last, idle_seconds=0.0, probe=probe)


def simulated_live(seed, dice, **job_options):
    """A simulated job's ranks as their probes would show them, its size, and the time. No ranks if some are missing."""
    job = simulate(seed, complete=True, **job_options)
    world = world_of(job.dumps)
    now = max((rank.seen_at for rank in world.ranks.values()), default=0)
    ranks = {}
    for n, rank in world.ranks.items() if len(world.ranks) == world.size else ():
        groups = tuple(g for g in world.groups.values() if g.label in rank.positions or n in (g.members or ()))
        ranks[n] = replace(seen_at(rank, now), stack=(Frame("step", "train.py", n),), groups=groups)
    for number, fault in job.faults.items() if ranks else ():
        if fault == "absent" and dice.random() < 0.5 and ranks[number].idle_seconds < 1e5:
            ranks[number] = struck(ranks[number], now, dice)
    return ranks, world.size, now


def on_another_clock(rank, ahead):
    def pending(head):
        return head and head._replace(called_at=head.called_at and head.called_at + ahead)

    end = rank.end and rank.end._replace(earliest=rank.end.earliest + ahead, latest=rank.end.latest + ahead)
    return replace(
        rank,
        seen_at=rank.seen_at + ahead,
        sight=Sight.at(rank.sight.earliest + ahead, watched=True),
        positions={label: p._replace(pending=pending(p.pending)) for label, p in rank.positions.items()},
        trace=rank.trace and replace(rank.trace, created=rank.trace.created + ahead),
        probe=replace(rank.probe, end=end),
    )


@dataclass
class Pod:
    target: Target
    size: int
    ranks: list
    ahead: float = 0.0  # its clock, of the hub's
    started_at: float = 1000.0
    samples: int = 0
    steps: tuple = ()
    label: str = "w"
    down: str | Refused = ""
    queries: list = field(default_factory=list)
    dumped: tuple = ()  # the observations of its dump feed
    syncs: tuple = ()

    def observation(self):
        world = world_of_probes([on_another_clock(r, self.ahead) for r in self.ranks], self.size, Coverage.OUT_OF_SCOPE)
        started_at = self.started_at + self.ahead
        return Observation("llama", self.label, "probe", world, "0", started_at, samples=self.samples, steps=self.steps)

    def answer(self, query, now):
        self.queries.append(query)
        if self.down:
            raise self.down if isinstance(self.down, Refused) else Refused("io_error", self.down)
        observations = [*self.dumped, *([self.observation()] if self.ranks else [])]
        return answer(observations, query, now + self.ahead, self.syncs)


def deal(ranks, size, shares, namespace=""):
    return [
        Pod(Target(f"{namespace}pod-{i}:19870", namespace, f"pod-{i}", f"gpu-{i}"), size, [ranks[n] for n in share])
        for i, share in enumerate(shares)
    ]


@contextlib.contextmanager
def serving(pod):
    """Over HTTP, for a real hub. The pod's clock stands at the moment that its ranks were seen. Yields the address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = pod.answer(self.path.partition("?")[2], pod.ranks[0].sight.latest)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class TestHub:
    __test__ = False

    def __init__(self, pods, most=256):
        self._most, self._jobs = most, ()
        self.pods, self._hub, self._tracker = pods, Hub(STALL_AFTER, 600), FeedTracker(Policy(STALL_AFTER))

    def poll(self, now, *, faults=False):
        """The jobs, as the feed would have them judged."""
        self._hub.list_targets(pod.target for pod in self.pods)
        self._hub.unfold(self._jobs)
        due = self._hub.sidecars.values()
        for _ in range(ROUNDS):
            self._ask(due, now)
            due = self._hub.gather(now, 5)
        judged = self._tracker.judge(View(tuple(self._hub.within_limit(self._hub.observations(now), self._most))))
        assert faults or not judged.faults
        self._jobs = judged.jobs
        return judged.jobs

    def job(self, now):
        (job,) = self.poll(now)
        return job

    def _ask(self, links, now):
        pods = {pod.target.address: pod for pod in self.pods}
        for link in links:
            try:
                link.take(pods[link.target.address].answer(self._hub.query(link), now), now - 0.002, now + 0.002)
            except Refused as refusal:
                link.problem = refusal


def alone(ranks, size):
    """The job as one exporter that sees every rank judges it."""
    seen = Observation("llama", "w", "probe", world_of_probes(ranks, size, Coverage.OUT_OF_SCOPE), "0", 1000.0)
    (job,) = FeedTracker(Policy(STALL_AFTER)).judge(View((seen,))).jobs
    return job
