"""A small, self-contained picture of some nodes, for a panel or a report."""

from collections.abc import Iterable, Mapping

from fxlens.model import Graph
from planners.findings import Finding
from viewer.canvas import scope
from viewer.canvas.overlay import Overlay
from viewer.canvas.picture import Picture, folded_inputs
from viewer.canvas.scene import Mark, Scene

_MOST_UNFOLDED = 30


def focus_scene(
    graph: Graph,
    names: Iterable[str],
    depth: int = 1,
    finding: Finding | None = None,
    marks: Mapping[str, Mark] | None = None,
) -> Scene:
    """Lays out the named nodes and their neighbours. However many there are, the scene stays small."""
    position = graph.index.position
    centre = [position[name] for name in names if name in position]
    folding = scope.around(graph, centre, depth, folded_inputs(graph), finding, _MOST_UNFOLDED)
    overlay = Overlay(highlighted=finding, marks=marks or {}, fade_others=bool(finding or marks))
    stretches = {part.id for part in folding.root.parts if not isinstance(part, int) and part.kind == "stretch"}
    return Picture(folding).scene(stretches, overlay)
