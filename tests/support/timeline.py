"""Simulates a job second by second, as its probes would show it, and knows what is really wrong with it."""

import random
from dataclasses import dataclass, field, replace

from fr_exporter.model.rank import End, Ending, Group, Pending, Position, Probe, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.model.trace import Frame
from fr_exporter.recorder.live.rank import with_stack
from fr_exporter.recorder.live.sections import Stack

START = 2_000_000_000.0
TIMEOUT = 90
FAULTS = ("none", "stuck", "lock", "store", "engine", "save", "compile", "loop", "exit", "all stuck", "dead link")
_SITE = "/venv/lib/python3.12/site-packages"
_MAIN = Frame("main", "/work/train.py", 90)
_STACKS = {  # the innermost frames, and the names on the innermost line
    "call": ([Frame("all_reduce", f"{_SITE}/torch/distributed/distributed_c10d.py", 1)], ()),
    "stuck": ([Frame("fetch", "/work/data.py", 41)], ("os", ".read")),
    "lock": ([Frame("acquire", f"{_SITE}/filelock/_api.py", 1)], ("time", ".sleep")),
    "store": ([Frame("agree", "/work/train.py", 20)], ("store", ".get")),
    "engine": ([Frame("dispatch", f"{_SITE}/deep_ep/buffer.py", 1)], ()),
    "save": ([Frame("_save", f"{_SITE}/torch/serialization.py", 1)], (".write_record",)),
    "compile": ([Frame("compile_fx", f"{_SITE}/torch/_inductor/compile_fx.py", 1)], ()),
}


@dataclass
class _Process:
    step: list  # of (verb, group): call and wait, only call, or only wait
    at: int = 0
    steps: int = 0
    called: dict = field(default_factory=dict)
    held: str = ""  # a key of _STACKS
    looping: bool = False
    moved_at: float = START
    end: End | None = None


class Timeline:
    """The fault strikes in the fifth step. At its timeout an abort lets every call through, and the ranks then die."""

    def __init__(self, seed, fault):
        rng = random.Random(seed)
        self.fault, self.size, self.now = fault, rng.choice([4, 6]), START
        everyone = range(self.size)
        self.groups = {"nccl:0": everyone, "gloo:side": everyone, "nccl:health": everyone}
        self.groups |= {f"nccl:tp{first}": range(first, first + 2) for first in range(0, self.size, 2)}
        self.background, early = rng.random() < 0.5, rng.random() < 0.5
        first = rng.randrange(self.size)
        second = rng.choice([number for number in everyone if number != first])
        self.holds = {
            **{name: {first: name} for name in ("stuck", "save", "compile")},
            **{name: {first: "stuck", second: name} for name in ("lock", "store", "engine")},
            "loop": dict.fromkeys(range(first - first % 2, first - first % 2 + 2), "loop"),
            "exit": {number: "exit" for number in everyone if number != second},
            "all stuck": dict.fromkeys(everyone, "stuck"),
        }.get(fault, {})
        self.at_fault = {n for n, how in self.holds.items() if how not in ("lock", "store", "engine")}
        self.resumes_after = rng.randint(20, TIMEOUT - 15) if fault in ("save", "compile") else None
        self.status = rng.choice([None, 1])
        self.struck_at = self.aborted_at = None
        self._finished = dict.fromkeys(self.groups, 0)
        self._processes = [_Process(_step(number, early and number == first)) for number in everyone]

    @property
    def held_for(self):
        """How long the job has not been training. None while it is."""
        if self.struck_at is None or (self.resumes_after and self.now > self.struck_at + self.resumes_after):
            return None
        return self.now - self.struck_at

    def tick(self):
        self.now += 1
        timed_out = self.held_for is not None and self.held_for > TIMEOUT and self.fault != "all stuck"
        self.aborted_at = self.aborted_at or (self.now if timed_out else None)
        for _ in range(4):
            for number, process in enumerate(self._processes):
                self._advance(number, process)
            self._finish_calls()
        if self.aborted_at and self.now >= self.aborted_at + 10:
            for process in self._processes:
                how, at = (Ending.TERMINATED, self.now + 0.1) if process.held else (Ending.VANISHED, self.now)
                process.end = process.end or End(how, at - 0.2, at - 0.2)
        return {number: self._rank(number, process) for number, process in enumerate(self._processes)}

    def _advance(self, number, process):
        if process.held and self.held_for is None:
            process.held = ""
        if process.held or process.end:
            return
        verb, label = ("call", f"nccl:tp{number - number % 2}") if process.looping else process.step[process.at]
        if any(process.called.get(own, 0) > self._finished[own] for own in _awaited(process, verb, label)):
            return
        if verb == "strike" and process.steps == 4 and self.fault != "none":
            self.struck_at = self.struck_at or self.now
            how = self.holds.get(number, "")
            process.looping, process.held = how == "loop", how if how in _STACKS else ""
            process.end = End(Ending.CLEAN, self.now, self.now, status=self.status) if how == "exit" else None
        elif verb in ("call", "start"):
            process.called[label], process.moved_at = process.called.get(label, 0) + 1, self.now
        process.steps += process.at == len(process.step) - 1 and not process.looping
        process.at = (process.at + 1) % len(process.step)

    def _finish_calls(self):
        for label, members in self.groups.items():
            calls = [self._processes[number].called.get(label, 0) for number in members]
            cut = self.fault == "dead link" and self.struck_at and label == "nccl:0"
            finished = max(calls) if self.aborted_at else self._finished[label] if cut else min(calls)
            for number, called in zip(members, calls, strict=True):
                if self._finished[label] < min(finished, called) and not self._processes[number].end:
                    self._processes[number].moved_at = self.now
            self._finished[label] = finished

    def _rank(self, number, process):
        own = [label for label, members in self.groups.items() if number in members]
        groups = tuple(Group(label, "", self.groups[label], label.startswith("nccl")) for label in own)
        positions = {label: _position(process.called.get(label, 0), self._finished[label]) for label in own}
        if self.background:
            positions["nccl:health"] = _position(int(self.now - START) + 1, int(self.now - START))
        seen_at = process.end.latest if process.end else self.now
        rank = Rank(
            number,
            seen_at,
            max(seen_at - process.moved_at, 0.0),
            groups,
            positions,
            background=frozenset({"nccl:health"}),
            probe=Probe(end=process.end),
            sight=Sight.at(self.now, watched=True),
        )
        frames, names = _STACKS[process.held or "call"]
        rank = with_stack(rank, Stack(1, 1, (*frames, _MAIN), names, ()))
        return rank if rank.idle_seconds >= 1 else replace(rank, stack=(), hidden_wait=None, in_host_call=False)


def _step(number, early):
    """One rank may start the side group's call before the step, which its peers make after it."""
    calls = [("strike", ""), ("call", f"nccl:tp{number - number % 2}"), ("call", "nccl:0")]
    return [("start", "gloo:side"), *calls, ("wait", "gloo:side")] if early else [*calls, ("call", "gloo:side")]


def _awaited(process, verb, label):
    started = {own for how, own in process.step if how == "start"}
    return [own for own in process.called if own not in started or (verb, label) == ("wait", own)]


def _position(called, finished):
    done = min(called, finished)
    return Position(called, done, done, done, Pending(done + 1) if called > done else None, TIMEOUT)
