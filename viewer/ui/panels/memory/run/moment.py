"""The moment of a run that the page shows: the selected node, or else the peak."""

from collections.abc import Mapping
from dataclasses import dataclass

from fxlens.model import Graph
from fxlens.model.runs import Allocation, Category
from fxlens.model.sizes import format_bytes
from planners.memory.runs.profile import RunMemory, alive_at
from planners.memory.runs.usage import CATEGORY_NAMES, Peak, alive_at_moment
from viewer.charts.run import CATEGORY_COLOURS, peak_on
from viewer.text import shorten
from viewer.ui.kit.context import RUN_DEVICE, Context
from viewer.ui.kit.tree import Tree, tag


@dataclass
class Moment:
    context: Context
    graph: Graph
    memory: RunMemory
    peak: Peak
    """The peak of the device that is shown."""
    selected: int | None

    @classmethod
    def of(cls, context: Context, memory: RunMemory) -> "Moment":
        peak = peak_on(memory, context.view.options.get(RUN_DEVICE))
        return cls(context, context.outer_graph, memory, peak, None if context.position < 0 else context.position)

    @property
    def is_peak(self) -> bool:
        return self.selected in (None, self.peak.node or 0)

    @property
    def key(self) -> tuple[str, int | None]:
        return self.peak.device, None if self.is_peak else self.selected

    @property
    def name(self) -> str:
        return "the peak" if self.is_peak else shorten(self.graph.nodes[self.selected or 0].name, 28)

    @property
    def bytes(self) -> int:
        return self.peak.bytes if self.is_peak else self.memory.curves[self.peak.device].total[self.selected or 0]

    def alive(self) -> list[Allocation]:
        """Returns the blocks that are alive at this moment, the largest first."""

        def find() -> list[Allocation]:
            assert self.graph.run
            if self.is_peak:
                found = alive_at_moment(self.graph.run.allocations, self.peak.moment, self.peak.device)
            else:
                found = alive_at(self.graph, self.memory, self.selected or 0, self.peak.device)
            return sorted(found, key=lambda made: -made.bytes)

        return self.context.cached(("alive in the run", self.key), find)


def category_bar(sizes: Mapping[Category, int], full: int) -> Tree:
    """Builds a bar in the plot's colours, whose whole width stands for `full` bytes."""
    parts = (
        tag(
            "span",
            style=f"width:{100 * size / max(full, 1):.2f}%;background:{colour}",
            title=f"{CATEGORY_NAMES[name]} {format_bytes(size)}",
        )
        for name, colour in CATEGORY_COLOURS.items()
        if (size := sizes.get(name))
    )
    return tag("span.bar", *parts)
