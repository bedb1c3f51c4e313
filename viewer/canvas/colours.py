"""The ways to colour nodes. Each gives a node a label, which the legend and the box also spell out."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import cycle

from fxlens.model import Graph, Node
from fxlens.ops.kinds import is_sync, may_communicate
from viewer.text.node_facts import kernel_ops, names_no_kernel, node_bytes, op_title, placement_text

COLOURINGS = {"kind": "Op kind", "bytes": "Bytes", "device": "Device", "stream": "Stream", "placement": "Placement"}
UNKNOWN = "unknown"
_GREY = "#52525b"
# All of these carry white text. Red is kept for faults.
_CATEGORIES = ("#2f5f9e", "#2c7a57", "#9a5b13", "#7048a8", "#0e7490", "#9d3f78", "#5f6f1d", "#5b5fd6", "#86605a")
_HOST_COLOURS = {"cpu": "#9a5b13", "meta": "#7d8ba1"}
_ACCELERATOR_COLOURS = tuple(colour for colour in _CATEGORIES if colour not in _HOST_COLOURS.values())
_WAITING_KIND = "collective, sync"
_KINDS = {
    # PyTorch's own ops are looked up in fxlens.ops. This pattern is for custom ops, modules and origins.
    _WAITING_KIND: ("#9d3f78", r"all_?(reduce|gather|to_all)|reduce_scatter|wait|stream|(?<!a)sync|redistrib"),
    "attention": ("#7048a8", r"attention|attn"),
    "matmul, conv": ("#2f5f9e", r"mm$|mm_|matmul|linear(?!\dd)|conv(olution|\d|_)|einsum|embedding|lstm|gru|rnn"),
    "norm, reduction": (
        "#2c7a57",
        r"norm(?!al$)|softmax|pool|loss|reduction|^(sum|mean|var|std|a?(max|min)(?!imum)|arg|cum|topk|sort)",
    ),
    "view, shape": (
        "#78716c",
        r"view|reshape|permute|transpose|^t$|slice(?!_scatter)|^select$|squeeze|expand|split|chunk|getitem|getattr|alias|detach"
        r"|flatten|unbind|(?<!re)size|as_strided(?!_scatter)|multioutput",
    ),
    "copy, index": (
        "#0e7490",
        r"clone|copy|contiguous|^to$|cat|stack|index|gather|scatter|pad|convert|device_put|masked_select",
    ),
}
_END_KIND, _OTHER_KIND = "input, output", "elementwise, other"
_SIZES = {
    "under 64 KiB": (1 << 16, "#7d8ba1"),
    "under 1 MiB": (1 << 20, "#4f7cac"),
    "under 16 MiB": (1 << 24, "#2f5f9e"),
    "under 256 MiB": (1 << 28, "#5b3f9e"),
    "256 MiB and more": (1 << 200, "#9d2f78"),
}
_FIXED = (
    {_END_KIND: "#64748b"}
    | {kind: colour for kind, (colour, _) in _KINDS.items()}
    | {label: colour for label, (_, colour) in _SIZES.items()}
    | {_OTHER_KIND: "#9a5b13", UNKNOWN: _GREY}
)


def colour_label(colouring: str, graph: Graph, node: Node, propagated: Mapping[str, tuple[str, ...]]) -> str:
    values = [part for value in node.outputs for part in (value, *value.items)]
    match colouring:
        case "bytes":
            size = node_bytes(graph, node)
            return UNKNOWN if size is None else next(label for label, (limit, _) in _SIZES.items() if size < limit)
        case "device":
            return next((value.device for value in values if value.device), UNKNOWN)
        case "stream":
            return f"stream {node.stream or 0}"
        case "placement":
            return next(filter(None, (placement_text(value, propagated) for value in values)), UNKNOWN)
    if node.op in ("placeholder", "get_attr", "output"):
        return _END_KIND
    if names_no_kernel(node):
        # Neighbours that share a C++ kernel each get all its origins, so a mix of kinds says nothing of one node.
        kinds = set(map(_kind, compute_ops(node)))
        return kinds.pop() if len(kinds) == 1 else UNKNOWN
    if (graph.run and graph.run.recorder) or may_communicate(node.target) or is_sync(node.target):
        return _WAITING_KIND
    op = op_title(graph, node).rpartition(".")[2]
    return _kind(op) if op else UNKNOWN


def compute_ops(node: Node) -> list[str]:
    """Returns `kernel_ops` without the views that were folded into the other ops."""
    ops = kernel_ops(node)
    return [op for op in ops if _kind(op) != "view, shape"] or ops


def palette(colouring: str, graph: Graph, propagated: Mapping[str, tuple[str, ...]], shown: set[str]) -> dict[str, str]:
    """Returns the colours of the labels `shown`, in the legend's order.

    A label has one colour in all pictures of a graph.
    """
    free = sorted(shown - _FIXED.keys())
    if colouring == "device":
        chosen = {label: device_colour(label) for label in free}
    else:
        known = dict(zip(_all_labels(colouring, graph, propagated) if free else (), cycle(_CATEGORIES)))
        chosen = {label: known[label] for label in free}
    return chosen | {label: colour for label, colour in _FIXED.items() if label in shown}


def device_colour(device: str | None) -> str:
    """Picks a device's colour by its name alone, so that the charts and all graphs of an upload agree."""
    if not device:
        return _GREY
    kind, _, number = device.partition(":")
    index = int(number[-3:]) if number.isdecimal() else 0
    return _HOST_COLOURS.get(kind) or _ACCELERATOR_COLOURS[index % len(_ACCELERATOR_COLOURS)]


def _all_labels(colouring: str, graph: Graph, propagated: Mapping[str, tuple[str, ...]]) -> Iterable[str]:
    """Lists every label that a colouring can show for the graph.

    Recorded placements come first, so that they keep their colours when the propagated ones arrive.
    """
    if colouring == "stream":
        return [f"stream {stream}" for stream in sorted({node.stream or 0 for node in graph.nodes})]
    values = [value for node in graph.nodes for value in node.outputs]
    values += [item for value in values for item in value.items]
    placements = [value.placements for value in values] + list(propagated.values())
    return dict.fromkeys(map("".join, filter(None, placements)))


@lru_cache(maxsize=4096)
def _kind(op: str) -> str:
    return next((kind for kind, (_, pattern) in _KINDS.items() if re.search(pattern, op[:200].lower())), _OTHER_KIND)
