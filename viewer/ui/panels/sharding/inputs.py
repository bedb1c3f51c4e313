"""Lets the user shard a graph that has no placements: a mesh, and a placement for some of its inputs."""

import streamlit as st
from msgspec.structs import replace

from fxlens.model.sizes import format_type
from fxlens.settings.sharding import tensor_inputs
from planners.sharding.results import ShardingResults
from viewer.text import shorten
from viewer.ui.kit.context import Context
from viewer.ui.kit.settings_form import draw_error
from viewer.ui.kit.tree import Tree, cells, draw_tree, jump, listing, tag

_MOST_INPUTS = 400
_HELP = "One input a line. A name may hold *, and the last match wins. Inputs that you leave out are replicated."


def draw(context: Context, details: ShardingResults) -> None:
    settings = context.document.settings
    # The widgets start afresh whenever what they show changes.
    mesh_key, lines_key = (f"sharding_{name}_{id(context.document)}" for name in ("mesh", "placements"))

    def submit() -> None:
        placements = _parsed(st.session_state[lines_key])
        context.view.options = context.view.options | {"sharding.section": "Set placements"}
        context.view.colour = "placement" if placements else context.view.colour
        mesh = st.session_state[mesh_key].strip() or None
        context.submit("sharding", replace(settings, mesh=mesh, placements=placements))

    left, right = st.columns([2, 3])
    with left, st.form("sharding_form", border=False), st.container(horizontal=True):
        with st.container(width=130):
            st.text_input("Mesh", settings.mesh or "", key=mesh_key, placeholder="dp=2,tp=4")
            st.form_submit_button("Propagate", on_click=submit, type="primary")
        typed = "\n".join(f"{name} = {text}" for name, text in settings.placements.items())
        example = "x = S(0)R\n*up*weight* = RS(0)"
        st.text_area("Placements of inputs", typed, key=lines_key, placeholder=example, help=_HELP, height=150)
    with right:
        draw_error(context, "sharding")
        draw_tree(context, _inputs(context, details), "sharding_inputs")


def _parsed(text: str) -> dict[str, str]:
    """Parses lines of `name = placements` or `name: placements`."""
    lines = (line.partition("=" if "=" in line else ":") for line in text.splitlines())
    return {name.strip(): placements.strip() for name, _, placements in lines if name.strip()}


def _inputs(context: Context, details: ShardingResults) -> Tree:
    inputs = context.cached("tensor inputs", lambda: tensor_inputs(context.outer_graph))
    rows = []
    for value, node, parameter in inputs[:_MOST_INPUTS]:
        given = node.sharding.parameters.get(parameter) if parameter and node.sharding else value.placements
        placement = tag("strong", "".join(given)) if given else "".join(details.placements.get(value.name, ()))
        name = tag("span", shorten(value.name, 72), title=value.name)
        click = jump(node.name, context.view.graph)
        rows.append(tag("tr", *cells(name, format_type(value) or "no shape yet", placement), click=click))
    return listing(("Input", "Type", "Placement"), rows)
