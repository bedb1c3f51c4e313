"""Hides the far edges of hubs.

A mask that every layer reads, or the output of a training graph, would bury the picture in lines.
"""

from collections import Counter

from fxlens.wording import counted
from viewer.canvas.scene import Box, Link

_HUB_DEGREE = 8
_MOST_LINKS = 600


def hide_hub_links(boxes: list[Box], links: list[Link]) -> None:
    order = {box.id: at for at, box in enumerate(boxes)}
    leaving: Counter[str] = Counter()
    entering: Counter[str] = Counter()
    fan_out, fan_in = Counter(link.source for link in links), Counter(link.target for link in links)
    hidden: Counter[str] = Counter()
    for rank, link in enumerate(sorted(links, key=lambda link: abs(order[link.source] - order[link.target]))):
        leaving[link.source] += 1
        entering[link.target] += 1
        if link.mark:
            continue
        # The nearest links stay, and so does each box's first, to keep the hub in its place.
        if fan_out[link.source] > _HUB_DEGREE and leaving[link.source] > 2 and entering[link.target] > 1:
            hub = link.source
        elif (fan_in[link.target] > _HUB_DEGREE and entering[link.target] > 2) or rank >= _MOST_LINKS:
            hub = link.target
        else:
            continue
        link.hidden = True
        hidden[hub] += 1
    for hub, number in hidden.items():
        box = boxes[order[hub]]
        edges = f"+{counted(number, 'edge')}"
        box.rows.append((f"{edges}, shown when selected" if box.node else edges, ""))
