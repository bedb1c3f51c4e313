"""A node's op, results, size and source line, as the canvas, the search and the tables all give them."""

import re
from collections.abc import Mapping

from fxlens.model import Graph, Node, SourceLine, Value
from fxlens.model.sizes import format_type, value_bytes

_ATEN_OVERLOAD = re.compile(r"(?:aten|prims)\.\w+\.\w+")
_NUMBER_IN_NAME = re.compile(r"_\d{1,9}$")


def short_op(node: Node) -> str:
    """Returns an op's short name: `addmm` for `aten.addmm.default`, `linear` for `torch._C._nn.linear`."""
    if node.op == "call_function" or (node.op != "call_module" and _ATEN_OVERLOAD.fullmatch(node.target)):
        steps = node.target.split(".")
        has_overload = len(steps) == 3 and steps[0] not in ("torch", "operator", "builtins") and steps[1] != "nn"
        return steps[1] if has_overload else steps[-1]
    return node.op if node.op in ("placeholder", "get_attr", "output") else node.target or node.op


def op_title(graph: Graph, node: Node) -> str:
    """Says what a node does, or returns an empty text if the file does not record that."""
    if names_no_kernel(node):
        return ", ".join(kernel_ops(node))
    module = graph.modules.get(node.target) if node.op == "call_module" else None
    return module.type.rpartition(".")[2] if module else short_op(node)


def names_no_kernel(node: Node) -> bool:
    """Whether a scheduler node lacks a kernel name.

    That is so in the memory simulator's JSON, which is the only scheduler graph in a TORCH_TRACE log.
    """
    return not node.target and node.op.endswith("SchedulerNode")


def kernel_ops(node: Node) -> list[str]:
    """Returns the FX ops that a scheduler node came from, which is all that is known if it names no kernel."""
    if any(value.buffer and value.buffer.type == "MultiOutput" for value in node.outputs):
        return ["MultiOutput"]  # It only picks one result of the kernel that has these origins.
    return list(dict.fromkeys(_NUMBER_IN_NAME.sub("", origin) for origin in node.origins))


def results(node: Node) -> list[Value]:
    """Returns a node's outputs, with each tuple taken apart."""
    return [part for value in node.outputs for part in value.items or [value]]


def node_bytes(graph: Graph, node: Node) -> int | None:
    sizes = [value_bytes(part, graph.dims) for part in results(node)]
    known = [size for size in sizes if size is not None]
    return sum(known) if known else None


def placement_text(value: Value, propagated: Mapping[str, tuple[str, ...]]) -> str:
    return "".join(value.placements or propagated.get(value.name) or ())


def recorded_type(value: Value) -> str:
    """Formats a value's type as in `f32[8, 16] S(0)`, without the placements that a pass propagated."""
    return f"{format_type(value)} {placement_text(value, {})}".strip()


def file_and_line(source: SourceLine | None) -> str:
    """Formats a source line as `model.py:41`, without the folders."""
    return str(source or "").rpartition("/")[2]
