"""The top of a run's page: its plot, and beside it who holds the memory at the selected node."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import streamlit as st
from msgspec.structs import replace

from fxlens.model import SourceLine
from fxlens.model.runs import Allocation, Category
from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.memory.runs.holders import module_of, source_of
from planners.memory.runs.usage import categories_in_words
from viewer.charts.run import run_plot
from viewer.text import shorten
from viewer.text.node_facts import file_and_line
from viewer.text.phrases import with_code
from viewer.text.runs import swap_lines
from viewer.ui.kit.components import mount
from viewer.ui.kit.context import RUN_DEVICE, Context, chosen_option
from viewer.ui.kit.events import handle
from viewer.ui.kit.tree import Tree, choice, draw_tree, jump, tag
from viewer.ui.panels.memory.budget import budget_of
from viewer.ui.panels.memory.run.moment import Moment, category_bar

_GROUPING = "run.holders"
_MOST_LINES = 40
_MOST_CHILDREN = 6
_OPENED_SHARE = 0.15
_DEEPEST_PATH = 12


@dataclass
class _Share:
    """What one line or one module holds."""

    largest: Allocation
    sizes: Counter[Category] = field(default_factory=Counter)
    blocks: int = 0

    def add(self, made: Allocation) -> None:
        self.sizes[made.category] += made.bytes
        self.blocks += 1


def draw_run_overview(context: Context) -> None:
    """Draws nothing unless the open graph is a run with sizes."""
    if (memory := context.analysis.run_memory) is None:
        return
    moment, view = Moment.of(context, memory), context.view
    findings = context.findings_here
    plot = context.cached(
        ("run plot", moment.peak.device, moment.selected, view.plot_range, len(findings)),
        lambda: run_plot(
            moment.graph,
            memory,
            findings.items(),
            device=moment.peak.device,
            span=view.plot_range,
            selected=moment.selected,
        ),
    )
    with st.container(key="run_overview", horizontal=True, gap="xsmall", wrap=False):
        mount("fxlensRunPlot", replace(plot, budget=budget_of(context)), "run_plot", partial(handle, context))
        draw_tree(context, _holders(moment), "run_holders")
    if lines := swap_lines(moment.graph):
        summary = tag("summary", f"Predicted on fake tensors, with {counted(len(lines), 'thing')} made up or swapped")
        draw_tree(context, tag("details.fx-swaps", summary, *(tag("div.soft", line) for line in lines)), "run_swaps")


def _holders(moment: Moment) -> Tree:
    context, memory = moment.context, moment.memory
    offered = ["line", "module"]
    # A profiler trace knows only functions, so a single line may hold everything.
    if sum(bool(holder.key) for holder in memory.lines) < 2 and any(holder.key for holder in memory.modules):
        offered.reverse()
    chosen = chosen_option(context, _GROUPING, offered)
    rows = context.cached(
        ("holders", chosen, moment.key, moment.selected),
        lambda: list(_by_line(moment) if chosen == "line" else _by_module(moment)),
    )
    devices = [choice(peak.device, RUN_DEVICE, peak.device, peak is moment.peak) for peak in memory.peaks]
    return tag(
        "div.fx-holders",
        tag(
            "div.links",
            tag("b", f"Alive at {moment.name}: {format_bytes(moment.bytes)}"),
            *(choice(f"by {name}", _GROUPING, name, name == chosen) for name in offered),
            None if moment.is_peak else tag("button.link", "go to the peak", click={"type": "peak"}),
        ),
        tag("div.links", tag("span.soft", "Device"), *devices) if len(devices) > 1 else None,
        tag("div.scroll", *rows),
    )


def _by_line(moment: Moment) -> Iterator[Tree]:
    shares: dict[SourceLine | str, _Share] = {}
    for made in moment.alive():
        is_older = made.node is None or moment.graph.nodes[made.node].op == "placeholder"
        source = source_of(moment.graph, made) or ("before the record began" if is_older else "no recorded line")
        (shares.get(source) or shares.setdefault(source, _Share(made))).add(made)
    ranked = sorted(shares.items(), key=lambda entry: -entry[1].sizes.total())
    node = moment.context.node
    for source, share in ranked[:_MOST_LINES]:
        if isinstance(source, str):
            words, title = [tag("span.soft", source)], source
        else:
            title = with_code(source)
            code = (source.code or "").removeprefix("return ") or (f"in {source.function}" if source.function else "")
            words = [shorten(file_and_line(source), 40), tag("span.code.soft", f"  {shorten(code, 120)}")]
        is_current = not moment.is_peak and bool(node and node.source == source)
        yield _row(moment, share, ranked[0][1].sizes.total(), words, title, is_current)
    if rest := ranked[_MOST_LINES:]:
        yield _rest(sum(share.sizes.total() for _, share in rest), counted(len(rest), "more line"))


def _by_module(moment: Moment) -> Iterator[Tree]:
    """Yields the tree of modules, open where a module holds much and down to the selected node's."""
    shares: dict[tuple[str, ...], _Share] = {}
    children = defaultdict(list)
    for made in moment.alive():
        path = _path(module_of(moment.graph, made)) or ("",)
        for depth in range(1, len(path) + 1):
            if path[:depth] not in shares:
                shares[path[:depth]] = _Share(made)
                children[path[: depth - 1]].append(path[:depth])
            shares[path[:depth]].add(made)
    node = moment.context.node
    selected = _path(node.module if node else None)
    full = max((share.sizes.total() for share in shares.values()), default=0)

    def rows(parent: tuple[str, ...]) -> Iterator[Tree]:
        ranked = sorted(children[parent], key=lambda path: -shares[path].sizes.total())
        shown = [path for at, path in enumerate(ranked) if at < _MOST_CHILDREN or path == selected[: len(path)]]
        indent = "   " * len(parent)
        for path in shown:
            name = ".".join(path[-2:] if path[-1].isdecimal() else path[-1:])
            words = [
                f"{indent}{shorten(name, 60)}" if name else tag("span.soft", "outside the modules, or not recorded")
            ]
            yield _row(moment, shares[path], full, words, ".".join(path), path == selected)
            if path == selected[: len(path)] or shares[path].sizes.total() >= _OPENED_SHARE * moment.bytes:
                yield from rows(path)
        if rest := set(ranked).difference(shown):
            yield _rest(sum(shares[path].sizes.total() for path in rest), f"{indent}{len(rest):,} more")

    return rows(())


def _path(module: str | None) -> tuple[str, ...]:
    return tuple(module.split(".", _DEEPEST_PATH)) if module else ()


def _row(moment: Moment, share: _Share, full: int, words: list[Tree], title: str, is_current: bool) -> Tree:
    maker = share.largest.node
    hint = f"{shorten(title, 300)}\n{counted(share.blocks, 'block')}: {categories_in_words(share.sizes)}"
    return tag(
        "div.holder" if maker is None else "button.holder",
        tag("b", format_bytes(share.sizes.total())),
        tag("span.what", *words),
        category_bar(share.sizes, full),
        click=None if maker is None else jump(moment.graph.nodes[maker].name),
        current=is_current,
        title=hint if maker is None else f"{hint}\nClick for the node that made the largest.",
    )


def _rest(size: int, words: str) -> Tree:
    return tag("div.holder.soft", tag("b", format_bytes(size)), tag("span.what", words))
