"""The tabs under the graph."""

PANELS = {
    "memory": "Memory",
    "why": "Why",
    "order": "Order",
    "what_if": "What if",
    "sharding": "Sharding",
    "ranks": "Ranks",
    "streams": "Streams",
    "devices": "Devices",
    "workspace": "Workspace",
    "diff": "Diff",
    "nodes": "Nodes",
    "code": "Code",
    "review": "Review",
}
"""Modules of this package and their titles. Each has `applies(context) -> bool` and `draw(context)`.

Every module is imported before the first drawing, so it imports plotly and the like inside `draw`.
"""
