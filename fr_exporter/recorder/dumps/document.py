"""Brings every format version, pickled or JSON, to one shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fr_exporter import backends
from fr_exporter.backends import TORCHCOMMS, UNNAMED, Backend
from fr_exporter.model.rank import Members
from fr_exporter.model.text import clean
from fr_exporter.recorder.dumps.fast_unpickle import Entries, Entry
from fr_exporter.recorder.groups import DEFAULT, compact, parse_members
from fr_exporter.recorder.refusal import Limits, Refused

_LARGEST = 1 << 63


class GroupStatus(NamedTuple):
    """The raw counters of one group, which count sends and receives too. They are -1 until the first update."""

    enqueued: int
    started: int
    completed: int

    def from_one(self) -> "GroupStatus":
        """The same counters from 1. A hook numbers a group's calls from 0."""
        return GroupStatus(self.enqueued + 1, -1, self.completed + 1)


@dataclass(frozen=True)
class Document:
    entries: Sequence[Entry] | None  # None where the key is missing: counters only, or JSON of an empty ring
    config: dict[str, tuple[str, Members | None]]  # name: description, members
    status: dict[int, GroupStatus]  # by process-local id
    backend: Backend
    legacy: bool = False  # before format 2: one counter for collectives, sends and receives, and no group names


def read_document(raw: object, limits: Limits, backend: Backend | None = None) -> Document:
    """Normalises a decoded dump. Unless told which recorder wrote it, it goes by the contents."""
    if isinstance(raw, list) and raw and isinstance(raw[0], dict) and "seq_id" in raw[0]:
        raw = {"entries": raw, "version": "1.0"}  # torch 2.2
    if not isinstance(raw, dict) or not (raw.keys() & {"pg_config", "pg_status"} or _has_entries(raw)):
        raise Refused("not_a_dump", "it has none of a dump's keys")
    entries, config, status = raw.get("entries"), raw.get("pg_config") or {}, raw.get("pg_status") or {}
    if not isinstance(entries, list | Entries | None) or not isinstance(config, dict) or not isinstance(status, dict):
        raise TypeError("`entries` must be a list, and `pg_config` and `pg_status` mappings")
    if len(entries or ()) > limits.entries:
        raise Refused("limit", f"over the limit of {limits.entries} entries (--max-entries)")
    check_groups(max(len(config), len(status)), limits)
    if "seq_id" in (entries or [{}])[0] or any(isinstance(group, list) for group in config.values()):
        return _from_legacy(entries or [], config)
    backend = backend or (TORCHCOMMS if _by_torchcomms(raw) else _backend(entries, config))
    counters = {int(pg_id): _status(own) for pg_id, own in status.items()}
    return Document(
        entries,
        {str(name): (str(group.get("desc", "")), _members(group.get("ranks"))) for name, group in config.items()},
        {pg_id: own.from_one() for pg_id, own in counters.items()} if backend.hooked else counters,
        backend,
    )


def _by_torchcomms(raw: dict[Any, Any]) -> bool:
    """Whether torchcomms wrote it. It names entries as NCCL does, but keeps no counters and retires `scheduled`
    ones."""
    entries, config = raw.get("entries"), raw.get("pg_config")
    if raw.get("pg_status") != {} or not entries or not config or "" in config:
        return False
    return bool(entries[0].get("state") == "scheduled" and entries[0].get("retired"))


def _backend(entries: Sequence[Entry] | None, config: dict[Any, Any]) -> Backend:
    if not entries:
        return backends.GLOO if list(config) == [""] else UNNAMED
    last = entries[-1]
    name = clean(str(last.get("profiling_name", "")).rpartition(":")[0], 16) or backends.NCCL.name
    if not backends.find(name).states_members:
        return backends.find(name, hooked=bool(config) and "" not in config)
    # Only a hook's `op_id` can be behind the number of calls.
    return backends.find(
        name, hooked=last.get("op_id") == last.get("collective_seq_id", 0) + last.get("p2p_seq_id", 0) - 1
    )


def check_groups(count: int, limits: Limits) -> None:
    if count > limits.groups:
        raise Refused("limit", f"over the limit of {limits.groups} groups a rank (--max-groups)")


def _has_entries(raw: dict[Any, Any]) -> bool:
    entries = raw.get("entries")
    if not isinstance(entries, list | Entries):
        return False
    return isinstance(entries[0], dict) and "pg_id" in entries[0] if entries else "version" in raw


def _members(ranks: Any) -> Members | None:
    if isinstance(ranks, str):
        return parse_members(ranks if ranks.startswith("[") else f"[{ranks}]")  # torchcomms writes no brackets
    return compact(ranks or ())


def _status(counters: dict[str, Any]) -> GroupStatus:
    get = counters.get
    return GroupStatus(
        whole(get("last_enqueued_collective", -1)),
        whole(get("last_started_collective", -1)),
        whole(get("last_completed_collective", -1)),
    )


def whole(value: Any) -> int:
    """A counter as an integer. PyTorch's own JSON has them as strings."""
    number = int(value)
    if not -_LARGEST < number < _LARGEST:
        raise ValueError("a counter does not fit 64 bits")
    return number


def _from_legacy(entries: Sequence[Entry], config: dict[Any, Any]) -> Document:
    def name(pg_id: object) -> str:
        return DEFAULT if str(pg_id) == "0" else f"id{pg_id}"  # ids differ between ranks, except the default group's

    renamed = [
        entry
        | {
            "process_group": (name(entry["pg_id"]), ""),
            "collective_seq_id": entry["seq_id"],
            "time_created_ns": entry.get("time_created_ns") or int(entry["time_created_us"]) * 1000,
        }
        for entry in entries
    ]
    groups = {name(pg_id): ("", _members(g.get("ranks") if isinstance(g, dict) else g)) for pg_id, g in config.items()}
    return Document(renamed, groups, {}, backends.NCCL if renamed else UNNAMED, legacy=True)
