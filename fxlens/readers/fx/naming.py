"""What PyTorch's naming conventions say: the phase of a graph, the roles of its inputs, the modules of its nodes."""

import re
from collections.abc import Mapping

from fxlens.model import Graph, Node, Seq
from fxlens.model.identifying import TANGENT
from fxlens.readers.fx.nodes import shared_module

_PRIMAL = re.compile(r"primals_\d+")
_FORWARD_INPUT = re.compile(r"(?:primals|fwd_rng_state)_\d+")
_DYNAMO_INPUT = re.compile(r"[LG]_\w+")
_DYNAMO_STATE = re.compile(r"[lg]_(\w*?)_(parameters|buffers)_\w+", re.IGNORECASE)
_EXPORT_STATE = re.compile(r"([pb])_(\w+?)_(?:weight|bias|running_mean|running_var|num_batches_tracked)")
_INDEX = re.compile(r"_?(?<![^_])(\d+)(?![^_])_?")


def describe(graph: Graph, state_paths: Mapping[str, str] | None = None) -> None:
    """Fills in what the names tell. `state_paths` has the dotted paths of inputs, where the file lists them."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    if graph.phase is None and any(map(TANGENT.fullmatch, [node.name for node in inputs])):
        graph.phase = None if _may_be_joint(graph, inputs) else "backward"
    elif graph.phase is None and inputs and all(_FORWARD_INPUT.fullmatch(node.name) for node in inputs):
        graph.phase = "forward"
    if graph.stage is None and graph.phase == "joint":
        graph.stage = "aot_joint"
    elif graph.stage is None and any(_DYNAMO_INPUT.fullmatch(node.target) for node in inputs):
        graph.stage = "dynamo"
    assign_roles(graph)
    for node in inputs:
        if state_paths and node.name in state_paths:
            node.module = _parent(state_paths[node.name])
        elif graph.phase in (None, "inference"):
            _describe_state(node)
    assign_modules(graph.nodes)


def assign_roles(graph: Graph) -> None:
    """Marks the tangents and saved activations that the graph's phase implies."""
    for node in graph.nodes:
        if node.op == "placeholder" and TANGENT.fullmatch(node.name):
            node.role = "tangent"
        elif node.op == "placeholder" and graph.phase == "backward" and _is_saved(node):
            node.role = "saved"
        elif node.role == "saved":
            node.role = None


def _is_saved(node: Node) -> bool:
    return not (_PRIMAL.fullmatch(node.name) or TANGENT.fullmatch(node.name))


def _may_be_joint(graph: Graph, inputs: list[Node]) -> bool:
    """Whether a graph takes every primal and returns a list, as joint graphs and some older backward graphs do."""
    result = next(iter(graph.nodes[-1].args), None)
    others = [node.name for node in inputs if not TANGENT.fullmatch(node.name)]
    has_every_primal = others == [f"primals_{at + 1}" for at in range(len(others))]
    return has_every_primal and isinstance(result, Seq) and not result.is_tuple and len(result.items) > len(others)


def _describe_state(node: Node) -> None:
    if len(node.target) > 1000:
        return
    if found := _DYNAMO_STATE.fullmatch(node.target):
        node.role = node.role or ("parameter" if found[2] == "parameters" else "buffer")
        root, *path = found[1].split("_modules_")
        node.module = ".".join(path if root == "self" else [root, *path]) or None
    elif found := _EXPORT_STATE.fullmatch(node.name):
        # Export writes dots as underscores. Only those beside an index can be told from a name's own.
        node.role = node.role or ("parameter" if found[1] == "p" else "buffer")
        node.module = ".".join(_INDEX.split(found[2])).replace("..", ".").strip(".")


def assign_modules(nodes: list[Node]) -> None:
    """Puts each node in the module whose state it reads, and the nodes between two of those in their common parent."""
    owners = {node.name: node.module for node in nodes if node.op == "placeholder" and node.module}
    previous: str | None = None
    between: list[Node] = []
    for node in nodes:
        if node.op == "get_attr":
            if module := _parent(node.target):
                node.module = owners[node.name] = module
            continue
        if node.op in ("placeholder", "output"):
            continue
        if node.op == "call_module":
            node.module = node.target
        elif owners and not node.module:
            for edge in node.reads:
                if owner := owners.get(edge.value):
                    if node.module and node.module != owner:
                        node.module = None
                        break
                    node.module = owner
        if node.module is None:
            between.append(node)
            continue
        if between and previous:
            shared = shared_module([_parent(previous) or "", _parent(node.module) or ""])
            for other in between:
                other.module = shared
        previous, between = node.module, []


def _parent(path: str) -> str | None:
    return path.rpartition(".")[0] or None
