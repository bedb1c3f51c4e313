"""The Memory tab of a run: the budget, each block that is alive, and the peaks of all ranks and devices."""

import streamlit as st

from fxlens.model import Graph
from fxlens.model.calls import called_graph, inner_node
from fxlens.model.runs import Allocation
from fxlens.model.sizes import format_bytes, format_type
from fxlens.wording import counted
from planners.memory.budget import judge_run
from planners.memory.runs.holders import module_of, source_of
from planners.memory.runs.profile import RunMemory
from planners.memory.runs.usage import CATEGORY_NAMES
from viewer.text import shorten, to_csv
from viewer.text.graph_titles import graph_titles
from viewer.text.node_facts import file_and_line, results
from viewer.text.runs import peak_place
from viewer.ui.kit.context import Context, draw_choice
from viewer.ui.kit.downloads import download_button
from viewer.ui.kit.tree import Tree, cells, draw_tree, listing, node_link, tag
from viewer.ui.panels.memory.budget import budget_of, draw_budget_input, failure_elsewhere, verdict_line
from viewer.ui.panels.memory.run.moment import Moment, category_bar

_VIEW = "memory.view"
_TITLES = {"tensors": "Tensors alive", "peaks": "Ranks and devices"}
_MOST_ROWS = 200


def draw_run_tab(context: Context, memory: RunMemory) -> None:
    moment = Moment.of(context, memory)
    has_ranks = len({graph.rank for graph in context.document.bundle.runs}) > 1
    differs = has_ranks and any(finding.rule == "uneven-memory" for finding in context.findings.values())
    with st.container(horizontal=True, vertical_alignment="center"):
        chosen = draw_choice(context, _VIEW, "run_view", _TITLES, "peaks" if differs else None)
        draw_budget_input(context, "memory_budget")
        download_button("CSV of these", lambda: alive_csv(moment), "alive.csv", "text/csv", key="run_alive_csv")
        download_button("CSV of the curve", lambda: curve_csv(moment), "curve.csv", "text/csv", key="run_curve_csv")
    if (budget := budget_of(context)) is not None:
        verdict = context.cached(("run budget", budget), lambda: judge_run(moment.graph, memory, budget))
        others = failure_elsewhere(context, budget) if verdict.status == "within" else []
        st.text("\n".join([verdict_line(verdict), *others]))
        if verdict.status == "over":
            _draw_advice(context, memory, budget)
    draw_tree(context, _tensors(moment) if chosen == "tensors" else _peaks(context), "run_table")


def _draw_advice(context: Context, memory: RunMemory, budget: int) -> None:
    from viewer.text.plans import advice_for  # It needs numpy.

    with st.spinner("Pricing changes…"):
        advice = context.cached(("run advice", budget), lambda: advice_for(context.outer_graph, memory, budget))
    hint = ["The What if tab has the lines to paste."] if advice.plans else []
    st.text("\n".join([*advice.changes, *hint]))


def alive_csv(moment: Moment) -> str:
    graph = moment.graph
    header = ("bytes", "shape", "category", "made_by", "inside", "last_alive_at", "module", "source", "device")
    rows = (
        (
            *(made.bytes, _shape(graph, made), made.category, _name(graph, made.node), made.inner or ""),
            *(_name(graph, made.last_node), module_of(graph, made) or "", str(source_of(graph, made) or "")),
            made.device,
        )
        for made in moment.alive()
    )
    return to_csv(header, rows)


def curve_csv(moment: Moment) -> str:
    curve = moment.memory.curves[moment.peak.device]
    columns = zip(moment.graph.nodes, curve.total, *curve.by_category.values(), strict=True)
    rows = ((at, node.name, *sizes) for at, (node, *sizes) in enumerate(columns))
    return to_csv(("position", "node", "bytes", *curve.by_category), rows)


def _name(graph: Graph, at: int | None) -> str:
    return "" if at is None else graph.nodes[at].name


def _shape(graph: Graph, made: Allocation) -> str:
    if made.is_scratch:
        return "kernel scratch"
    values = () if made.node is None or made.storage is None else results(graph.nodes[made.node])
    return next((format_type(value) for value in values if value.storage == made.storage), "")


def _tensors(moment: Moment) -> Tree:
    graph, alive = moment.graph, moment.alive()
    rows = (
        tag(
            "tr",
            *cells(format_bytes(made.bytes), _shape(graph, made), CATEGORY_NAMES[made.category]),
            *cells(_maker(moment, made)),
            *cells("the end" if made.last_node is None else node_link(_name(graph, made.last_node))),
            *cells(shorten(module_of(graph, made) or "", 60)),
            tag(
                "td",
                file_and_line(source),
                tag("span.code.soft", f"  {shorten(source.code or '', 90)}" if source else None),
            ),
        )
        for made in alive[:_MOST_ROWS]
        for source in [source_of(graph, made)]
    )
    words = f"Alive at {moment.name} on {moment.peak.device}: {counted(len(alive), 'block')}, "
    words += f"{format_bytes(moment.bytes)}.{f' These are the largest {_MOST_ROWS}.' * (len(alive) > _MOST_ROWS)}"
    heads = ("Size", "Shape", "Category", "Made by", "Alive until", "Module", "Source")
    return listing(heads, rows, tag("span.soft", words))


def _maker(moment: Moment, made: Allocation) -> Tree:
    """Links to the node that made a block and, for one from compiled code, to the node in that graph."""
    if made.node is None:
        return tag("span.soft", "before the record")
    graphs, node = moment.context.document.bundle.graphs, moment.graph.nodes[made.node]
    called = called_graph(graphs, moment.graph, node)
    inner = None if called is None else inner_node(graphs[called], made)
    return tag("span", node_link(node.name), *((" › ", node_link(inner, made.inner, called)) if inner else ()))


def _peaks(context: Context) -> Tree:
    """Lists each device of each run, the fullest first."""
    document = context.document
    graphs, titles = document.bundle.graphs, graph_titles(document.bundle)
    found = [
        (peak, at, memory)
        for at, result in enumerate(document.analysis.graphs)
        if (memory := result.run_memory)
        for peak in memory.peaks
    ]
    found.sort(key=lambda entry: -entry[0].bytes)
    rows = []
    for peak, at, memory in found[:_MOST_ROWS]:
        figures = memory.allocator.get(peak.device)
        counts = (figures.allocated, figures.reserved) if figures else (None, None)
        rows.append(
            tag(
                "tr",
                *cells(titles[at], peak.device, f"{'≥ ' if memory.caveat else ''}{format_bytes(peak.bytes)}"),
                *cells(category_bar(peak.by_category, found[0][0].bytes)),
                *cells(*("not recorded" if size is None else format_bytes(size) for size in counts)),
                *cells(peak_place(graphs[at], peak)),
                click={"type": "run", "graph": at, "device": peak.device},
                current=at == context.view.graph and peak is Moment.of(context, memory).peak,
            )
        )
    heads = ("Run", "Device", "Peak", "At the peak", "Allocator: allocated", "Allocator: reserved", "Where")
    rest = f"The fullest {_MOST_ROWS} of {len(found):,}. " if len(found) > _MOST_ROWS else ""
    hint = (
        "The Diff tab says by module and line why one needs more than another." if len(document.bundle.runs) > 1 else ""
    )
    return listing(heads, rows, tag("span.soft", rest + hint))
