"""Simulates NCCL jobs with known faults: a CPU that runs ahead of its GPU, and a GPU that runs its queue in order."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from tests.support.story import WORLD, Story, write_dumps

FAULTS = ("absent", "frozen", "mismatch", "deadlock")
_DEVIATIONS = [{"name": "reduce"}, {"size": 7}, {"dtype": "Half"}]
_TICK = 0.01
_SYNCHRONISING = ("all_reduce", "_all_gather_base", "_reduce_scatter_base")


@dataclass(frozen=True)
class Op:
    group: str
    name: str
    peer: int | None = None
    size: int = 8
    dtype: str = "Float"
    hangs: bool = False  # the GPU hangs in a kernel before it
    unseen: bool = False  # of a communicator that the recorder knows nothing of
    freezes: bool = False  # the GPU does its part, and then never finishes it or anything else


@dataclass
class Simulated:
    dumps: dict  # by rank: the document, and the time of its file
    faults: dict = field(default_factory=dict)  # rank: what was done to it
    complete: bool = True  # every rank has a dump, taken once the job had come to rest
    marks: dict = field(default_factory=dict)  # by rank, once at rest: what the probe would read of its GPU

    def write(self, folder):
        return write_dumps(folder, self.dumps)


def simulate(seed, *, mesh=None, faults=None, complete=None, steps=3, unseen=False, **fixed):
    """`mesh` is (pp, dp, tp) and `faults` a list of kinds. `fixed` can hold `ring` and `only_active`. Whatever
    is not given is drawn from the seed. With `unseen`, each layer ends in an exchange as DeepEP's."""
    dice = random.Random(seed)
    pp, dp, tp = mesh or dice.choice(
        [(p, d, t) for p in (1, 1, 2, 3) for d in (1, 2, 3, 4) for t in (1, 2, 4) if p * d * t > 1]
    )
    size = pp * dp * tp
    story = Story(
        size,
        timing=dice.random() < 0.3,
        start=time.time() - 100,
        mesh_tp=[range(first, first + tp) for first in range(0, size, tp)],
        mesh_dp=[range(s * dp * tp + t, (s + 1) * dp * tp, tp) for s in range(pp) for t in range(tp)],
        mesh_pp=[range(first, size, dp * tp) for first in range(dp * tp)],
    )
    layers = dice.sample(["all_to_all", "broadcast", *_SYNCHRONISING], dice.randint(1, 4))
    p2p_group = dice.choice(["mesh_pp", "mesh_pp", WORLD])
    micro = dice.randint(1, 2)
    programs = [_program(rank, (pp, dp, tp), layers, p2p_group, micro, dice) * steps for rank in range(size)]
    if unseen and dp > 1:
        exchange = Op("mesh_dp", "dispatch", unseen=True)
        programs = [[o for op in own for o in (op, *[exchange] * (op.name == layers[-1]))] for own in programs]
    kinds = dice.choices(FAULTS, k=dice.choice([0, 1, 1, 2])) if faults is None else faults
    injected = {}
    deviations = dice.sample(_DEVIATIONS, len(_DEVIATIONS))
    for rank, kind in zip(dice.sample(range(size), min(len(kinds), size - 1)), kinds, strict=False):
        # Ranks that go wrong in the same way can be a majority, which then is right by definition.
        repeated = kind == "deadlock" and kind in injected.values()
        injected[rank] = _inject("absent" if repeated else kind, programs[rank], steps, deviations, dice)

    complete = dice.random() < 0.6 if complete is None else complete
    options = {"ring": dice.choice([None, None, 7, 20, 50]), "only_active": dice.random() < 0.3}
    options |= fixed
    early = {} if complete else {r: dice.randint(1, 40) for r in range(size) if dice.random() < (0.2 if kinds else 1)}
    queues = [[] for _ in programs]
    dumps = _run(story, programs, queues, dice.choice([1, 2, 5, 30]), dice.random() < 0.5, early, options, dice)
    for recorder in story.recorders:
        if recorder.rank not in dumps and (complete or dice.random() < 0.9):
            dumps[recorder.rank] = (recorder.document(**options), story.now + dice.uniform(30, 60))
    return Simulated(dumps, injected, complete, dict(enumerate(map(_marks, queues))))


def _marks(queue):
    """When the first call was made that the GPU has not reached, and whether its stream has work."""
    reached = 1 if queue and not queue[0][0].hangs else 0
    unreached = (entry["time_created_ns"] / 1e9 - _TICK / 1000 for _, entry in queue[reached:] if entry)
    return next(unreached, math.inf), "stuck" if queue else "idle"


def _program(rank, mesh, layers, p2p_group, micro, dice):
    pp, dp, tp = mesh
    stage, stride = rank // (dp * tp), dp * tp
    ops = []
    for direction in [1] * micro + [-1] * micro:
        if 0 <= stage - direction < pp:
            ops.append(Op(p2p_group, "recv", rank - direction * stride))
        if tp > 1:
            ops += [Op("mesh_tp", name, size=dice.randint(1, 99) if name == "all_to_all" else 8) for name in layers]
        if 0 <= stage + direction < pp:
            ops.append(Op(p2p_group, "send", rank + direction * stride))
    return [*ops, *[Op("mesh_dp", "all_reduce", size=64 + stage)] * (dp > 1), Op(WORLD, "all_reduce", size=1)]


def _inject(kind, program, steps, deviations, dice):
    per_step = len(program) // steps
    places = range(per_step, 2 * per_step)  # in the second step
    at = dice.choice([i for i in places if program[i].name in _SYNCHRONISING])
    swappable = [i for i in places if program[i].group != WORLD == program[i + 1].group and program[i].peer is None]
    if kind == "deadlock" and (swappable := [i for i in swappable if program[i + 1].peer is None]):
        at = dice.choice(swappable)
        program[at : at + 2] = program[at + 1], program[at]
    elif kind == "frozen":
        program[at] = replace(program[at], freezes=True)
    elif kind == "hung":
        at = dice.choice(places)
        program[at] = replace(program[at], hangs=True)
    elif kind == "mismatch":
        program[at] = replace(program[at], **deviations.pop())
    else:
        del program[dice.choice(places) :]
        return "absent"
    return kind


def _run(story, programs, queues, depth, batched, early, options, dice):
    """Until nothing moves. Returns the dumps of the ranks in `early`, each taken at its own tick."""
    issued, frozen, dumps = [0] * len(programs), set(), {}
    for tick in range(1, 1_000_000):
        story.now += _TICK
        for rank, program in enumerate(programs):
            recorder = story[rank]
            for op in program[issued[rank] :][: min(dice.randint(0, 3), depth - len(queues[rank]))]:
                at = story.now + len(queues[rank]) * _TICK / 100
                if op.unseen:
                    entry = None
                elif op.peer is None:
                    entry = recorder.collective(op.group, op.name, at, ((op.size,),), op.dtype)
                else:
                    entry = recorder.transfers(op.group, [(op.name, op.peer)], at, batched)
                queues[rank].append((op, entry))
                issued[rank] += 1
        frozen |= {rank for rank, queue in enumerate(queues) if queue and queue[0][0].hangs}
        heads = {rank: queue[0] for rank, queue in enumerate(queues) if queue and rank not in frozen}
        meetings = {rank: _meeting(story[rank], *head) for rank, head in heads.items()}
        present = Counter(meetings.values())
        done = [rank for rank, meeting in meetings.items() if present[meeting] == meeting[0]]
        for rank, (_, entry) in heads.items():
            if entry:
                story[rank].start(entry)
        for rank in done:
            if heads[rank][0].freezes:
                frozen.add(rank)
            elif heads[rank][0].unseen:
                queues[rank].pop(0)
            else:
                story[rank].finish(queues[rank].pop(0)[1], story.now, _TICK if story[rank].timing else None)
        dumps |= {rank: (story[rank].document(**options), story.now) for rank, at in early.items() if at == tick}
        if not done and all(issued[r] == len(p) or len(queues[r]) >= depth for r, p in enumerate(programs)):
            heads_now = {rank for rank, queue in enumerate(queues) if queue and rank not in frozen}
            if heads_now == heads.keys():
                return dumps
    raise AssertionError("the simulation did not come to rest")


def _meeting(recorder, op, entry):
    """How many ranks it takes, and what they must all have first in their queues."""
    name, members = recorder.groups[op.group]
    if op.unseen:
        return len(members), name, op.name
    if op.peer is not None:
        return 2, name, *((recorder.rank, op.peer) if op.name == "send" else (op.peer, recorder.rank))
    return len(members), name, entry["collective_seq_id"], op.name, op.name == "all_to_all" or op.size, op.dtype
