"""Turns whatever graph object a user holds into a bundle."""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from fxlens import fxl
from fxlens.capturing.structure import graph_of
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import with_tangents


def save(graphs: Any, path: str | os.PathLike[str], *, partitions: Any = None) -> None:
    """Writes a Bundle, a Graph, or a live GraphModule, fx.Graph, ExportedProgram or networkx graph. Never weights.

    A file that is already at `path` is replaced only once the new one is complete. `partitions` says which node is
    in which partition, in any form that `with_partitions` takes.
    """
    bundle = Bundle([graphs]) if isinstance(graphs, Graph) else bundle_of(graphs)
    fxl.write(with_partitions(bundle, graphs, partitions), path)


def with_partitions(bundle: Bundle, live: Any, partitions: Any) -> Bundle:
    """Puts the nodes of the one graph in `bundle` into partitions, in place of any that its metadata holds.

    `partitions` is a list of partitions, a dict of them by name, a dict from node to partition, or a function of a node
    as `split_module` takes. A partition is a `Partition`, or a collection of nodes or of their names.
    """
    if partitions is None:
        return bundle
    if len(bundle.graphs) != 1:
        raise Unreadable("partitions", f"they can be given for a single graph, not for {len(bundle.graphs)}.")
    (graph,), found = bundle.graphs, dict[str, str]()
    # A function is called with the user's own FX nodes, if there are any.
    for node, label in _labelled(partitions, graph_of(live) if hasattr(graph_of(live), "nodes") else graph):
        if (name := getattr(node, "name", node)) not in graph.index.position:
            raise Unreadable("partitions", f"the graph has no node {name!r}.")
        if label is not None and found.setdefault(name, str(label)) != str(label):
            raise Unreadable("partitions", f"{name} is both in partition {found[name]} and in partition {label}.")
    nodes = [replace(node, partition=found.get(node.name)) for node in graph.nodes]
    return replace(bundle, graphs=[replace(graph, nodes=nodes)])


def _labelled(partitions: Any, graph: Any) -> Iterator[tuple[Any, object]]:
    if callable(partitions):
        calls = (node for node in graph.nodes if node.op not in ("placeholder", "get_attr", "output"))
        yield from ((node, partitions(node)) for node in calls)
        return
    if isinstance(partitions, str) or not isinstance(partitions, Iterable):
        raise Unreadable("partitions", f"give a list, a dict or a function, not {partitions!r}.")
    is_named = isinstance(partitions, Mapping)
    for key, item in partitions.items() if isinstance(partitions, Mapping) else enumerate(partitions):
        members = getattr(item, "nodes", item)
        if isinstance(members, Iterable) and not isinstance(members, str):
            label = key if is_named or getattr(item, "id", None) is None else item.id
            yield from ((node, label) for node in members)
        elif is_named:
            yield key, item
        else:
            raise Unreadable("partitions", f"each item of the list must be a collection of nodes, and {item} is not.")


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
    cause = "this is not a GraphModule, fx.Graph, ExportedProgram, networkx graph or list of scheduler nodes."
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
