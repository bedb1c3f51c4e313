"""Turns whatever graph object a user holds into a bundle."""

import os
import pickle
import sys
from typing import Any

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import with_tangents


def save(graphs: Any, path: str | os.PathLike[str]) -> None:
    """Writes a Bundle, a Graph, or a live GraphModule, fx.Graph, ExportedProgram or networkx graph. Never weights.

    A file that is already at `path` is replaced only once the new one is complete.
    """
    fxl.write(Bundle([graphs]) if isinstance(graphs, Graph) else bundle_of(graphs), path)


def bundle_of(live: Any) -> Bundle:
    """Makes a bundle of a GraphModule, fx.Graph, ExportedProgram, networkx graph or list of scheduler nodes."""
    if isinstance(live, Bundle):
        return live
    if isinstance(live, Graph):
        return Bundle([live], live.name)
    classes = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(live).__mro__}
    if "networkx.Graph" in classes:
        return _of_networkx(live)
    if "torch.ExportedProgram" in classes:
        from fxlens.capturing.fx_graphs import exported_graph

        return Bundle([exported_graph(live)], "ExportedProgram")
    if classes & {"torch.GraphModule", "torch.Graph"}:
        from fxlens.capturing.fx_graphs import fx_graph

        return Bundle([with_tangents(fx_graph(live))], type(live).__name__)
    if isinstance(live, (list, tuple)) and live and all(hasattr(node, "unmet_dependencies") for node in live):
        return _of_scheduler_nodes(list(live))
    cause = "this is no GraphModule, fx.Graph, ExportedProgram, networkx graph or list of scheduler nodes."
    if "torch.Module" in classes:
        cause = "this module has no graph yet. Pass it to torch.export.export, or compile it under fxlens.capture."
    raise Unreadable(type(live).__name__, cause)


def _of_scheduler_nodes(nodes: list[Any]) -> Bundle:
    from fxlens.capturing.scheduler_graphs import scheduler_graph

    lowering = sys.modules["torch._inductor.virtualized"].V.graph
    if not hasattr(lowering, "sizevars"):
        raise Unreadable("scheduler nodes", "they can be read only during their compile, such as in a custom pass.")
    return Bundle([scheduler_graph(nodes, lowering, "scheduler")], "scheduler")


def _of_networkx(graph: Any) -> Bundle:
    """Converts a networkx graph through the pickle reader, so that attributes mean the same as in a file."""
    from fxlens.readers import read_sources
    from fxlens.readers.source import Source

    try:
        data = pickle.dumps(graph)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise Unreadable("networkx graph", f"its nodes and attributes must be plain data: {error}.") from error
    return read_sources([Source.from_bytes(str(graph.name or "networkx graph"), data)])
