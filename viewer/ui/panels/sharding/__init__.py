"""What the sharding costs, linked nodes side by side, and a form for the inputs' placements."""

from collections.abc import Callable

import streamlit as st

from fxlens.settings.sharding import records_placements
from planners.sharding.results import ShardingResults
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import choice, draw_tree, tag
from viewer.ui.panels.sharding import costs, inputs, side_by_side
from viewer.ui.panels.sharding.summary import summary

_Section = Callable[[Context, ShardingResults], None]


def applies(context: Context) -> bool:
    details = context.analysis.details.get("sharding")
    return details is not None and (context.outer_graph.kind == "fx" or bool(details.transfers or details.checked_ops))


def draw(context: Context) -> None:
    details: ShardingResults = context.analysis.details["sharding"]
    sections = _sections(context, details)
    chosen = context.view.options.get("sharding.section")
    if chosen not in sections:
        about_twins = context.finding and context.finding.rule in ("cluster-mismatch", "unlike-twins")
        chosen = "Side by side" if about_twins and "Side by side" in sections else next(iter(sections))
    tabs = [choice(title, "sharding.section", title, title == chosen) for title in sections]
    draw_tree(context, tag("div", tag("div.links", *tabs, *summary(context, details))), "sharding_sections")
    with st.container(key="sharding_section"):
        sections[chosen](context, details)


def _sections(context: Context, details: ShardingResults) -> dict[str, _Section]:
    graph = context.outer_graph
    recorded = context.cached("records placements", lambda: records_placements(graph))
    sections: dict[str, _Section] = {}
    if recorded or details.transfers:
        sections["Collectives"] = costs.draw_transfers
    if any(transfer.module for transfer in details.transfers):
        sections["By module"] = costs.draw_modules
    if side_by_side.pairs(context, details):
        sections["Side by side"] = side_by_side.draw
    if not recorded and graph.kind == "fx":
        sections["Set placements"] = inputs.draw
    if details.unchecked:
        sections["Not checked"] = costs.draw_unchecked
    return sections or {"Collectives": costs.draw_transfers}
