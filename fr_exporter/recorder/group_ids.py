"""Maps the process-local ids of `pg_status` to process groups, which only entries can do."""

from collections.abc import Collection, Mapping


def current_links(seen: Mapping[int, str], default: str) -> dict[int, str]:
    """The links of the current world. An earlier `init_process_group` left the same names under other ids."""
    first = max((pg_id for pg_id, name in seen.items() if name == default), default=-1)
    newest = {name: pg_id for pg_id, name in sorted(seen.items())}
    reused = first > min((pg_id for pg_id, name in seen.items() if name == default), default=first)
    return {pg_id: name for name, pg_id in newest.items() if not reused or pg_id >= first}


def pair_in_order(ids: Collection[int], names: list[str], known: Mapping[int, str]) -> dict[int, str]:
    """Pairs ids with names in the order of creation. It is trusted only if all pair up and no known link objects."""
    if len(ids) == len(names):
        paired = dict(zip(sorted(ids), names, strict=True))
        if all(paired.get(pg_id, name) == name for pg_id, name in known.items()):
            return paired | dict(known)
    return dict(known)
