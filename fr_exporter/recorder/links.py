"""`pg_status` is keyed by a process-local id, and only entries say which group an id is."""

from collections.abc import Collection, Mapping


def current_links(seen: Mapping[int, str], default: str) -> dict[int, str]:
    """Without the groups of an earlier `init_process_group` in the same process, whose names recur under new ids."""
    first = max((pg_id for pg_id, name in seen.items() if name == default), default=-1)
    newest = {name: pg_id for pg_id, name in sorted(seen.items())}
    reused = first > min((pg_id for pg_id, name in seen.items() if name == default), default=first)
    return {pg_id: name for name, pg_id in newest.items() if not reused or pg_id >= first}


def pair_in_order(ids: Collection[int], names: list[str], known: Mapping[int, str]) -> dict[int, str]:
    """Ids rise in the order of creation, as `names` do. Trusted only where all pair up and no known link objects."""
    if len(ids) == len(names):
        paired = dict(zip(sorted(ids), names, strict=True))
        if all(paired.get(pg_id, name) == name for pg_id, name in known.items()):
            return paired | dict(known)
    return dict(known)
