"""Records when each of a rank's counters last changed.

A group that turns out to be a background thread's can then be left out of the progress after the fact.
"""

from collections.abc import Collection, Hashable, Mapping


class Movement:
    def __init__(self) -> None:
        self.changed_at: Mapping[Hashable, float] = {}  # replaced and never changed, since the sampler reads it too
        self._values: Mapping[Hashable, object] = {}
        self._removed_at = 0.0

    def update(self, values: Mapping[Hashable, object], background: Collection[Hashable], now: float) -> float:
        """Returns when the last one outside `background` changed, came or went."""
        known, times = self._values, self.changed_at
        if values != known:
            if any(key not in values and key not in background for key in known):
                self._removed_at = now
            self.changed_at = {key: times[key] if known.get(key) == value else now for key, value in values.items()}
            self._values = values
        return max([self._removed_at, *(at for key, at in self.changed_at.items() if key not in background)])


class StillGroups:
    """Says when to look for a background thread, because one group stands still while others move. A healthy job does
    that too, so a group that has come back from a pause must stand still twice as long before the next look."""

    def __init__(self) -> None:
        self._looked: dict[Hashable, float] = {}  # by group: the last change that had been seen at the look
        self._patience: dict[Hashable, float] = {}

    def look_is_due(self, changed_at: Mapping[Hashable, float], now: float, delay: float) -> bool:
        """`changed_at` has the groups that are taken for the training thread's."""
        if changed_at.keys() - self._patience.keys():  # nobody has looked at a new group's callers
            self._looked = {}
        self._patience = {group: self._patience.get(group, 0.0) for group in changed_at}
        for group, at in list(self._looked.items()):
            if changed_at.get(group) != at:
                del self._looked[group]
                if group in changed_at:
                    self._patience[group] = max(self._patience[group], 2 * (changed_at[group] - at))
        return bool(self._still(changed_at, now, delay).keys() - self._looked.keys())

    def looked(self, changed_at: Mapping[Hashable, float], now: float, delay: float) -> None:
        self._looked |= self._still(changed_at, now, delay)

    def _still(self, changed_at: Mapping[Hashable, float], now: float, delay: float) -> dict[Hashable, float]:
        return {group: at for group, at in changed_at.items() if now - at >= max(delay, self._patience.get(group, 0))}
