"""Converts ranks to the view's schema. `feeds/sidecars/detail.py` converts them back."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from numpy.typing import NDArray

from fr_exporter.model.dump import DumpSet
from fr_exporter.model.gpu import Gpu
from fr_exporter.model.rank import Group, Members, Probe, Rank
from fr_exporter.model.trace import EntryState, Trace
from fr_exporter.view import schema

_USUAL_STATES = ("running", "sleeping")


def encode_detail(ranks: Collection[Rank], rows: int) -> bytes:
    """With about the last `rows` entries of each trace."""
    groups = {group: index for index, group in enumerate(dict.fromkeys(g for rank in ranks for g in rank.groups))}
    return schema.encode(schema.Detail(list(map(_group, groups)), [_rank(rank, groups, rows) for rank in ranks]))


def dump_detail(found: DumpSet, written: Mapping[str, float], rows: int) -> schema.DumpDetail:
    files = [
        schema.DumpFile(
            rank=dump.rank.rank,
            seen_at=dump.rank.seen_at,
            idle_seconds=dump.rank.idle_seconds,
            recorder=dump.recorder.name,
            hooked=dump.recorder.hooked,
            size=dump.size,
            recording=dump.recording,
            counted=dump.counted,
            with_p2p=dump.with_p2p,
            complete=dump.complete,
            attempt=dump.origin.attempt if dump.origin else None,
        )
        for dump in found.dumps
    ]
    ranks = msgspec.Raw(encode_detail([dump.rank for dump in found.dumps], rows))
    return schema.DumpDetail(ranks, files, sorted(found.unreadable.items()), found.given_size, dict(written))


def _rank(rank: Rank, groups: Mapping[Group, int], rows: int) -> schema.Rank:
    hidden, *gaps = [own.value for own in rank.blind_spots] or [None]
    setup, earlier = rank.setup, rank.earlier_wait
    inside = setup.inside if setup else None
    meeting = (inside.call, inside.series, _members(inside.members)) if inside else None
    return schema.Rank(
        rank=rank.rank,
        groups=tuple(groups[group] for group in rank.groups),
        positions=dict(rank.positions),
        transfers=rank.transfers,
        unplaced=rank.unplaced,
        busy=rank.busy,
        hidden_wait=hidden,
        gaps=tuple(filter(None, gaps)),
        background=rank.background,
        partial=rank.partial,
        unrecorded_transfers=rank.unrecorded_transfers,
        trace=_tail(rank.trace, rows) if rank.trace and rows else None,
        last_call=rank.last_call,
        stack=rank.stack,
        probe=_probe(rank.probe) if rank.probe else None,
        gpu=encode_gpu(rank.gpu),
        setup=(dict(setup.entered), meeting, setup.starting) if setup else None,
        still_since=rank.still_since,
        in_host_call=rank.in_host_call,
        handles_sigterm=rank.handles_sigterm,
        earlier_wait=(earlier.wait.value, earlier.idle_seconds) if earlier else None,
    )


def encode_gpu(gpu: Gpu | None) -> schema.Gpu | None:
    return (gpu.queue.value, gpu.since, gpu.blind) if gpu else None


def _group(g: Group) -> schema.Group:
    members = _members(g.members) if g.members else None
    return g.label, g.description, members, g.on_device, g.comparable, g.inferred, g.dumps_alone, g.counts


def _members(members: Members) -> schema.Members:
    return schema.Span(members.start, members[-1] + 1, members.step) if isinstance(members, range) else members


def _probe(probe: Probe) -> schema.Probe:
    """Omits CPU, memory and heartbeat age, so that a stalled rank's checksum stays the same."""
    end, usage, outside = probe.end, probe.usage, probe.outside
    return schema.Probe(
        host=probe.host,
        local_rank=probe.local_rank,
        gpu_uuid=probe.gpu_uuid,
        recorder=probe.recorder,
        dump_path=probe.dump_path,
        dump_visible=probe.dump_visible,
        busy=probe.busy,
        pause=probe.pause,
        end=(end.how.value, end.earliest, end.latest, end.detail) if end else None,
        usage=(0.0, 0, usage.state) if usage and usage.state not in _USUAL_STATES else None,
        problem=probe.problem,
        pid=probe.pid,
        pod=probe.pod,
        node=probe.node,
        launch=probe.launch,
        outside=schema.OutsideStack(outside.pid, outside.of_worker, outside.frames, outside.problem)
        if outside
        else None,
        exit_status=end.status if end else None,
        end_frames=end.frames if end else (),
    )


def _tail(trace: Trace, rows: int) -> schema.Trace:
    """The last `rows` entries, and more where the oldest unfinished one would have too few before it."""
    (unfinished,) = (trace.state < EntryState.FINISHED).nonzero()
    start = max(min([len(trace) - rows, *(unfinished[:1] - rows // 2).tolist()]), 0)

    def column(values: NDArray[Any]) -> schema.Column:
        return values.dtype.str, values[start:].tobytes()

    return schema.Trace(
        labels=trace.labels,
        calls=trace.calls,
        group=column(trace.group),
        call=column(trace.call),
        sequence=column(trace.sequence),
        created=column(trace.created),
        duration=column(trace.duration),
        state=column(trace.state),
        from_start=trace.from_start and not start,
        gapless=trace.gapless,
        lasted=None if trace.lasted is None else column(trace.lasted),
        sites=trace.sites,
        site=None if trace.site is None else column(trace.site),
    )
