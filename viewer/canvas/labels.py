"""Keeps the labels of edges clear of each other, of boxes and of the titles of frames.

dot makes room for a label, but then shifts it along with its edge, and does not look at what it lands on.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from viewer.canvas.boxes import SMALL_FONT, text_width
from viewer.canvas.scene import Link, Point, Scene

_HEIGHT, _MARGIN, _BOLD = 12, 4, 1.1
_STACK_SHIFT, _FRAME_TITLE_HEIGHT = 6, 18
_BAND_HEIGHT = 32
_STEPS_PER_CURVE = 8


class _Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


class _Taken:
    """The areas in use, kept by horizontal band so that a label is compared only with what lies at its height."""

    def __init__(self) -> None:
        self._bands: dict[int, list[_Area]] = defaultdict(list)

    def add(self, area: _Area) -> None:
        for band in self._bands_of(area):
            band.append(area)

    def claim(self, area: _Area) -> bool:
        """Takes `area` if it is free, and returns whether it was."""
        for band in self._bands_of(area):
            for left, top, right, bottom in band:
                if left < area.right and area.left < right and top < area.bottom and area.top < bottom:
                    return False
        self.add(area)
        return True

    def _bands_of(self, area: _Area) -> list[list[_Area]]:
        return [self._bands[at] for at in range(int(area.top // _BAND_HEIGHT), int(area.bottom // _BAND_HEIGHT) + 1)]


def separate_labels(scene: Scene) -> None:
    """Moves a label that is in the way along its edge, or else leaves it out. A finding's labels choose first."""
    taken = _Taken()
    for box in scene.boxes:
        shift = _STACK_SHIFT if box.stacked else 0
        taken.add(_Area(box.x, box.y, box.x + box.width + shift, box.y + box.height + shift))
    for frame in scene.frames:
        width = text_width(frame.title, SMALL_FONT + 1) * _BOLD + 8
        taken.add(_Area(frame.x, frame.y, frame.x + min(width, frame.width), frame.y + _FRAME_TITLE_HEIGHT))
    labelled = [(link, link.label_at) for link in scene.links if link.label and link.label_at]
    for marked in (True, False):
        crowded = [
            (link, place)
            for link, place in labelled
            if bool(link.mark) is marked and not taken.claim(_area(place, _reach(link)))
        ]
        for link, wanted in crowded:
            link.label_at = _free_place(link, wanted, taken, scene.width)


def _free_place(link: Link, wanted: Point, taken: _Taken, scene_width: float) -> Point | None:
    """Finds a free place for a link's label, beside the edge if possible or else on it."""
    reach = _reach(link)
    path = sorted(_along(link.points[:-1]), key=lambda point: abs(point[1] - wanted[1]))
    for offsets in ((reach, -reach), (0,)):
        for x, y in path:
            for offset in offsets:
                place = round(x + offset, 1), round(y, 1)
                if reach <= place[0] <= scene_width - reach and taken.claim(_area(place, reach)):
                    return place
    return None


def _reach(link: Link) -> float:
    """Returns the distance from the middle of a link's label to its side."""
    return text_width(link.label, SMALL_FONT) * (_BOLD if link.mark else 1) / 2 + _MARGIN


def _area(middle: Point, reach: float) -> _Area:
    x, y = middle
    return _Area(x - reach, y - _HEIGHT / 2, x + reach, y + _HEIGHT / 2)


def _along(points: list[Point]) -> Iterator[Point]:
    """Yields points on a chain of cubic Bézier curves."""
    for at in range(0, len(points) - 3, 3):
        (x0, y0), (x1, y1), (x2, y2), (x3, y3) = points[at : at + 4]
        for step in range(_STEPS_PER_CURVE):
            t = (step + 0.5) / _STEPS_PER_CURVE
            a, b, c, d = (1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3
            yield a * x0 + b * x1 + c * x2 + d * x3, a * y0 + b * y1 + c * y2 + d * y3
