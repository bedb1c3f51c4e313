"""The words on a box or an edge, and the room that they need."""

import re
from collections.abc import Collection, Mapping

from fxlens.model import EdgeKind, Graph, Node, Value
from fxlens.model.sizes import format_bytes, format_type
from fxlens.wording import counted
from viewer.canvas.colours import UNKNOWN, compute_ops
from viewer.canvas.folding import Group
from viewer.canvas.scene import Box, Overlay
from viewer.text import shorten
from viewer.text.node_facts import file_and_line, names_no_kernel, node_bytes, op_title, placement_text, short_op

# These match static/shapes.js.
_TITLE_FONT, SMALL_FONT, _BADGE_FONT = 13, 11, 9.5
_TITLE_HEIGHT, _ROW_HEIGHT, _PADDING, _BADGE_GAP = 22, 14, 9, 3

_MOST_ROWS = _MOST_OPS = 3
_PARAMETER = re.compile(r"(?:.*[._])?(weight|bias|running_mean|running_var)_?")


def text_width(text: str, font: float) -> float:
    """Estimates the width of `text` in Helvetica. The browser squeezes a text that turns out wider."""
    return font * sum(
        0.3 if sign in "iljtf.,:;[]()' r" else 0.9 if sign in "mwMW…" or sign > "\u2e7f" else 0.58 for sign in text
    )


def value_label(value: Value, overlay: Overlay) -> str:
    described = format_type(value) or ("" if value.scalar is None else f"= {value.scalar}")
    if value.shape is None and value.buffer and value.buffer.free_bytes:
        described = format_bytes(value.buffer.free_bytes)
    return f"{shorten(described, 30)} {placement_text(value, overlay.placements)[:30]}".strip()


def carried_label(value: Value, kind: EdgeKind, overlay: Overlay) -> str:
    return value_label(value, overlay) if kind is EdgeKind.DATA else kind.value


def node_id(position: int) -> str:
    return f"node:{position}"


def node_box(
    graph: Graph, position: int, boxed: Collection[int], hidden: Mapping[str, EdgeKind], colour: str, overlay: Overlay
) -> Box:
    """Builds the box of one node.

    `boxed` holds the positions that are in the picture, and `hidden` the inputs whose edges are not drawn.

    `colour` is the node's label in the legend.
    """
    node = graph.nodes[position]
    op = _first_few(compute_ops(node)) if names_no_kernel(node) else op_title(graph, node)
    rows = []
    if op.strip("_").lower() not in node.name.lower() and node.op != "placeholder" and not node.members:
        rows.append((shorten(op, 30), ""))
    rows += _capped([(shorten(member.name, 12), shorten(short_op(member), 34)) for member in node.members], "fused")
    rows += _capped(_input_rows(graph, node, boxed, hidden, overlay), "inputs")
    if graph.run and graph.run.recorder and node.kwargs.get("finished") is False:
        rows.append(("unfinished", ""))
    size = node_bytes(graph, node)
    if overlay.colouring != "kind" and colour != UNKNOWN:
        rows.append((format_bytes(size or 0) if overlay.colouring == "bytes" else shorten(colour, 30), ""))
    facts = [node.name, node.target, *(value_label(value, overlay) for value in node.outputs[:4])]
    facts += [format_bytes(size) if size else "", node.module or "", str(node.source or "")]
    tip = "\n".join(shorten(fact, 100) for fact in dict.fromkeys(facts) if fact)
    return Box(node_id(position), shorten(node.name, 32), node.name, rows, tip=tip)


def allocation_rows(node: Node, size: int) -> list[tuple[str, str]]:
    return [(shorten(file_and_line(node.source), 26) or "allocates", format_bytes(size))] if size else []


def left_out_rows(inputs: int, users: int) -> list[tuple[str, str]]:
    numbers = {"more input": inputs, "more user": users}
    return [(f"+{counted(number, noun)}, not drawn", "") for noun, number in numbers.items() if number]


def hub_row(box: Box, hidden_edges: int) -> tuple[str, str]:
    edges = f"+{counted(hidden_edges, 'edge')}"
    return f"{edges}, shown when selected" if box.node else edges, ""


def group_box(group: Group, peak_share: float) -> Box:
    share = f"{peak_share:.0%} of peak" if peak_share >= 0.005 else ""
    rows = [(counted(group.stop - group.start, "node"), share)]
    tip = f"{shorten(group.label, 200)}\nClick to open"
    return Box(group.id, f"+  {group_title(group)}", rows=rows, stacked=group.layers > 1, tip=tip)


def group_title(group: Group) -> str:
    return shorten(group.label, 36) + (f"  ×{group.layers}" if group.layers > 1 else "")


def fit(box: Box) -> None:
    """Gives `box` the size that its text needs."""
    widths = [text_width(f"{left}    {right}" if right else left, SMALL_FONT) for left, right in box.rows]
    for badge in box.badges:
        badge.width = round(text_width(badge.text, _BADGE_FONT) + 11)
    title = text_width(box.title, _TITLE_FONT) * 1.06 + sum(badge.width + _BADGE_GAP for badge in box.badges)
    box.width = round(max(44, title, *widths) + 2 * _PADDING)
    box.height = _TITLE_HEIGHT + (len(box.rows) * _ROW_HEIGHT + 4 if box.rows else 0)


def _input_rows(
    graph: Graph, node: Node, boxed: Collection[int], hidden: Mapping[str, EdgeKind], overlay: Overlay
) -> list[tuple[str, str]]:
    index = graph.index
    rows = [(shorten(name, 22), carried_label(index.values[name], kind, overlay)) for name, kind in hidden.items()]
    if node.op == "output":
        return rows
    missing = []
    for name in dict.fromkeys(edge.value for edge in node.reads if not edge.met or edge.value not in index.producer):
        producer = index.producer.get(name)
        if producer is None and name not in index.values:
            if any(edge.value == name and not edge.met for edge in node.reads):
                missing.append((shorten(name, 22), "missing"))
        elif producer is None or (producer not in boxed and graph.nodes[producer].op in ("placeholder", "get_attr")):
            known_as = _PARAMETER.fullmatch(name[-200:])
            rows.append((known_as[1] if known_as else shorten(name, 22), value_label(index.values[name], overlay)))
    return missing + rows


def _first_few(ops: list[str]) -> str:
    return ", ".join(ops if len(ops) <= _MOST_OPS else [*ops[:_MOST_OPS], "…"])


def _capped(rows: list[tuple[str, str]], noun: str) -> list[tuple[str, str]]:
    if len(rows) <= _MOST_ROWS + 1:
        return rows
    return [*rows[:_MOST_ROWS], (f"+{len(rows) - _MOST_ROWS:,} {noun}", "")]
