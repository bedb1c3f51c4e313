"""Gives a scene its coordinates. Graphviz sees only numbers and sizes, never a user's text."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from viewer.canvas.boxes import SMALL_FONT, text_width
from viewer.canvas.dot import run_dot
from viewer.canvas.labels import separate_labels
from viewer.canvas.scene import Box, Frame, Link, Point, Scene

_POINTS_PER_INCH = 72
_HEADER = (
    "digraph { graph [ranksep=0.2, nodesep=0.32, newrank=true, nslimit=4, nslimit1=8, mclimit=0.5, labeljust=l]; "
    'node [shape=box, fixedsize=true, label=""]; edge [dir=none];'
)
_ARROW = 6
_LOOP = 36
_FRAME_MARGIN = 14
_EDGE_MARGIN = 6
_PORT_GAP = 12

_cached_dot = lru_cache(maxsize=32)(run_dot)


def lay_out(scene: Scene) -> Scene:
    source = " ".join(_dot_text(scene))
    if scene.boxes and (drawn := _cached_dot(source)):
        _take_coordinates(scene, drawn)
        _straighten_short_edges(scene)
        _keep_edges_in_frames(scene)
    else:
        _lay_out_in_a_column(scene)
    separate_labels(scene)
    ids = " ".join(box.id for box in scene.boxes)
    scene.revision = hashlib.sha256(f"{source} {ids}".encode()).hexdigest()[:16]
    return scene


def _room(width: float, height: float) -> str:
    return f'<<TABLE BORDER="0" FIXEDSIZE="TRUE" WIDTH="{width:.0f}" HEIGHT="{height:.0f}"><TR><TD></TD></TR></TABLE>>'


def _dot_text(scene: Scene) -> Iterator[str]:
    yield _HEADER
    inside: dict[str | None, list[str]] = defaultdict(list)
    for number, box in enumerate(scene.boxes):
        width, height = box.width / _POINTS_PER_INCH, box.height / _POINTS_PER_INCH
        inside[box.frame].append(f"n{number} [width={width:.3f}, height={height:.3f}];")
    for number, frame in reversed(list(enumerate(scene.frames))):
        title = _room(text_width(frame.title, SMALL_FONT + 1) + 8, 10)
        look = f"label={title}; margin={2 if frame.is_heading else _FRAME_MARGIN};"
        inside[frame.parent].append(f"subgraph cluster{number} {{ {look} {' '.join(inside[frame.id])} }}")
    yield from inside[None]
    order = {box.id: number for number, box in enumerate(scene.boxes)}
    for number, link in enumerate(scene.links):
        if link.hidden:
            continue
        # Every edge is laid out downwards, so that one against the order is the one that points up.
        upper, lower = sorted((order[link.source], order[link.target]))
        width = text_width(link.label, SMALL_FONT) + 14 + (_LOOP if upper == lower else 0)
        label = f", label={_room(width, 14)}" if link.label or upper == lower else ""
        weight = 4 if lower - upper == 1 or (link.mark and order[link.source] == upper) else 1
        yield f"n{upper} -> n{lower} [id={number}, weight={weight}{label}];"
    yield "}"


def _take_coordinates(scene: Scene, drawn: dict[str, Any]) -> None:
    _, _, scene.width, scene.height = map(float, drawn["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return round(x, 1), round(scene.height - y, 1)

    for item in drawn.get("objects", []):
        if item["name"].startswith("cluster"):
            frame = scene.frames[int(item["name"].removeprefix("cluster"))]
            left, bottom, right, top = map(float, item["bb"].split(","))
            frame.x, frame.y, frame.width, frame.height = left, scene.height - top, right - left, top - bottom
        else:
            box = scene.boxes[int(item["name"].removeprefix("n"))]
            x, y = point(item["pos"])
            box.x, box.y = x - box.width / 2, y - box.height / 2
    order = {box.id: number for number, box in enumerate(scene.boxes)}
    for item in drawn.get("edges", []):
        link = scene.links[int(item["id"])]
        if link.source == link.target:
            _route_loop(link, scene.boxes[order[link.source]])
            continue
        if "pos" in item:
            points = [point(text) for text in item["pos"].split(";")[0].split()]
            _route(link, points[::-1] if order[link.source] > order[link.target] else points)
        if "lp" in item:
            link.label_at = point(item["lp"])


def _straighten_short_edges(scene: Scene) -> None:
    """Runs each edge that passes no other box from the bottom of its source to the top of its target.

    Inside nested frames dot takes the outer frame for an obstacle, and swings even these edges around it.
    """
    boxes = {box.id: box for box in scene.boxes}
    pairs = {(link.source, link.target) for link in scene.links}
    for link in scene.links:
        source, target = boxes[link.source], boxes[link.target]
        top, bottom = source.y + source.height, target.y
        if not link.points or top + _ARROW >= bottom or (link.target, link.source) in pairs:
            continue
        if any(box.y >= top and box.y + box.height <= bottom for box in scene.boxes):
            continue
        start, end = _port(source, _middle(target)), _port(target, _middle(source))
        first = max(source.x, target.x) + _PORT_GAP
        last = min(source.x + source.width, target.x + target.width) - _PORT_GAP
        if abs(start - end) < 2 * _PORT_GAP and first <= last:
            start = end = min(max((start + end) / 2, first), last)
        # The edge bends only where it is clear of the taller boxes in both rows.
        left, right = sorted((start, end))
        lowest, highest = sorted((_middle(source), _middle(target)))
        if right - left > 3 * _PORT_GAP and all(lowest - 2 <= x <= highest + 2 for x, _ in link.points):
            continue  # dot's diagonal is direct, and leaves more room for the label.
        beside = [box for box in scene.boxes if box.x < right and left < box.x + box.width]
        upper = max([top, *(box.y + box.height for box in beside if box.y < top)])
        lower = min([bottom, *(box.y for box in beside if box.y + box.height > bottom and box.y >= top)])
        if upper + _ARROW >= lower:
            continue
        middle = round((upper + lower - _ARROW) / 2, 1)
        points = [(start, top), (start, top), (start, upper), (start, upper)] if upper > top else [(start, top)]
        points += [(start, middle), (end, middle), (end, lower - _ARROW)]
        if lower < bottom:
            points += [(end, lower - _ARROW), (end, lower - _ARROW), (end, bottom - _ARROW)]
        link.points = [*points, (end, bottom)]
        if link.label_at:
            reach = text_width(link.label, SMALL_FONT) * (1.1 if link.mark else 1) / 2 + 7
            link.label_at = (left - reach if end < start - _PORT_GAP else right + reach, middle + 2)


def _middle(box: Box) -> float:
    return box.x + box.width / 2


def _port(box: Box, towards: float) -> float:
    """Returns where an edge meets a box: off its middle towards the other end, so that edges fan out."""
    most = box.width / 2 - _PORT_GAP
    return round(_middle(box) + min(max((towards - _middle(box)) / 4, -most), most), 1)


def _keep_edges_in_frames(scene: Scene) -> None:
    """Pulls each edge into the innermost outline that holds both of its ends. No box lies in a frame's margin."""
    frames = {frame.id: frame for frame in scene.frames}

    def outlines(inside: str | None) -> Iterator[Frame]:
        while inside is not None:
            if not frames[inside].is_heading:
                yield frames[inside]
            inside = frames[inside].parent

    around = {box.id: list(outlines(box.frame)) for box in scene.boxes}
    for link in (link for link in scene.links if link.source != link.target):
        left, right = 0.0, scene.width
        if frame := next((frame for frame in around[link.source] if frame in around[link.target]), None):
            left, right = frame.x + _EDGE_MARGIN, frame.x + frame.width - _EDGE_MARGIN
            link.points = [(min(max(x, left), right), y) for x, y in link.points]
        if link.label_at:
            reach = text_width(link.label, SMALL_FONT) / 2
            link.label_at = (min(max(link.label_at[0], left + reach), right - reach), link.label_at[1])


def _route_loop(link: Link, box: Box) -> None:
    """Routes a self-loop wider than dot would, because dot's loop is easy to miss."""
    x, y = box.x + box.width, box.y + box.height / 2
    _route(link, [(x, y + 7), (x + 2 * _LOOP, y + 44), (x + 2 * _LOOP, y - 44), (x + 1, y - 7)])
    link.label_at = (x + 1.5 * _LOOP + 8 + text_width(link.label, SMALL_FONT) / 2, y)


def _route(link: Link, points: list[Point]) -> None:
    """Stops the path short of its end, to leave room for the arrow."""
    tip = points[-1]
    before = next((point for point in reversed(points) if point != tip), (tip[0], tip[1] - 1))
    dx, dy = tip[0] - before[0], tip[1] - before[1]
    scale = _ARROW / (dx * dx + dy * dy) ** 0.5
    link.points = [*points[:-1], (round(tip[0] - dx * scale, 1), round(tip[1] - dy * scale, 1)), tip]


def _lay_out_in_a_column(scene: Scene) -> None:
    """Stacks the boxes in their order, for when dot gives up.

    Forward edges are arcs on the left, and backward edges are arcs on the right.
    """
    margin, gap = 220, 34
    widest = max((box.width for box in scene.boxes), default=0)
    top = 0.0
    for box in scene.boxes:
        box.x, box.y = margin + (widest - box.width) / 2, top
        top += box.height + gap
    scene.width, scene.height, scene.frames = widest + 2 * margin, top, []
    placed = {box.id: (number, box) for number, box in enumerate(scene.boxes)}
    for link in scene.links:
        (start, source), (end, target) = placed[link.source], placed[link.target]
        if end == start + 1:
            x, y = source.x + source.width / 2, source.y + source.height
            _route(link, [(x, y), (x, y + 8), (x, target.y - 8), (x, target.y)])
            link.label_at = (x + 8 + text_width(link.label, SMALL_FONT) / 2, y + gap / 2)
        elif not link.hidden:
            reach = min(margin, 40 + 6 * abs(end - start))
            outer = margin - reach if end > start else margin + widest + reach
            x1, x2 = (box.x + (0 if end > start else box.width) for box in (source, target))
            y1, y2 = source.y + source.height - 4, target.y + 4
            _route(link, [(x1, y1), (outer, y1), (outer, y2), (x2, y2)])
