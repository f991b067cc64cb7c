"""Builds a rank from one recorder's document: its groups, then its entries, then its counters."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fr_exporter.backends import NCCL
from fr_exporter.model.dump import Dump
from fr_exporter.model.rank import Group, Rank
from fr_exporter.model.sight import Sight
from fr_exporter.recorder.dumps.document import Document, check_groups
from fr_exporter.recorder.dumps.entries import add_entries
from fr_exporter.recorder.dumps.positions import position_from_counters
from fr_exporter.recorder.dumps.ring import Ring, read_ring
from fr_exporter.recorder.group_ids import current_links, pair_in_order
from fr_exporter.recorder.groups import DEFAULT, Declared, label_groups
from fr_exporter.recorder.refusal import Limits


def read_dump(
    document: Document,
    number: int,
    seen_at: float,
    limits: Limits,
    declared: Sequence[Declared] | None = None,
    training_thread: str = "",
    mixed: Collection[int] = (),
) -> Dump:
    """Builds a Dump. The last three arguments are a probe's, and `mixed` has the groups whose other half is in use
    too."""
    backend = document.backend
    ring = read_ring(document.entries, document.status, backend) if document.entries else None
    check_groups(len(ring.last) if ring else 0, limits)
    named = {pg_id: ring.entries[row]["process_group"] for pg_id, row in ring.last.items()} if ring else {}
    links = current_links({pg_id: str(name) for pg_id, (name, _) in named.items()}, DEFAULT)
    stale = named.keys() - links.keys()

    size, replica = _world_size(document), 0
    from_probe = declared is not None
    if declared is None:
        config = dict(document.config) if backend.states_members else {}
        if backend.states_members and 0 < size <= number:  # torchft: named by global rank, with replica-local members
            replica, number = divmod(number, size)
        if config and all(name.isdecimal() and len(name) < 10 for name in config):
            links = pair_in_order(document.status.keys() - stale, sorted(config, key=int), links)
        if (
            DEFAULT in config
            and DEFAULT not in links.values()
            and 0 in document.status.keys() - named.keys() - links.keys()
        ):
            links[0] = DEFAULT  # it is made first
        config = {str(name): (str(description), None) for name, description in named.values()} | config
        declared = [Declared(backend if backend.name else NCCL, name, *group) for name, group in config.items()]
    groups = dict(zip((d.name for d in declared), label_groups(number, declared), strict=True))
    links = {pg_id: name for pg_id, name in links.items() if name in groups}
    if document.legacy:
        groups = _distrust_legacy(groups, links, ring)

    own_links = {(backend.name, pg_id): name for pg_id, name in links.items()} if from_probe else {}
    dump = Dump(Rank(number, seen_at, math.inf, sight=Sight.at(seen_at)), size, replica, backend, links=own_links)
    by_id = {pg_id: groups[name] for pg_id, name in links.items()}
    if ring:
        dump = add_entries(dump, document, ring, by_id, training_thread, mixed)
    dump = _add_counters(dump, document, ring, by_id, stale)
    dump = replace(dump, with_p2p=dump.with_p2p.union(by_id[pg_id].label for pg_id in mixed if pg_id in by_id))
    recording = bool(ring or document.status or document.config)
    return replace(dump, rank=replace(dump.rank, groups=tuple(groups.values())), recording=recording)


def _world_size(document: Document) -> int:
    """The world's size. For gloo it is a lower bound, since each new group overwrites the one `pg_config` entry."""
    members = document.config.get(DEFAULT if document.backend.states_members else "", ("", None))[1]
    return 0 if members is None else 1 + (members[-1] if isinstance(members, range) else max(members))


def _distrust_legacy(groups: dict[str, Group], links: Mapping[int, str], ring: Ring | None) -> dict[str, Group]:
    """Marks groups of old formats as not comparable. Before format 2, sends share the collectives' counter, and torch
    2.2 names no members."""
    mixed = {links.get(pg_id) for pg_id in set(ring.pg_id[ring.p2p].tolist())} if ring else set()
    return {
        name: group._replace(comparable=False)
        if name in mixed or (group.members is None and name != DEFAULT)
        else group
        for name, group in groups.items()
    }


def _add_counters(
    dump: Dump, document: Document, ring: Ring | None, by_id: Mapping[int, Group], stale: set[int]
) -> Dump:
    """Places the groups that have counters and no entries."""
    rank, used = dump.rank, ring.last if ring else {}
    # Where the dump lists all that is unfinished, a counter that lags merely trails.
    all_finished = document.entries is not None and not (ring and ring.gapless and document.backend.on_device)
    whole = bool(rank.trace and rank.trace.whole)
    placed, unplaced, busy = {}, [], rank.busy
    for pg_id, counters in document.status.items():
        if pg_id in used or pg_id in stale:
            continue
        position = position_from_counters(counters, all_finished=all_finished)
        if pg_id in by_id and by_id[pg_id].comparable and counters.enqueued >= 0:
            placed[by_id[pg_id].label] = position
        else:
            unplaced.append(position.enqueued)
            busy = busy or position.pending is not None
    if placed or unplaced:
        rank = replace(rank, positions={**rank.positions, **placed}, unplaced=tuple(unplaced), busy=busy)
    if not ring and rank.unfinished:
        rank = replace(rank, idle_seconds=0.0)  # counters have no times, so they cannot show a long wait
    complete = not unplaced and (whole or bool(document.status) or (not ring and not document.legacy))
    return replace(dump, rank=rank, counted=frozenset(placed), complete=complete)
