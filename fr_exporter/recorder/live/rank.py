"""Builds a live rank from its probe's counters and latest sample."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fr_exporter.model.dump import Dump
from fr_exporter.model.gap import Gap
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.rank import EarlierWait, Pending, Position, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.recorder.dumps.document import GroupStatus
from fr_exporter.recorder.group_ids import pair_in_order
from fr_exporter.recorder.groups import Declared
from fr_exporter.recorder.hooked import position_from_calls
from fr_exporter.recorder.live.gpu import GpuReading, with_gpu, with_replays
from fr_exporter.recorder.live.schema import HeartbeatSection
from fr_exporter.recorder.live.sections import Identity, Stack
from fr_exporter.recorder.live.stacks import asks_the_gpu, hidden_wait, in_host_call, stack_gaps

_IN_A_TRANSFER = (HiddenWait.TRANSFER, HiddenWait.HANDLE, HiddenWait.THREAD)
_STALE_SECONDS = 2.5  # after a wait has ended, the stack and the GPU can still be shown as they were in it
_SETTLED_SECONDS = 0.5  # a call raises the group's number a moment before the recorder's


class RankHistory:
    """What samples and counters have shown of one rank so far, since the ring evicts the entries that showed it."""

    def __init__(self) -> None:
        self.links: dict[tuple[str, int], str] = {}
        self.with_p2p: set[str] = set()
        self.sampled: set[str] = set()  # groups whose entries have been seen
        self.background: frozenset[str] = frozenset()
        self.partial = False
        self.sample: Dump | None = None
        self.hidden: tuple[int, EarlierWait] | None = None  # the last hidden wait, with the progress at that time
        self.earlier_calls: Mapping[str, int] = {}
        self._pulse: HeartbeatSection | None = None

    def follow(self, pulse: HeartbeatSection) -> None:
        if self._pulse and pulse.progress != self._pulse.progress:
            self.earlier_calls = self._pulse.calls
        if self._pulse is None or pulse.idle_seconds >= _SETTLED_SECONDS:
            self.earlier_calls = pulse.calls
        self._pulse = pulse

    def learn(self, sample: Dump) -> None:
        self.sample = sample
        self.links |= sample.links
        self.with_p2p |= sample.with_p2p
        self.sampled.update(sample.rank.trace.labels if sample.rank.trace else ())
        self.background = self.background.difference(sample.rank.trace.labels if sample.rank.trace else ())
        self.background |= sample.rank.background
        self.partial |= sample.rank.partial


def live_rank(
    identity: Identity,
    pulse: HeartbeatSection,
    stack: Stack | None,
    memory: RankHistory,
    *,
    syncing: bool,
    now: float,
    gpu: GpuReading | None = None,
) -> Rank:
    sample = memory.sample
    trace = sample.rank.trace if sample else None
    rank = Rank(
        identity.rank,
        pulse.at,
        pulse.idle_seconds,
        identity.groups,
        background=memory.background | identity.background,
        trace=trace,
        sight=Sight.at(now, watched=True),
    )
    if pulse.recorder != "on":
        return replace(rank, gaps=frozenset({Gap.RECORDER_OFF if pulse.recorder == "off" else Gap.STOOD_DOWN}))

    exact = sample if sample and sample.origin and sample.origin.progress == pulse.progress else None
    memory.follow(pulse)
    gpu = gpu if gpu and (gpu.epoch, gpu.progress) == (pulse.epoch, pulse.progress) else None
    rank = with_replays(_place(rank, identity, pulse, memory, exact), identity, pulse, gpu)
    current = stack is not None and (stack.epoch, stack.progress) == (pulse.epoch, pulse.progress)
    if stack and current:
        rank = _waiting_for_communicator(with_stack(rank, stack), identity, pulse, memory)
    if gpu:
        rank = with_gpu(rank, pulse, gpu, exact=exact is not None)
        if identity.blind_to_batches and (trace is None or not trace.sequence.all()):
            rank = replace(rank, gaps=rank.gaps | {Gap.BLIND_TO_BATCHES})
    if any(declared.backend.retires_at_issue for declared in identity.declared):
        rank = replace(rank, gaps=rank.gaps | {Gap.UNRECORDED_FINISH})
    if syncing and rank.hidden_wait is not HiddenWait.BARRIER:
        rank = replace(rank, hidden_wait=HiddenWait.WEIGHT_SYNC)
    if rank.hidden_wait is HiddenWait.GPU and memory.hidden and memory.hidden[0] == pulse.progress:
        earlier = memory.hidden[1]
        if earlier.wait is not HiddenWait.GPU and pulse.idle_seconds - earlier.idle_seconds < _STALE_SECONDS:
            return replace(rank, hidden_wait=earlier.wait)
    if wait := rank.hidden_wait or (HiddenWait.GPU if Gap.GRAPH_REPLAY in rank.gaps else None):
        memory.hidden = pulse.progress, EarlierWait(wait, pulse.idle_seconds)
        return rank
    if not current:
        return replace(rank, gaps=rank.gaps | {Gap.STACK_UNREAD})
    if rank.unfinished or memory.hidden is None or memory.hidden[0] != pulse.progress:
        return rank
    return replace(rank, earlier_wait=memory.hidden[1])


def _waiting_for_communicator(rank: Rank, identity: Identity, pulse: HeartbeatSection, memory: RankHistory) -> Rank:
    """Shows a group's first NCCL collective as unfinished while it waits for its members, before the recorder has
    it."""
    if rank.unfinished or not any("/torch/distributed/" in frame.file for frame in rank.stack[:1]):
        return rank
    linked = _link(identity, pulse, memory)
    if len(linked) < len(pulse.status):
        return rank
    recorded = {(backend, name) for (backend, _), name in linked.items()}
    first = {
        group.label: rank.positions[group.label]._replace(completed=0, pending=Pending(1))
        for declared, group in zip(identity.declared, identity.groups, strict=True)
        if declared.backend.queries_events
        and (declared.backend.name, declared.name) not in recorded
        and rank.positions.get(group.label, (0,))[0] == 1
    }
    return replace(rank, positions={**rank.positions, **first})


def with_stack(rank: Rank, stack: Stack) -> Rank:
    background_waits = any(rank.positions[label].pending for label in rank.background & rank.positions.keys())
    frames, names = stack.frames, stack.names
    wait = hidden_wait(frames, names, stack.helpers, background_waits=background_waits)
    if wait is None and any(group.on_device for group in rank.groups) and asks_the_gpu(frames, names):
        wait = HiddenWait.GPU
    transfers = rank.transfers
    if transfers and wait not in _IN_A_TRANSFER:  # on the host, one stays unfinished until it is waited for
        on_device = {group.label for group in rank.groups if group.on_device}
        transfers = tuple(transfer for transfer in transfers if transfer.group in on_device)
    return replace(
        rank,
        stack=frames,
        hidden_wait=wait,
        gaps=rank.gaps | stack_gaps(frames, names, replays=rank.partial and wait is None),
        in_host_call=in_host_call(frames, names),
        handles_sigterm=stack.handles_sigterm,
        transfers=transfers,
        still_since=stack.since,
    )


def _place(rank: Rank, identity: Identity, pulse: HeartbeatSection, memory: RankHistory, exact: Dump | None) -> Rank:
    linked = _link(identity, pulse, memory)
    counters = {(backend, name): pulse.status[backend, pg_id] for (backend, pg_id), name in linked.items()}
    loose = {key: status for key, status in pulse.status.items() if key not in linked}
    in_flight = {backend for (backend, _), status in loose.items() if status.enqueued != status.completed}
    busy = exact.rank.busy if exact else bool(in_flight)
    positions = {}
    for declared, group, timeout in zip(identity.declared, identity.groups, identity.timeouts, strict=True):
        label, backend = group.label, declared.backend
        status = counters.get((backend.name, declared.name))
        position = exact.rank.positions.get(label) if exact and label not in exact.counted else None
        unclear = any(name == backend.name for name, _ in loose)
        if backend.hooked:
            status = status and status.from_one()
            if position is None:
                position = _from_hook(declared, label, pulse, status, memory, unclear)
                if exact and position:  # the entries list all that is unfinished, whereas the counter has the last
                    position = position._replace(completed=position.enqueued, pending=None)  # to finish
                elif not exact and status and status.enqueued != status.completed and label not in rank.background:
                    busy = busy or not (position and position.pending)
        else:
            calls = _collectives(declared, label, pulse, status, memory)
            if position and group.on_device and calls is not None and calls > position.enqueued + 1:
                memory.partial = True  # a capture raised the number and left no entry
            if position is None:
                position = _from_counters(
                    group.on_device, calls, status, label in memory.with_p2p, unclear, bool(in_flight)
                )
                unfinished = status is not None and status.enqueued != status.completed
                if exact and position and not group.on_device:  # gloo's workers can finish out of order
                    position = position._replace(completed=position.enqueued, pending=None)
                elif unfinished and not (position and position.pending) and label not in rank.background:
                    busy = busy or not exact or group.on_device
        if position and group.comparable:
            shortened = backend.hooked and timeout and timeout < (position.timeout or 0.0)  # unlike its entries say
            positions[label] = position._replace(timeout=timeout if shortened else position.timeout or timeout)
    return replace(
        rank,
        positions=positions,
        busy=busy,
        transfers=exact.rank.transfers if exact else (),
        partial=memory.partial,
        unrecorded_transfers=any(
            not declared.backend.records_transfers and group.label in memory.with_p2p
            for declared, group in zip(identity.declared, identity.groups, strict=True)
        ),
    )


def _collectives(
    declared: Declared, label: str, pulse: HeartbeatSection, status: GroupStatus | None, memory: RankHistory
) -> int | None:
    """The number of collectives as of the counters. It also notes a group whose counters count sends and receives."""
    calls = pulse.calls.get(declared.key)
    if status and calls is not None and status.enqueued >= 0:
        # The number is read after the counters, so in a running job it is ahead, though never by a whole reading.
        settled = pulse.idle_seconds >= _SETTLED_SECONDS
        lowest = calls - declared.backend.on_device if settled else memory.earlier_calls.get(declared.key, 0) - 1
        if status.enqueued > calls or (status.enqueued < lowest and (settled or memory.earlier_calls != pulse.calls)):
            memory.with_p2p.add(label)
        elif status.enqueued >= lowest and label not in memory.with_p2p:
            return status.enqueued
    return calls


def _from_hook(
    declared: Declared,
    label: str,
    pulse: HeartbeatSection,
    status: GroupStatus | None,
    memory: RankHistory,
    unclear: bool,
) -> Position | None:
    """A hooked backend's position. Its counters count every call, so entries must first show that all are
    collectives."""
    calls = pulse.calls.get(declared.key)
    if calls == 0 or (status is None and not unclear and not calls):
        return Position(0, 0)
    pure = status is not None and label in memory.sampled and label not in memory.with_p2p
    if declared.backend.numbers_collectives and calls is not None and not memory.partial:
        # The number is read after the counters, so in a running job it is ahead.
        return position_from_calls(min(calls, status.enqueued) if status and pure else calls, status)
    return position_from_calls(status.enqueued if status and pure else None, status)


def _from_counters(
    on_device: bool, calls: int | None, status: GroupStatus | None, has_p2p: bool, unclear: bool, in_flight: bool
) -> Position | None:
    """A position from counters alone. `calls` counts collectives alone on a device, and sends and receives too on gloo.
    `status` always counts both."""
    if status is None:
        if calls is None or (calls and unclear and not on_device):
            return None
        enqueued = calls if on_device else 0  # on gloo, a group with no counters has only sent and received
        return Position(enqueued, None if enqueued and in_flight else enqueued)
    if not on_device or calls is None:
        if has_p2p or status.enqueued < 0:
            return None
        calls = status.enqueued
    if status.enqueued < 0:  # TORCH_NCCL_BLOCKING_WAIT: no watchdog moves the counters
        return Position(calls, None)
    if has_p2p or status.enqueued != calls:
        return Position(calls, calls if status.enqueued == status.completed else None)
    completed = min(max(status.completed, 0), calls)
    return Position(calls, completed, completed, pending=Pending(completed + 1) if completed < calls else None)


def _link(identity: Identity, pulse: HeartbeatSection, memory: RankHistory) -> dict[tuple[str, int], str]:
    links: dict[tuple[str, int], str] = {}
    # The probe works out a hook's ids by counting, which is wrong if it came after a group had gone.
    miscounted = any(identity.links.get(key, name) != name for key, name in memory.links.items())
    known = memory.links if miscounted else {**identity.links, **memory.links}
    for backend in {backend for backend, _ in pulse.status}:
        status = {pg_id: counters for (own, pg_id), counters in pulse.status.items() if own == backend}
        calls = {d.name: pulse.calls.get(d.key) for d in identity.declared if d.backend.name == backend}
        found = {pg_id: name for (own, pg_id), name in known.items() if own == backend and pg_id in status}
        if len(found) < len(status):
            hooked = any(d.backend.hooked for d in identity.declared if d.backend.name == backend)
            status = {pg_id: counters.from_one() for pg_id, counters in status.items()} if hooked else status
            found = pair_in_order(status, [name for name, number in calls.items() if number != 0], found)
            found |= _by_equal_numbers(status, calls, found.keys(), found.values())
        links |= {(backend, pg_id): name for pg_id, name in found.items()}
    return links


def _by_equal_numbers(
    status: Mapping[int, GroupStatus], calls: Mapping[str, int | None], ids: Collection[int], names: Collection[str]
) -> dict[int, str]:
    free = {pg_id: counters.enqueued for pg_id, counters in status.items() if pg_id not in ids}
    links = {}
    for pg_id, enqueued in free.items():
        matches = [name for name, number in calls.items() if number == enqueued and name not in names]
        if len(matches) == 1 and list(free.values()).count(enqueued) == 1:
            links[pg_id] = matches[0]
    return links
