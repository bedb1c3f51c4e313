"""What the inputs of a later stage are, which only an earlier stage knows."""

from typing import Any

from fxlens.capturing.recording import Recording
from fxlens.capturing.structure import graph_of
from fxlens.model import Graph, Node


def inherit_roles(graph: Graph, live: Any, recording: Recording) -> None:
    inputs = _inputs(graph)
    if graph.phase == "backward":
        _from_forward(graph, recording.find(graph.compile_id, "aot", "forward"))
    elif graph.phase and (dynamo := recording.find(graph.compile_id, "dynamo")):
        originals = _inputs(dynamo)
        placeholders = [node for node in graph_of(live).nodes if node.op == "placeholder"]
        for node, placeholder in zip(inputs, placeholders, strict=True):
            described = placeholder.meta.get("desc")
            at = described.idx if type(described).__name__ == "PlainAOTInput" else len(originals)
            # A backend may have split the graph, or rearranged its inputs, before it called AOTAutograd.
            if at < len(originals) <= len(inputs) and originals[at].outputs[0].shape == node.outputs[0].shape:
                node.role, node.module = originals[at].role, originals[at].module
    for node in inputs:
        if graph.phase in ("backward", "joint") and node.name.startswith("tangents_"):
            node.role = "tangent"


def _inputs(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def _from_forward(backward: Graph, forward: Graph | None) -> None:
    """A saved view of a weight is no activation: it takes the weight's role, and its storage's name."""
    if forward is None:
        return
    producers = {node.name: node for node in forward.nodes if node.outputs}
    renamed = {}
    for node in _inputs(backward):
        if producer := producers.get(node.name):
            owner = producers.get(producer.outputs[0].storage or "", producer)
            node.module, node.source = node.module or producer.module or owner.module, node.source or producer.source
            node.role = owner.role if owner.op in ("placeholder", "get_attr") else "saved"
            if owner.op == "placeholder" and node.outputs[0].storage:
                renamed[node.outputs[0].storage] = owner.name
    for node in backward.nodes:
        for value in node.outputs:
            for part in (value, *value.items):
                part.storage = renamed.get(part.storage or "", part.storage)
