"""An incident manager that is shown real verdicts on the test's own clock, with no threads of its own between them."""

from dataclasses import replace

from fr_exporter.analysis import Policy
from fr_exporter.analysis.attempts import with_the_past_marked
from fr_exporter.cli.serve.incident_flags import render
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.incidents.manager import IncidentManager, IncidentSettings
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import End, Ending
from fr_exporter.model.sight import Coverage
from fr_exporter.model.snapshot import Snapshot, View
from fr_exporter.model.trace import Frame
from fr_exporter.monitor.worlds import FeedTracker
from tests.support.pods import seen_at
from tests.support.story import Story, world_of

SITE = "/venv/lib/python3.12/site-packages"
LOADING = (Frame("fetch", "/work/data.py", 41), Frame("main", "/work/train.py", 90))
EVALUATING = (Frame("evaluate", "/work/train.py", 70),)


def saving(file="torch/serialization.py", function="_save"):
    return (Frame(function, f"{SITE}/{file}", 1), Frame("checkpoint", "/work/train.py", 55))


class Run:
    """One world of a job. Its methods give what its probes would show at `now`."""

    def __init__(self, started_at, name="llama", label="w", *, size=4, timeout=600, node="gpu-{}"):
        self.started_at, self.name, self.label = started_at, name, label
        self.size, self.timeout, self.node = size, timeout, node

    def running(self, now):
        return self._observation(self._ranks(Story(self.size, start=now - 1).run(), now, moving=True))

    def hung(self, since, now, stack=LOADING, *, ends=None, in_sight=None, **probe):
        """Rank 2 has not called what the others have waited in since then. `ends` maps ranks to how they have ended."""
        story = Story(self.size, start=since - 0.04, timeout=self.timeout).run()
        story.call(by=[rank for rank in range(self.size) if rank != 2], finished=False)
        ranks = self._ranks(story, now)
        ranks[2] = replace(ranks[2], stack=stack, probe=replace(ranks[2].probe, **probe))
        for number, end in (ends or {}).items():
            last = seen_at(ranks[number], min(end.latest, now), end=end)
            ranks[number] = replace(last, sight=ranks[number].sight)
        return self._observation({n: ranks[n] for n in in_sight or ranks})

    def crashed(self, at, now, error=None, *, peers_end=True):
        own = End(Ending.CRASHED, at, at, error) if error else End(Ending.VANISHED, at, at)
        peers = fallen(at + 1.5, range(self.size)) if peers_end else {}
        return self.hung(at, now, (), ends=peers | {2: own})

    def _ranks(self, story, now, moving=False):
        ranks = world_of(story.dumps(waited=0)).ranks
        return {
            n: seen_at(rank, now, moving=moving, node=self.node.format(n), gpu_uuid=f"GPU-{n}")
            for n, rank in ranks.items()
        }

    def _observation(self, ranks):
        world = world_of_probes(ranks.values(), self.size, Coverage.OUT_OF_SCOPE)
        return Observation(self.name, self.label, "probe", world, "0", self.started_at)


def fallen(at, ranks=range(4), how=Ending.TERMINATED):
    return dict.fromkeys(ranks, End(how, at, at))


def with_rank(observation, number, **changes):
    world = observation.world
    return replace(
        observation, world=replace(world, ranks={**world.ranks, number: replace(world.ranks[number], **changes)})
    )


class Scene:
    def __init__(self, started_at, policy=None, **options):
        self.manager = IncidentManager(IncidentSettings(**options), render, started_at)
        self._policy = policy or Policy()
        self._tracker = FeedTracker(self._policy, self.manager.archive.index.pauses)
        self.manager.archive.start()
        assert self.manager.archive.catch_up(60)

    def show(self, now, *observations):
        return self.show_jobs(now, *self._tracker.judge(View(observations)).jobs)

    def show_jobs(self, now, *jobs):
        self.manager.update(Snapshot(taken_at=now, jobs=tuple(with_the_past_marked(jobs, self._policy, now))))
        return self

    def resume(self, run, now):
        return self.show(now, run.running(now)).show(now + 3, run.running(now + 3))

    @property
    def history(self):
        return self.manager.snapshot.history

    @property
    def incident(self):
        (only,) = self.manager.archive.index.incidents()
        return only

    @property
    def finding(self):
        """The one culprit's kind, and whether it is due."""
        (only,) = (culprit for job in self.manager.snapshot.jobs for culprit in job.verdict.culprits)
        return only.kind.value, only.due
