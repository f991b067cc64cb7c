"""Places a chain's nodes in columns, the cause on the left, and draws its arrows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fr_exporter.story.cast import Role
from fr_exporter.story.chain import Chain, Node

_FULL_WIDTH, _WIDEST_BOX = 1100, 480
_LINE, _TITLE, _LETTER = 18, 42, 7.2  # pixels, roughly, as page.css sets a box's text
_MOST_LINES = 7
_ACROSS, _DOWN, _LOOP = 56, 14, 44
_HEAD = 3  # between an arrow's tip and its box


class Box(NamedTuple):
    node: Node
    x: int
    y: int
    width: int
    height: int


class Arrow(NamedTuple):
    path: str
    direct: bool


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]


def diagram(chain: Chain) -> Diagram | None:
    if not chain.nodes:
        return None
    levels = sorted({node.level for node in chain.nodes})
    loops = any(chain.nodes[edge.waiter].level == chain.nodes[edge.awaited].level == 0 for edge in chain.edges)
    left = _LOOP if loops else 0
    width = min(_WIDEST_BOX, (_FULL_WIDTH - left + _ACROSS) // len(levels) - _ACROSS)
    heights = [_TITLE + _LINE * min(_lines(node, width), _MOST_LINES) for node in chain.nodes]
    columns = dict.fromkeys(levels, -_DOWN)
    for node, height in zip(chain.nodes, heights, strict=True):
        columns[node.level] += height + _DOWN
    tallest = max(columns.values())
    tops = {level: (tallest - height) // 2 for level, height in columns.items()}
    boxes: list[Box] = []
    for node, height in zip(chain.nodes, heights, strict=True):
        boxes.append(Box(node, left + levels.index(node.level) * (width + _ACROSS), tops[node.level], width, height))
        tops[node.level] += height + _DOWN
    arrows = tuple(Arrow(_path(boxes[edge.waiter], boxes[edge.awaited]), edge.direct) for edge in chain.edges)
    return Diagram(boxes[-1].x + width, tallest, tuple(boxes), arrows)


def _lines(node: Node, width: int) -> int:
    letters = (width - 24) / _LETTER
    if node.role is Role.WAITING:  # the count comes first, and the group's name is cut to one line
        return math.ceil((len(node.doing) + 10) / letters) + bool(node.detail)
    return sum(math.ceil(1.15 * len(text) / letters) for text in (node.doing, node.detail))


def _path(start: Box, end: Box) -> str:
    y1, y2 = start.y + start.height // 2, end.y + end.height // 2
    if start.x == end.x:  # out to the side and back; the two directions of a cycle keep apart
        side, y1, y2 = start.x - (_LOOP + 8 if y1 < y2 else _LOOP * 3 // 4), y1 - 16, y2 + 16
        return f"M{start.x} {y1}C{side} {y1} {side} {y2} {end.x - 10} {y2}H{end.x - _HEAD}"
    if start.x > end.x:
        x1, x2 = start.x, end.x + end.width + _HEAD
    else:  # against the flow, so below the arrows that go with it
        x1, x2, y1, y2 = start.x + start.width, end.x - _HEAD, y1 + 18, y2 + 18
    middle = (x1 + x2) // 2
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2 + (8 if x1 > x2 else -8)} {y2}H{x2}"
