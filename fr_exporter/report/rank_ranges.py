"""Writes a list of ranks as ranges, such as 0-7, 12."""

from collections.abc import Sequence

_SHORTEST_STRIDE = 6


def fold(ranks: Sequence[int], limit: int = 40) -> str:
    """Writes ranks as `0-3, 8`, or as `5-1021 every 8` for a mesh's stride. `limit` bounds the cost."""
    numbers = ranks if isinstance(ranks, range) else sorted(ranks)
    text, start = "", 0
    while start < len(numbers):
        end = start + 1
        step = numbers[end] - numbers[start] if end < len(numbers) else 1
        while end < len(numbers) and numbers[end] - numbers[end - 1] == step:
            end += 1
        if step != 1 and end - start < _SHORTEST_STRIDE:
            end = start + 1
        part = str(numbers[start])
        if end - start > 1:
            part += f"-{numbers[end - 1]}" + ("" if step == 1 else f" every {step}")
        if text and len(text) + len(part) + 2 > limit:
            return f"{text}, …"
        text, start = f"{text}, {part}" if text else part, end
    return text


def named(ranks: Sequence[int], limit: int = 40) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {fold(ranks, limit)}"
