"""Works out each group's position for nccl2 and the other backends that `FlightRecorderHook` records."""

from bisect import bisect_right
from collections.abc import Mapping

from fr_exporter.model.rank import Pending, Position
from fr_exporter.recorder.dumps.document import Document, GroupStatus
from fr_exporter.recorder.dumps.fast_unpickle import Entry


def position_from_calls(calls: int | None, status: GroupStatus | None) -> Position | None:
    """`calls` is the number of collectives, where that is known. `status` counts every call of the group.

    Nothing is confirmed, since a counter does not say what finished, and another rank must not be called frozen by it.
    """
    if calls is None:
        return None
    if status is None or status.enqueued != calls:
        return Position(calls, calls if status and status.completed == status.enqueued else None)
    completed = min(status.completed, calls)
    return Position(calls, completed, pending=Pending(completed + 1) if completed < calls else None)


def unshare(device: Document, host: Document, host_calls: Mapping[str, int]) -> set[int]:
    """Gives each half of a mixed group its own numbers, and returns those groups' ids.

    The halves draw on one sequence. A checkpoint's thread calls the host's half beside the training, so the same
    collective has another number on each rank. `host_calls` has that half's own count, by group name.
    """
    shared = device.status.keys() & host.status.keys()
    from_start = bool(host.entries and host.entries[0].get("record_id") == 0)
    for pg_id in shared:
        on_device, on_host = ([e for e in half.entries or () if e["pg_id"] == pg_id] for half in (device, host))
        if not on_device + on_host:
            continue
        device_numbers, host_numbers = _numbers(on_device), _numbers(on_host)
        name = str((on_device + on_host)[0]["process_group"][0])
        host_total = len(host_numbers) if from_start else max(host_calls.get(name, 0), len(host_numbers))
        if on_device:
            last = on_device[-1]["collective_seq_id"]
            since = len(host_numbers) - bisect_right(host_numbers, last)
            _renumber(on_device, device_numbers, last - (host_total - since))
        _renumber(on_host, host_numbers, host_total)
    return shared


def _numbers(entries: list[Entry]) -> list[int]:
    return sorted(entry["collective_seq_id"] for entry in entries if not entry.get("is_p2p"))


def _renumber(entries: list[Entry], numbers: list[int], total: int) -> None:
    evicted = max(total - len(numbers), 0)
    for entry in entries:
        entry["collective_seq_id"] = evicted + bisect_right(numbers, entry["collective_seq_id"])
