"""One lane for the host and one for each stream, with the two accesses of a finding and the sync that they lack."""

from bisect import bisect_left
from itertools import pairwise

from planners.streams.lanes import Lanes
from viewer.text import shorten
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, draw_tree, jump, tag

_MISSING = {"stream-race": "wait for", "host-read-before-sync": "sync with", "missing-wait": "wait_tensor for"}
_REACH = 20
_MOST_BETWEEN = 3
_MOST_LANES = 16


def applies(context: Context) -> bool:
    return "streams" in context.analysis.details and not context.view.subgraph


def draw(context: Context) -> None:
    lanes: Lanes = context.analysis.details["streams"]
    finding = context.findings_here.get(context.view.finding or "")
    pair = [_step_of(context, lanes, name) for name in finding.nodes] if finding and finding.rule in _MISSING else []
    shown = _steps_to_show(lanes, pair, _step_of(context, lanes, context.view.node))
    waiter = "host" if finding and finding.rule == "host-read-before-sync" else lanes.lanes[pair[1]] if pair else None
    names = sorted({"host", *(lanes.lanes[step] for step in shown)}, key=_lane_order)[:_MOST_LANES]
    rows: dict[str, list[Tree]] = {name: [tag("th", name)] for name in names}

    def add_column(lane: str | None, cell: Tree) -> None:
        for name, cells in rows.items():
            cells.append(tag("td", cell if lane in (name, None) else None))

    for before, step in pairwise([-1, *shown, len(lanes.positions)]):
        if step > before + 1:
            add_column(None, tag("span.soft", "…", title=f"{step - before - 1:,} more steps"))
        if finding and pair and step == pair[1]:
            lacking = tag("span", f"{_MISSING[finding.rule]} {lanes.lanes[pair[0]]}")
            add_column(waiter, tag("div.step.missing.error", tag("b", "missing here"), lacking))
        if step < len(lanes.positions):
            add_column(lanes.lanes[step], _cell(context, lanes, step, step in pair))
    table = tag("table", *(tag("tr", *cells) for cells in rows.values()))
    caption = "Program order runs from left to right. Work on different lanes is unordered unless a sync joins them."
    draw_tree(context, tag("div.fx-lanes", tag("div.scroll", table), tag("div.soft", caption)), "streams_lanes")


def _step_of(context: Context, lanes: Lanes, name: str | None) -> int:
    position = context.graph.index.position.get(name or "", 0)
    return min(bisect_left(lanes.positions, position), len(lanes.positions) - 1)


def _steps_to_show(lanes: Lanes, pair: list[int], selected: int) -> list[int]:
    """Picks the steps around the selection.

    For a finding it picks so few that both accesses fit on the screen, and from their lanes only.
    """
    if not pair:
        return list(range(max(selected - _REACH, 0), min(selected + _REACH + 1, len(lanes.positions))))
    involved = {"host", *(lanes.lanes[step] for step in pair)}
    steps = [step for step, lane in enumerate(lanes.lanes) if lane in involved]
    first, second = (bisect_left(steps, step) for step in pair)
    between = steps[first + 1 : second]
    syncs = [step for step in between if lanes.notes[step]] if len(between) > _MOST_BETWEEN else between
    return sorted({*steps[max(first - 1, 0) : first + 1], *syncs[-_MOST_BETWEEN:], *steps[second : second + 2]})


def _lane_order(lane: str) -> tuple[bool, bool, int, str]:
    return lane != "host", not lane.startswith("stream"), len(lane), lane


def _cell(context: Context, lanes: Lanes, step: int, faulty: bool) -> Tree:
    name, note = context.graph.nodes[lanes.positions[step]].name, lanes.notes[step]
    return tag(
        f"button.step{'.faulty' if faulty else '.sync' if note else ''}",
        tag("b", ("● " if faulty else "") + shorten(name, 24)),
        tag("span", note) if note else None,
        click=jump(name),
        current=name == context.view.node,
    )
