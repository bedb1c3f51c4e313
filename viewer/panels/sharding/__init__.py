"""What the sharding costs, linked nodes side by side, and a form for the inputs' placements."""

from collections.abc import Callable

import streamlit as st

from fxlens.sharding_settings import records_placements
from planners.sharding.figures import ShardingFigures
from viewer.page.context import Context
from viewer.page.tree import draw_tree, tag
from viewer.panels.sharding import costs, inputs, side_by_side
from viewer.panels.sharding.summary import summary
from viewer.panels.sharding.tables import choice

_Section = Callable[[Context, ShardingFigures], None]


def applies(context: Context) -> bool:
    figures = context.analysis.figures.get("sharding")
    return figures is not None and (context.outer_graph.kind == "fx" or bool(figures.transfers or figures.checked_ops))


def draw(context: Context) -> None:
    figures: ShardingFigures = context.analysis.figures["sharding"]
    sections = _sections(context, figures)
    chosen = context.view.options.get("sharding.section")
    if chosen not in sections:
        about_twins = context.finding and context.finding.rule in ("cluster-mismatch", "unlike-twins")
        chosen = "Side by side" if about_twins and "Side by side" in sections else next(iter(sections))
    tabs = [choice(title, "sharding.section", title, title == chosen) for title in sections]
    draw_tree(context, tag("div", tag("div.links", *tabs, *summary(context, figures))), "sharding_sections")
    with st.container(key="sharding_section"):
        sections[chosen](context, figures)


def _sections(context: Context, figures: ShardingFigures) -> dict[str, _Section]:
    graph = context.outer_graph
    recorded = context.cached("records placements", lambda: records_placements(graph))
    sections: dict[str, _Section] = {}
    if recorded or figures.transfers:
        sections["Collectives"] = costs.draw_transfers
    if any(transfer.module for transfer in figures.transfers):
        sections["By module"] = costs.draw_modules
    if side_by_side.pairs(context, figures):
        sections["Side by side"] = side_by_side.draw
    if not recorded and graph.kind == "fx":
        sections["Set placements"] = inputs.draw
    if figures.unchecked:
        sections["Not checked"] = costs.draw_unchecked
    return sections or {"Collectives": costs.draw_transfers}
