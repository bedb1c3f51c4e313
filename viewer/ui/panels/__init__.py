"""The tabs under the graph."""

PANELS = {
    "memory": "Memory",
    "why": "Why",
    "order": "Order",
    "what_if": "What if",
    "sharding": "Sharding",
    "communication": "Communication",
    "ranks": "Ranks",
    "streams": "Streams",
    "devices": "Devices",
    "workspace": "Workspace",
    "diff": "Diff",
    "nodes": "Nodes",
    "code": "Code",
    "declare": "Declare",
    "review": "Review",
}
"""Modules of this package and their titles. Each has `applies(context) -> bool` and `draw(context)`.

Every module is imported before the first plot, so it imports slow libraries only where it uses them.
"""

PANEL_FOR_RULE = {
    **dict.fromkeys(["collective-mismatch", "rank-stalled"], "ranks"),
    **dict.fromkeys(
        ["cluster-mismatch", "implicit-redistribution", "unlike-twins", "undone-redistribution"], "sharding"
    ),
    **dict.fromkeys(["stream-race", "host-read-before-sync", "missing-wait", "redundant-sync"], "streams"),
    **dict.fromkeys(["workspace-overridden", "workspace-starved"], "workspace"),
    "device-mismatch": "devices",
    **dict.fromkeys(["partition-cycle", "unsafe-mutation", "stale-metadata"], "why"),
}
"""The tab that shows a finding best. It opens as long as the user has chosen none."""
