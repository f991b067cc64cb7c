"""A seeded simulation of a training job whose costs are known.

Ranks run their programs against each other, with collectives and a 1F1B pipeline played out call by call. The probe's
own code samples, sums up and encodes the steps that its schedule picks. A cost's true share comes from running the same
job without it.

    job = Job(replicas=4, work=slow_gpu({2}, 1.6))
    speed = Run(job).advance(60)
"""

import bisect
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

from fr_exporter.analysis.speed.policy import SpeedPolicy
from fr_exporter.analysis.speed.tracker import SpeedState, update
from fr_exporter.feeds.feed import world_of_probes
from fr_exporter.model.observation import Observation
from fr_exporter.model.rank import End, Ending, Probe, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.probe.timing.sampling import SAMPLES_A_STEP
from fr_exporter.probe.timing.schedule import WARM_UP_STEPS
from fr_exporter.probe.timing.series import Series, StepRow
from fr_exporter.probe.timing.summary import summarise
from fr_exporter.probe.timing.trace import COLLECTION, LOADER, PEER, WORK, GroupInfo, StackSample, TraceRecorder
from fr_exporter.recorder.live.steps import read_steps, report_of

HOST = "host"
LINES = {LOADER: ("read_shard", "/job/data.py", 41), HOST: ("log_metrics", "/job/train.py", 7)}
FORWARD_LINE = ("forward", "/job/model.py", 12)
PUBLISH_SECONDS = 2.0


def nothing(*_):
    return 0.0


def slow_gpu(ranks, factor):
    return lambda rank, step: factor if rank in ranks else 1.0


def on(ranks, seconds, every=1):
    """`ranks` may be None for all of them."""
    return lambda rank, step: seconds * ((ranks is None or rank in ranks) and step % every == 0)


def by_chance(chance, seconds, seed=0):
    return lambda rank, step: seconds * (random.Random(f"{seed} {rank} {step}").random() < chance)


@dataclass(frozen=True)
class Job:
    """Rank r is shard r % shards, of replica r // shards % replicas, in stage r // (shards * replicas)."""

    replicas: int = 4
    shards: int = 1
    stages: int = 1
    microbatches: int = 4
    layers: int = 1  # collectives in a pass, among the shards or else the replicas
    seconds: float = 0.3  # of a rank's work in a step
    transfer: float = 0.005  # of a step's transfers in a group
    prefetch: float = 0.0  # of further transfers in a step, each of which runs beside the work before it
    noise: float = 0.01
    on_device: bool = True
    in_a_graph: bool = False
    trace_cost: float = 0.003
    # Each of these is a function of the rank and the step.
    work: Callable = lambda rank, step: 1.0  # a factor
    loader: Callable = nothing
    host: Callable = nothing
    collection: Callable = nothing
    link: Callable = nothing  # seconds added to the transfers of each group that the rank is in
    pause: Callable = nothing  # an evaluation or a checkpoint, which nothing announces
    heavy_last_stage: float = 1.0  # the same work in all, with that many times more in the last stage
    unevenness: float = 0.0  # the spread of the batches' sizes, which stay the same in sum
    passes: Callable | None = None  # of step, replica, stage, microbatch: forward and backward seconds
    seed: int = 0

    @property
    def size(self):
        return self.replicas * self.shards * self.stages

    def but(self, **changes):
        return replace(self, **changes)

    def programs(self, step):
        dice = random.Random(f"{self.seed} {step}")
        batches = [dice.lognormvariate(0, self.unevenness) for _ in range(self.replicas)]
        sizes = [batch * self.replicas / sum(batches) for batch in batches]
        return [self._program(rank, step, sizes, dice.gauss(1, self.noise)) for rank in range(self.size)]

    def _program(self, rank, step, sizes, noise):
        width = self.shards * self.replicas
        stage, replica = rank // width, rank // self.shards % self.replicas
        data = ("dp", range(stage * width + rank % self.shards, (stage + 1) * width, self.shards))
        first_shard = rank - rank % self.shards
        inner = ("tp", range(first_shard, first_shard + self.shards)) if self.shards > 1 else data
        weight = (self.heavy_last_stage if stage == self.stages - 1 else 1) * self.stages
        factor = self.work(rank, step) * noise * sizes[replica] * weight / (self.stages - 1 + self.heavy_last_stage)
        program = [(LOADER, self.loader(rank, step)), (HOST, self.host(rank, step) + self.pause(rank, step))]
        if self.stages == 1:
            for _ in range(self.layers):
                program += [(WORK, self.seconds * factor / self.layers), ("collective", inner)]
        else:
            program += self._pipeline(rank, step, stage, replica, factor, inner)
        if self.stages > 1 or self.shards > 1:
            program.append(("collective", data))
        program.insert(2 + (len(program) - 3) * (rank % 2), (COLLECTION, self.collection(rank, step)))
        return [op for op in program if op[1] and (op[0] != "collective" or len(op[1][1]) > 1)]

    def _pipeline(self, rank, step, stage, replica, factor, inner):
        width, count = self.shards * self.replicas, self.microbatches
        before, after = (rank - width if stage else None), (rank + width if stage < self.stages - 1 else None)
        ahead, program = min(self.stages - 1 - stage, count), []

        def compute(backward, microbatch):
            thirds = self.seconds / count / 3
            times = self.passes(step, replica, stage, microbatch) if self.passes else (thirds, 2 * thirds)
            program.append((WORK, times[backward] * factor))
            program.extend([("collective", inner)] * (self.shards > 1))

        def transfer(to, source):
            program.append((PEER, [(peer, sent) for peer, sent in ((to, True), (source, False)) if peer is not None]))

        for microbatch in range(ahead):
            transfer(None, before), compute(False, microbatch), transfer(after, None)
        transfer(None, before if ahead < count else None)
        for microbatch in range(ahead, count):
            compute(False, microbatch), transfer(after, after)
            compute(True, microbatch - ahead), transfer(before, before if microbatch < count - 1 else None)
        for microbatch in range(count - ahead, count):
            transfer(None, after), compute(True, microbatch), transfer(before, None)
        return program

    def play(self, step, clocks):
        """Advances the ranks' clocks over a step, and returns each rank's operations with the times at their ends."""
        programs, done = self.programs(step), [[] for _ in clocks]
        calls = [Counter(what for kind, what in program if kind == "collective") for program in programs]
        posted, numbers, waits = defaultdict(dict), [Counter() for _ in clocks], [None] * len(clocks)
        running = list(range(self.size))
        while running:
            for rank in running:
                for kind, what in programs[rank][len(done[rank]) :]:
                    if kind not in ("collective", PEER):
                        clocks[rank] += what
                    else:
                        if waits[rank] is None:
                            ends = (
                                [(rank, peer) if sent else (peer, rank) for peer, sent in what]
                                if kind == PEER
                                else [what[1]]
                            )
                            numbers[rank].update(ends)
                            waits[rank] = [(members, posted[members, numbers[rank][members]]) for members in ends]
                            beside = next((own for part, own, _ in reversed(done[rank]) if part == WORK), 0.0)
                            for _, arrivals in waits[rank]:
                                arrivals[rank] = clocks[rank] + max(self.prefetch / self.layers - beside, 0.0)
                        if any(len(arrivals) < len(members) for members, arrivals in waits[rank]):
                            break
                        link = max(self.link(member, step) for members, _ in waits[rank] for member in members)
                        moving = (self.transfer + link) / calls[rank][what] if kind != PEER else 0.0
                        clocks[rank] = max(max(arrivals.values()) for _, arrivals in waits[rank]) + moving
                        waits[rank] = None
                    done[rank].append((kind, what, clocks[rank]))
            running = [rank for rank in running if len(done[rank]) < len(programs[rank])]
        return done

    def step_seconds(self, steps=range(40)):
        clocks = [0.0] * self.size
        for step in steps:
            self.play(step, clocks)
        return max(clocks) / len(steps)

    def true_share(self, steps=range(40), **without):
        return 1 - self.but(**without).step_seconds(steps) / self.step_seconds(steps)


def _traced(job, clock, operations, began, dice):
    """As the probe records and samples it."""
    trace, times = TraceRecorder(clock, None), [0.0]
    trace.opaque, starts = job.in_a_graph, [began, *(ended for _, _, ended in operations)]
    for (kind, what, ended), start in zip(operations, starts, strict=False):
        if kind in (WORK, HOST) or (job.in_a_graph and kind not in (LOADER, COLLECTION)):
            continue
        if kind == "collective":
            description, members = what
            kind = GroupInfo(hash((members.start, members.step, len(members))) % 2**50, description, len(members))
            trace.calls[kind] += 1
        elif kind == PEER:
            if not trace.transfers and not any(sent for _, sent in what):
                trace.upstream = what[0][0]
            trace.transfers.update(what)
        trace.activities += [kind, WORK]
        times += [start - began, ended - began]
    gap = (starts[-1] - began) / SAMPLES_A_STEP
    for number in range(SAMPLES_A_STEP):
        moment = (number + dice.random()) * gap
        kind = operations[min(bisect.bisect(starts, began + moment), len(operations)) - 1][0]
        if kind in LINES or (kind == WORK and not job.on_device):
            trace.samples.append(StackSample(bisect.bisect(times, moment), gap, LINES.get(kind, FORWARD_LINE), False))
    return summarise(trace, [*times, starts[-1] - began])


class Run:
    """`job` may be replaced while it runs. The analysis sees the ranks `in_sight`, or else all."""

    def __init__(self, job, in_sight=None, policy=None, world_size=0):
        self.job, self.policy = job, policy or SpeedPolicy()
        self.step, self.state, self.seen = 0, SpeedState(), []
        self.in_sight = in_sight or range(job.size)
        self._rng, self._clocks = random.Random(job.seed), [0.0] * job.size
        clock = SimpleNamespace(on_device=job.on_device)
        self._series = {rank: Series("optimizer", clock, world_size or job.size) for rank in self.in_sight}

    @property
    def now(self):
        return max(self._clocks)

    def sections(self, seconds=PUBLISH_SECONDS):
        """Runs for at least that long, and returns each rank's `steps` section."""
        until = self.now + seconds
        while self.now < until:
            self.step, began = self.step + 1, list(self._clocks)
            done = self.job.play(self.step, self._clocks)
            for rank, series in self._series.items():
                if series.schedule.traces(self.step):
                    series.add_trace(self.step, _traced(self.job, series.clock, done[rank], began[rank], self._rng))
                    series.schedule.note_trace(self.job.trace_cost * self._rng.uniform(0.8, 1.2))
                host = (sum(what for kind, what, _ in done[rank] if kind == own) for own in (COLLECTION, LOADER))
                series.add_step(
                    self.step, StepRow(self._clocks[rank] - began[rank], *host, 1, self.step <= WARM_UP_STEPS)
                )
        return {rank: series.section(1, self.now) for rank, series in self._series.items()}

    def reports(self, seconds=PUBLISH_SECONDS):
        return [report_of(read_steps(section), rank) for rank, section in self.sections(seconds).items()]

    def advance(self, seconds=0.0, /, *, steps=0, **changes):
        """Returns the speed at the end. `seen` has every one of this stretch."""
        self.job, self.seen = self.job.but(**changes), []
        until, last = self.now + seconds, self.step + steps
        while self.now < until or self.step < last:
            self.state = update(self.state, self.reports(), self.job.size, self.policy, self.now)
            self.seen += filter(None, [self.state.speed])
        return self.state.speed


def running(number, now, *, ended=False):
    """A rank that has just moved. A node has two."""
    probe = Probe(host=f"gpu-{number // 2}", end=End(Ending.CLEAN, now, now) if ended else None)
    return Rank(number, now, 0.0, probe=probe, sight=Sight.at(now, watched=True))


def observed(reports, size, now, *, name="llama", ended=False):
    world = world_of_probes([running(number, now, ended=ended) for number in range(size)], size, Coverage.OUT_OF_SCOPE)
    return Observation(name, "w", "probe", world, "0", 1000.0, steps=tuple(reports))
