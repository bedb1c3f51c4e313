"""The way from a compiled call in a run to the graph that it ran."""

from collections.abc import Sequence

from fxlens.model.graph import STAGES, Graph, Node
from fxlens.model.identity import CompileKey
from fxlens.model.runs import Allocation


def called_graph(graphs: Sequence[Graph], run: Graph, node: Node) -> int | None:
    """Returns the place among `graphs` of the last stage of the graph that a node of `run` called.

    None if the node is no compiled call, or if its graph was compiled before the capture began.
    """
    call = node.execution.compiled if node.execution else None
    if call is None or call.compile_id is None:
        return None
    key = CompileKey(run.origin, run.rank, call.compile_id)
    phases = ("backward",) if call.phase == "backward" else ("forward", "inference", None)
    stages = [
        (STAGES.index(graph.stage), at)
        for at, graph in enumerate(graphs)
        if graph.compile == key and graph.phase in phases and graph.stage in STAGES and not graph.after_pass
    ]
    return max(stages)[1] if stages else None


def inner_node(called: Graph, made: Allocation) -> str | None:
    """Returns the name of the node of a called graph that an allocation was made for, if the graph has it."""
    at = called.index.producer.get(made.inner or "", called.index.position.get(made.inner or ""))
    return None if at is None else called.nodes[at].name
