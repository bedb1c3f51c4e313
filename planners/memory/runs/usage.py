"""The peak and the curves that a list of allocations gives. Each function is linear, and knows no graph.

Time is counted in allocations: "moment i" is just after allocation i was made.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import get_args

from msgspec import Struct

from fxlens.model.runs import Allocation, Category
from fxlens.model.sizes import format_bytes

CATEGORIES: tuple[Category, ...] = get_args(Category)
CATEGORY_NAMES: dict[Category, str] = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "activations": "activations",
    "temporaries": "temporaries",
    "communication": "communication buffers",
    "other": "other",
}


class Peak(Struct):
    """The first moment at which a device is at its fullest."""

    device: str
    bytes: int
    moment: int
    node: int | None
    """None if the device was at its fullest before the record began."""
    by_category: dict[Category, int]
    """It has every category, and adds up to `bytes`."""


class Curve(Struct):
    """The bytes alive on one device at each node. A node that allocates counts with its fullest moment."""

    total: Sequence[int]
    by_category: dict[Category, Sequence[int]]
    """Only the categories that occur. At each node they add up to `total`."""
    moments: Sequence[int]
    """For each node its fullest moment, or -1 if it allocates nothing on this device."""


def totals(allocations: Sequence[Allocation]) -> list[int]:
    """For each moment, the bytes alive on the device of the allocation that was just made."""
    freed: dict[int, list[Allocation]] = defaultdict(list)
    alive: dict[str, int] = defaultdict(int)
    found = []
    for moment, made in enumerate(allocations):
        for gone in freed.pop(moment, ()):
            alive[gone.device] -= gone.bytes
        alive[made.device] += made.bytes
        found.append(alive[made.device])
        if made.freed_before is not None:
            freed[made.freed_before].append(made)
    return found


def peaks(allocations: Sequence[Allocation]) -> list[Peak]:
    """Gives the peak of each device, the fullest first.

    >>> made = [Allocation(8, "cpu", 0, freed_before=2), Allocation(4, "cpu", 1), Allocation(6, "cpu", 2)]
    >>> [(peak.bytes, peak.node) for peak in peaks(made)]
    [(12, 1)]
    """
    highest: dict[str, tuple[int, int]] = {}
    for moment, (made, total) in enumerate(zip(allocations, totals(allocations), strict=True)):
        if made.device not in highest or total > highest[made.device][0]:
            highest[made.device] = total, moment
    found = {
        device: Peak(device, total, moment, allocations[moment].node, dict.fromkeys(CATEGORIES, 0))
        for device, (total, moment) in highest.items()
    }
    for index, made in enumerate(allocations):
        peak = found[made.device]
        if index <= peak.moment and (made.freed_before is None or made.freed_before > peak.moment):
            peak.by_category[made.category] += made.bytes
    return sorted(found.values(), key=lambda peak: -peak.bytes)


def alive_at_moment(allocations: Sequence[Allocation], moment: int, device: str) -> list[Allocation]:
    return [
        made
        for made in allocations[: moment + 1]
        if made.device == device and (made.freed_before is None or made.freed_before > moment)
    ]


def alive_across(allocations: Iterable[Allocation], node: int, device: str) -> list[Allocation]:
    """What was made before the node, and was still alive when the node began."""
    return [
        made
        for made in allocations
        if made.device == device
        and (made.node is None or made.node < node)
        and (made.last_node is None or made.last_node >= node)
    ]


def alive_at_node(allocations: Sequence[Allocation], curve: Curve, node: int, device: str) -> list[Allocation]:
    """The allocations that add up to `curve.total[node]`."""
    moment = curve.moments[node]
    return alive_across(allocations, node, device) if moment < 0 else alive_at_moment(allocations, moment, device)


def bytes_by_category(allocations: Iterable[Allocation]) -> Counter[Category]:
    found: Counter[Category] = Counter()
    for made in allocations:
        found[made.category] += made.bytes
    return found


def categories_in_words(sizes: Mapping[Category, int]) -> str:
    return ", ".join(f"{CATEGORY_NAMES[name]} {format_bytes(sizes[name])}" for name in CATEGORIES if sizes.get(name))


def curves(allocations: Sequence[Allocation], node_count: int) -> dict[str, Curve]:
    """Gives each device's curve over `node_count` nodes."""
    levels = totals(allocations)
    groups: dict[str, dict[Category, list[int]]] = defaultdict(lambda: defaultdict(list))
    fullest: dict[str, array[int]] = defaultdict(lambda: array("q", [-1]) * node_count)
    for moment, made in enumerate(allocations):
        groups[made.device][made.category].append(moment)
        if made.node is not None:
            moments = fullest[made.device]
            if moments[made.node] < 0 or levels[moment] > levels[moments[made.node]]:
                moments[made.node] = moment
    found = {}
    for device, members in groups.items():
        moments = fullest[device]
        layers = {name: _layer(allocations, members[name], moments) for name in CATEGORIES if name in members}
        found[device] = Curve(array("q", map(sum, zip(*layers.values(), strict=True))), layers, moments)
    return found


def _layer(allocations: Sequence[Allocation], members: list[int], moments: Sequence[int]) -> Sequence[int]:
    """The curve of some allocations alone: by moment at the nodes that allocate, and by node at the others."""
    by_moment, by_node = [0] * (len(allocations) + 1), [0] * (len(moments) + 1)
    for index in members:
        made = allocations[index]
        by_moment[index] += made.bytes
        by_node[made.node or 0] += made.bytes
        if made.freed_before is not None:
            by_moment[made.freed_before] -= made.bytes
        if made.last_node is not None:
            by_node[made.last_node + 1] -= made.bytes
    at_moment = list(accumulate(by_moment))
    pairs = zip(moments, accumulate(by_node), strict=False)
    return array("q", [level if moment < 0 else at_moment[moment] for moment, level in pairs])
