"""When the GPU reached one group's collectives, in a few numbers that can be compared with the other members'.

One arrival is known only to within the time between two looks. The error has no bias, so it fades in a mean.
"""

from typing import Any

_BLOCKS = 64
_SPAN_SECONDS = 30.0  # that the blocks cover at least, once they are that many
_LONGEST_BLOCK_SECONDS = 8.0


class Arrivals:
    def __init__(self) -> None:
        self._stride = 1
        self._first = 0  # the number of the first block
        self._means: list[float] = []
        self._open: list[float] = []  # the block in the making, as its first time and the sum of the offsets from it
        self._held: tuple[int, float] | None = None  # a later call may share its number
        self._next = 0

    def add(self, number: int, time: float) -> None:
        """In the order of the calls, numbered from 1."""
        if self._held and self._held[0] != number:
            self._count(self._held[0] - 1, self._held[1])
        self._held = (number, time)

    def published(self, origin: float) -> dict[str, Any] | None:
        times = [round(mean - origin, 5) for mean in self._means]
        return {"first": self._first, "stride": self._stride, "times": times} if times else None

    def _count(self, index: int, time: float) -> None:
        slowed = self._stride > 1 and self._open and time - self._open[0] > _LONGEST_BLOCK_SECONDS
        if index != self._next or slowed:  # a block with a hole in it would compare different collectives
            self._stride, self._first, self._means, self._open = 1, index, [], []
        self._next = index + 1
        began, total = self._open or (time, 0.0)
        self._open = [began, total + time - began]
        if self._next % self._stride == 0:
            self._means.append(began + self._open[1] / self._stride)
            self._open = []
            self._make_room()

    def _make_room(self) -> None:
        means = self._means
        if len(means) <= _BLOCKS:
            return
        if means[-1] - means[0] < _SPAN_SECONDS and (self._first + len(means)) % 2 == 0:
            paired = means[self._first % 2 :]
            self._means = [(a + b) / 2 for a, b in zip(paired[::2], paired[1::2], strict=True)]
            self._first, self._stride = (self._first + 1) // 2, 2 * self._stride
        else:
            self._first, self._means = self._first + 1, means[1:]
