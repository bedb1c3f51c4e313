"""Hides the far edges of hubs.

A mask that every layer reads, or the output of a training graph, would bury the picture in lines.
"""

from collections import Counter
from collections.abc import Mapping

from viewer.canvas.scene import Link

_HUB_DEGREE = 8
_MOST_LINKS = 600

Ends = tuple[int, int]
"""The numbers of a link's source and target among the boxes."""


def hide_hub_links(links: Mapping[Ends, Link]) -> dict[Ends, int]:
    """Returns the hidden links, each with the end that is the hub."""
    leaving: Counter[int] = Counter()
    entering: Counter[int] = Counter()
    fan_out, fan_in = Counter(source for source, _ in links), Counter(target for _, target in links)
    hubs = {}
    for rank, (source, target) in enumerate(sorted(links, key=lambda ends: abs(ends[0] - ends[1]))):
        leaving[source] += 1
        entering[target] += 1
        if links[source, target].mark:
            continue
        # The nearest links stay, and so does each box's first, to keep the hub in its place.
        if fan_out[source] > _HUB_DEGREE and leaving[source] > 2 and entering[target] > 1:
            hubs[source, target] = source
        elif (fan_in[target] > _HUB_DEGREE and entering[target] > 2) or rank >= _MOST_LINKS:
            hubs[source, target] = target
    for ends in hubs:
        links[ends].hidden = True
    return hubs
