"""Folds a sequence of nodes into nested groups.

A group is always one stretch of the order. So folding never shows a cycle that the graph does not have.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from fxlens.model import Graph

_Key = TypeVar("_Key")

MOST_PARTS = 40
_MOST_OUTERMOST = 10
_MOST_LAYERS = 10
_SMALLEST_GROUP = 4
_LANDMARK_SHARE = 1 / 8
_LOOSE_NODES_BETWEEN_LAYERS = 8
_DEEPEST_PATH = 24
_STEP = re.compile(r"\.(?!\d+(?:\.|$))")  # layers.0 is one step of a path.
_START_IN_ID = re.compile(r":(\d{1,12})-")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")


@dataclass(eq=False)
class Group:
    """A group holds the slots from `start` up to `stop`. A slot is a place in the folded sequence."""

    kind: str
    label: str
    start: int
    stop: int
    make_parts: Callable[[], list[Part]]
    layers: int = 1
    depth: int = 0

    @property
    def id(self) -> str:
        return f"{self.kind}{self.depth or ''}:{self.start}-{self.stop}"

    @cached_property
    def parts(self) -> list[Part]:
        return self.make_parts()


Part = Group | int


def first_slot(part: Part) -> int:
    return part.start if isinstance(part, Group) else part


def _stop(part: Part) -> int:
    return part.stop if isinstance(part, Group) else part + 1


class Folding:
    """The groups of the nodes at `positions`. The nodes at `pinned` stay outside every group.

    `left_out` counts the inputs and the users of the node at a position that belong in the picture but did not fit.
    """

    def __init__(
        self,
        graph: Graph,
        positions: Sequence[int],
        pinned: Collection[int] = (),
        left_out: Callable[[int], tuple[int, int]] = lambda _: (0, 0),
    ) -> None:
        self.graph = graph
        self.left_out = left_out
        self.positions = positions
        self.nodes = [graph.nodes[position] for position in positions]
        self.slot = {position: slot for slot, position in enumerate(positions)}
        self._paths = {
            module: tuple(_STEP.split(module, _DEEPEST_PATH)) if module else ()
            for module in {node.module for node in self.nodes}
        }
        size = len(positions)
        make_parts = partial(self._around, pinned) if pinned else self._outermost
        self.root = Group("root", graph.name, 0, size, make_parts)

    def groups_around(self, slot: int) -> list[Group]:
        """Returns the groups that hold `slot`, from the outermost inwards, without the root."""
        groups: list[Group] = []
        part: Part = self.root
        while isinstance(part, Group):
            groups.append(part)
            part = part.parts[bisect_right(part.parts, slot, key=first_slot) - 1]
        return groups[1:]

    def way_to(self, group_id: str) -> list[str]:
        """Returns the ids of the groups around `group_id`, outermost first; none if there is no such group."""
        start = _START_IN_ID.search(group_id)
        if not start or int(start[1]) >= self.root.stop:
            return []
        around = [group.id for group in self.groups_around(int(start[1]))]
        return around[: around.index(group_id)] if group_id in around else []

    def _outermost(self) -> list[Part]:
        """Folds the loose nodes before and after a large model's layers too, so that it fits on one screen."""
        parts = self._by_module(0, len(self.nodes), 0)
        has_landmark = any(_is_landmark(len(self.nodes) * _LANDMARK_SHARE, part) for part in parts)
        return self._bounded(parts, _MOST_OUTERMOST) if has_landmark and len(self.nodes) > MOST_PARTS else parts

    def _around(self, pinned: Collection[int]) -> list[Part]:
        parts: list[Part] = []
        for is_pinned, start, stop in _runs([position in pinned for position in self.positions], 0):
            if is_pinned or stop - start < 3:
                parts += range(start, stop)
            else:
                parts.append(self._stretch("gap", start, stop, partial(self._by_module, start, stop, 0)))
        return self._bounded(parts)

    def _by_module(self, start: int, stop: int, depth: int) -> list[Part]:
        modules = [node.module for node in self.nodes[start:stop]]
        paths = {module: self._paths[module] for module in set(modules)}
        known = [path for path in paths.values() if path]
        while known and len({path[: depth + 1] for path in known}) == 1 and len(known[0]) > depth:
            depth += 1
        steps = {module: path[: depth + 1] if len(path) > depth else None for module, path in paths.items()}
        parts: list[Part] = []
        for path, first, last in _bridged(_runs([steps[module] for module in modules], start)):
            if path is None or last - first < _SMALLEST_GROUP:
                parts += range(first, last)
            else:
                inside = partial(self._by_module, first, last, depth + 1)
                parts.append(Group("module", path[-1], first, last, inside, depth=depth + 1))
        if len(parts) == 1 and isinstance(parts[0], Group):
            return parts[0].parts
        return self._bounded(self._fold_loose_nodes(self._stack_layers(parts)))

    def _stack_layers(self, parts: list[Part]) -> list[Part]:
        stacked: list[Part] = []
        at = 0
        while at < len(parts):
            end = at
            for ahead in range(at + 1, len(parts)):
                if ahead - end > _LOOSE_NODES_BETWEEN_LAYERS or not isinstance(layer := parts[end], Group):
                    break
                if isinstance(other := parts[ahead], Group):
                    if not self._alike(layer, other):
                        break
                    end = ahead
            stacked.append(parts[at] if end == at else _stack(parts[at : end + 1]))
            at = end + 1
        return stacked

    def _alike(self, one: Group, other: Group) -> bool:
        names = _NUMBERED.fullmatch(one.label), _NUMBERED.fullmatch(other.label)
        if not names[0] or not names[1] or names[0][1] != names[1][1] or abs(int(names[0][2]) - int(names[1][2])) != 1:
            return False
        sizes = sorted(group.stop - group.start for group in (one, other))
        ops = [{node.target for node in self.nodes[group.start : group.stop]} for group in (one, other)]
        return sizes[0] >= 0.7 * sizes[1] and len(ops[0] & ops[1]) >= 0.7 * len(ops[0] | ops[1])

    def _fold_loose_nodes(self, parts: list[Part]) -> list[Part]:
        folded: list[Part] = []
        for is_group, run in groupby(parts, key=lambda part: isinstance(part, Group)):
            members = list(run)
            folded += members if is_group else self._by_likeness(first_slot(members[0]), _stop(members[-1]))
        return folded

    def _by_likeness(self, start: int, stop: int) -> list[Part]:
        """Groups nodes that have no module path by repeated blocks, or else by their source lines."""
        if stop - start <= MOST_PARTS:
            return list(range(start, stop))
        repeat = longest_repeat([node.target or node.op for node in self.nodes[start:stop]])
        if repeat and repeat.period * repeat.times * 4 >= stop - start:
            first = start + repeat.start
            last = first + repeat.period * repeat.times
            blocks: list[Part] = [
                Group("block", f"block {number}", at, at + repeat.period, partial(self._block, at, repeat.period))
                for number, at in enumerate(range(first, last, repeat.period))
            ]
            return [*self._by_likeness(start, first), _stack(blocks), *self._by_likeness(last, stop)]
        parts: list[Part] = []
        for source, first, last in _runs([node.source for node in self.nodes[start:stop]], start):
            if source is None or last - first < _SMALLEST_GROUP or last - first == stop - start:
                parts += range(first, last)
            else:
                label = source.code or str(source)
                parts.append(Group("line", label, first, last, partial(self._block, first, last - first)))
        return parts

    def _block(self, start: int, size: int) -> list[Part]:
        return self._bounded(self._by_likeness(start, start + size))

    def _bounded(self, parts: list[Part], most: int = MOST_PARTS) -> list[Part]:
        """Wraps parts in stretches until few enough remain. A large stack or module stays in sight between them."""
        if len(parts) <= most:
            return parts
        large = (_stop(parts[-1]) - first_slot(parts[0])) * _LANDMARK_SHARE
        runs = [(stays, list(run)) for stays, run in groupby(parts, key=partial(_is_landmark, large))]
        if not any(stays for stays, _ in runs):
            return self._evenly_wrapped(parts)
        bounded: list[Part] = []
        for stays, run in runs:
            if stays or len(run) < _SMALLEST_GROUP:
                bounded += run
            else:
                bounded.append(
                    self._stretch("stretch", first_slot(run[0]), _stop(run[-1]), partial(self._bounded, run))
                )
        return bounded

    def _evenly_wrapped(self, parts: list[Part]) -> list[Part]:
        while len(parts) > MOST_PARTS:
            size = MOST_PARTS // 2
            runs = [parts[at : at + size] for at in range(0, len(parts), size)]
            parts = [
                self._stretch("stretch", first_slot(run[0]), _stop(run[-1]), run.copy) if len(run) > 1 else run[0]
                for run in runs
            ]
        return parts

    def _stretch(self, kind: str, start: int, stop: int, make_parts: Callable[[], list[Part]]) -> Group:
        return Group(kind, f"{self.nodes[start].name} … {self.nodes[stop - 1].name}", start, stop, make_parts)


def _is_landmark(large: float, part: Part) -> bool:
    return isinstance(part, Group) and part.kind in ("stack", "module") and part.stop - part.start >= large


def _stack(parts: list[Part]) -> Group:
    """Makes one group of alike layers and the loose nodes between them. A tall stack opens into shorter ones."""
    places = [at for at, part in enumerate(parts) if isinstance(part, Group)]
    labels = [part.label for part in parts if isinstance(part, Group)]

    def make_parts() -> list[Part]:
        size = 1
        while len(places) > size * _MOST_LAYERS:
            size *= 4 if size == 1 else 5
        inner: list[Part] = []
        for at in range(0, len(places), size):
            run = places[at : at + size]
            following = places[at + size] if at + size < len(places) else len(parts)
            inner += [_stack(parts[run[0] : run[-1] + 1]) if len(run) > 1 else parts[run[0]]]
            inner += parts[run[-1] + 1 : following]
        return inner

    last_number = _NUMBERED.fullmatch(labels[-1])
    label = f"{labels[0]}–{last_number[2] if last_number else labels[-1]}"
    return Group("stack", label, first_slot(parts[0]), _stop(parts[-1]), make_parts, layers=len(places))


def _runs(keys: Sequence[_Key], start: int) -> Iterator[tuple[_Key, int, int]]:
    for key, run in groupby(keys):
        stop = start + len(list(run))
        yield key, start, stop
        start = stop


def _bridged(runs: Iterator[tuple[_Key | None, int, int]]) -> list[tuple[_Key | None, int, int]]:
    """Joins two runs of one key across a short one between, such as a node that a pass inserted."""
    joined: list[tuple[_Key | None, int, int]] = []
    for key, start, stop in runs:
        if key is not None and len(joined) > 1 and joined[-2][0] == key and start - joined[-1][1] < _SMALLEST_GROUP:
            start = joined[-2][1]
            del joined[-2:]
        joined.append((key, start, stop))
    return joined


_SHORTEST_LAYER = 10
_PROBE_LENGTHS = (8, 32, 128, 512)
_CODE_POINTS = 0x110000


class Repeat(NamedTuple):
    start: int
    period: int
    times: int


def longest_repeat(ops: Sequence[str]) -> Repeat | None:
    """Finds the longest stretch of `ops` that repeats one sequence at least twice.

    A few probes are looked up again further on, and each distance found is grown both ways.
    """
    codes: dict[str, str] = {}
    text = "".join([codes.get(op) or codes.setdefault(op, chr(len(codes) % _CODE_POINTS)) for op in ops])
    found = []
    for at in {len(text) * eighth // 8 for eighth in range(1, 7)}:
        for again in {text.find(text[at : at + length], at + _SHORTEST_LAYER) for length in _PROBE_LENGTHS} - {-1}:
            before = _common_prefix(text[:at][::-1], text[:again][::-1])
            after = _common_prefix(text[at:], text[again:])
            period = again - at
            if (times := (before + after) // period + 1) > 1:
                found.append(Repeat(at - before, period, times))
    return max(found, key=lambda repeat: (repeat.period * (repeat.times - 1), -repeat.start), default=None)


def _common_prefix(left: str, right: str) -> int:
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left[low:middle] == right[low:middle] else (low, middle - 1)
    return low
