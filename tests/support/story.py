"""Builds dumps in NCCL's documented shapes, for what needs a GPU to happen for real."""

import json
import os
import pickle
import time
from dataclasses import replace

from fr_exporter.analysis import Policy, WorldState, step
from fr_exporter.model.observation import Observation
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits

WORLD = "default_pg"


class Recorder:
    """One rank's Flight Recorder. Groups are named by their description, which is unique on a rank."""

    def __init__(self, rank, groups, backend="nccl", timing=False, timeout=600):
        self.rank, self.groups, self.backend, self.timing, self.timeout = rank, groups, backend, timing, timeout
        self.entries = []
        self.status = {}
        self.numbers = {description: {"collective": 0, "p2p": 0, "op": 0} for description in groups}
        self.ids = {description: 2 * index if index else 0 for index, description in enumerate(groups)}
        self.thread = "1"

    def collective(self, group, op, at, sizes=((8,),), dtype="Float"):
        self.numbers[group]["collective"] += 1
        return self._watch(self._record(group, op, at, sizes, dtype), "collective_seq_id")

    def coalesced(self, group, ops, at):
        self.numbers[group]["collective"] += 1
        for op in ops:
            self._record(group, op, at, ((8,),), "Float")
        return self._watch(self._record(group, "coalesced", at, (), "Float"), "collective_seq_id")

    def transfers(self, group, ops, at, batched=False):
        """`ops` are ("send" or "recv", the peer's world rank)."""
        members = self.groups[group][1]
        self.numbers[group]["p2p"] += 1
        for op, peer in ops:
            name = f"{op} {members.index(self.rank)}{'->' if op == 'send' else '<-'}{members.index(peer)}"
            entry = self._record(group, name, at, ((8,),), "Float")
            entry["is_p2p"] = True
        return self._watch(self._record(group, "coalesced", at, (), "Float") if batched else entry, "p2p_seq_id")

    def start(self, entry):
        if self.timing and entry["state"] == "scheduled":
            entry["state"] = "started"
            self.status[entry["pg_id"]]["last_started_collective"] = entry["_number"]

    def finish(self, entry, at, duration=None, retired=True):
        if self.backend == "xccl":
            return
        self.start(entry)
        entry["retired"] = retired
        if self.backend != "gloo":
            entry.update(state="completed", time_discovered_completed_ns=int(at * 1e9))
        if duration is not None:
            entry["duration_ms"] = duration * 1000
        if retired:
            self.status[entry["pg_id"]]["last_completed_collective"] = entry["_number"]

    def document(self, ring=None, only_active=False, entries=True):
        kept = self.entries[-ring:] if ring else self.entries
        used = {
            description: group for description, group in self.groups.items() if self.ids[description] in self.status
        }
        config = {name: {"name": name, "desc": desc, "ranks": str(list(ranks))} for desc, (name, ranks) in used.items()}
        document = {
            "version": "2.10",
            "comm_lib_version": "",
            "pg_config": {"": {"name": "", "desc": "", "ranks": "[]"}} if self.backend == "gloo" else config,
            "pg_status": {str(pg_id): dict(counters) for pg_id, counters in self.status.items()},
        }
        if entries:
            shown = [entry for entry in kept if not (only_active and entry["state"] == "completed")]
            document["entries"] = [{k: v for k, v in entry.items() if k != "_number"} for entry in shown]
        return document

    def _record(self, group, op, at, sizes, dtype):
        numbers = self.numbers[group]
        numbers["op"] += 1
        entry = {
            "record_id": len(self.entries),
            "pg_id": self.ids[group],
            "process_group": (self.groups[group][0], group),
            "thread_name": "python",
            "thread_id": self.thread,
            "collective_seq_id": numbers["collective"],
            "p2p_seq_id": numbers["p2p"],
            "op_id": numbers["op"],
            "profiling_name": f"{self.backend}:{op}",
            "time_created_ns": int(at * 1e9),
            "input_sizes": [list(shape) for shape in sizes],
            "input_dtypes": [dtype] * len(sizes),
            "output_sizes": [list(shape) for shape in sizes],
            "output_dtypes": [dtype] * len(sizes),
            "state": "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": False,
            "timeout_ms": int(self.timeout * 1000),
            "is_p2p": False,
        }
        self.entries.append(entry)
        return entry

    def _watch(self, entry, counter):
        stages = ("enqueued", "started", "completed")
        counters = self.status.setdefault(entry["pg_id"], {f"last_{stage}_collective": -1 for stage in stages})
        counters["last_enqueued_collective"] = entry["_number"] = entry[counter]
        if self.backend == "xccl":  # it has no watchdog
            entry["retired"], counters["last_completed_collective"] = True, entry["_number"]
        return entry


class Story:
    """A job, told call by call:

    story = Story(4, tp=[[0, 1], [2, 3]]).run(steps=2)
    story.call("all_reduce", by=[0, 1, 3], finished=False)  # rank 2 never calls it
    """

    def __init__(self, size, *, backend="nccl", timing=False, timeout=600, start=None, **meshes):
        self.size = size
        self.now = time.time() - 120 if start is None else start
        groups = [(WORLD, range(size))] + [(name, members) for name, mesh in meshes.items() for members in mesh]
        own = [{} for _ in range(size)]
        for number, (description, members) in enumerate(groups):
            for rank in members:
                own[rank][description] = (str(number), members)
        self.recorders = [Recorder(rank, own[rank], backend, timing, timeout) for rank in range(size)]

    def __getitem__(self, rank):
        return self.recorders[rank]

    def call(self, op="all_reduce", group=WORLD, *, by=None, finished=True, **arguments):
        """Returns each caller's entry. `finished` is True, False, or the ranks that finish it."""
        self.now += 0.01
        callers = [r for r in self.recorders if group in r.groups] if by is None else [self[rank] for rank in by]
        entries = {recorder.rank: recorder.collective(group, op, self.now, **arguments) for recorder in callers}
        for rank in entries if finished is True else finished or ():
            self[rank].finish(entries[rank], self.now + 0.001)
        return entries

    def transfer(self, rank, *ops, group=WORLD, finished=True, batched=False):
        self.now += 0.01
        entry = self[rank].transfers(group, ops, self.now, batched)
        if finished:
            self[rank].finish(entry, self.now + 0.001)

    def run(self, steps=3):
        """Healthy steps: an all-reduce in every group, the world last."""
        descriptions = list(dict.fromkeys(name for recorder in self.recorders for name in recorder.groups))
        for _ in range(steps):
            for description in [*descriptions[1:], WORLD]:
                self.call("all_reduce", description)
        return self

    def dumps(self, *, waited=60, without=(), **options):
        """By rank: the document, and the time of its file."""
        return {r.rank: (r.document(**options), self.now + waited) for r in self.recorders if r.rank not in without}

    def write(self, folder, **options):
        return write_dumps(folder, self.dumps(**options))

    def verdict(self, **options):
        return verdict_on(self.dumps(**options))


def write_dumps(folder, dumps, name="rank_{}"):
    folder.mkdir(parents=True, exist_ok=True)
    for rank, (document, written) in dumps.items():
        path = folder / name.format(rank)
        path.write_bytes(json.dumps(document).encode() if path.suffix == ".json" else pickle.dumps(document, 2))
        os.utime(path, (written, written))
    return folder


def loaded(dumps):
    return [load(pickle.dumps(document, 2), rank, written, Limits()) for rank, (document, written) in dumps.items()]


def world_of(dumps):
    return assemble(loaded(dumps), {})


def watched(world, ranks=None):
    """As the probes of one pod would show the same ranks, or some of them."""
    seen = {n: world.ranks[n] for n in (world.ranks if ranks is None else ranks)}
    seen = {n: replace(rank, sight=Sight.at(rank.seen_at, watched=True)) for n, rank in seen.items()}
    return replace(world, ranks=seen, coverage=Coverage.OUT_OF_SCOPE)


def assessed(world, stall_after=10):
    """The verdict of an exporter that sees this world for the first time."""
    now = max((rank.sight.latest for rank in world.ranks.values()), default=0.0)
    _, shown = step(WorldState(), Observation("llama", "w", "dumps", world), Policy(stall_after), now)
    return shown.verdict


def verdict_on(dumps, stall_after=10):
    return assessed(world_of(dumps), stall_after)


def blamed(verdict):
    return {culprit.rank: culprit.cause.value for culprit in verdict.culprits}
