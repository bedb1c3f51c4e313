"""The ranks' collectives as aligned lanes, with the first divergence marked: those that ran, and those compiled."""

from fxlens.wording import counted
from planners.completeness import shortfall
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Severity
from planners.ranks import ranks_compared
from planners.ranks.lanes import Lane, Lanes, RankResults
from planners.ranks.recorded.overview import Overview
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS
from viewer.text.parsing import whole_number
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, choice, draw_tree, jump, option_link, table, tag
from viewer.ui.panels import recorded_ranks

_WINDOW, _LEAD_IN, _MOST_LANES = 6, 2, 64
_RECORDED = "what ran"


def applies(context: Context) -> bool:
    return not context.document.analysis.spanning.details.keys().isdisjoint(("sharding", "ranks"))


def draw(context: Context) -> None:
    details = context.document.analysis.spanning.details
    compiled: RankResults = details.get("sharding") or RankResults([], set())
    overview: Overview | None = details.get("ranks")
    stages = {stage.title: stage for stage in compiled.stages}
    stage = min(stages.values(), key=lambda one: (not one.fault, _severity(one).order, not one.doubt), default=None)
    chosen = context.view.options.get("ranks.stage", "")
    is_hung = overview is not None and any(party.is_culprit for party in overview.parties)
    if overview and (chosen == _RECORDED or is_hung or not (stage and stage.fault)):
        stage = None
    stage = stages.get(chosen, stage)
    tabs = [_tab(one, one is stage) for one in stages.values()]
    if overview and stages:
        tabs.insert(0, choice(f"● {_RECORDED}" if is_hung else _RECORDED, "ranks.stage", _RECORDED, stage is None))
    if stage:
        scope = None if overview else tag("span.soft", ranks_compared(details))
        parts = tag("div.links", *tabs, _verdict(context, stage), scope), _table(context, stage)
    else:
        assert overview is not None
        verdict = recorded_ranks.verdict(context, overview)
        parts = tag("div.links", *tabs, verdict), recorded_ranks.body(context, overview)
    draw_tree(context, tag("div", *parts), "ranks_lanes")


def _severity(stage: Lanes) -> Severity:
    """Returns the severity in which a stage's marks are drawn."""
    return stage.fault.severity if stage.fault else Severity.WARNING


def _sign(stage: Lanes) -> str:
    return SIGNS[stage.fault.severity] if stage.fault else "?"


def _verdict(context: Context, stage: Lanes) -> Tree:
    if stage.fault or stage.doubt:
        return tag(f"span.{_severity(stage)}", stage.fault.message if stage.fault else f"Not checked. {stage.doubt}")
    agreed = f"No divergence among the {counted(sum(len(lane.ranks) for lane in stage.lanes), 'rank')}"
    if omitted := context.document.omissions():
        return tag("span.warning", f"{agreed}, but {shortfall(omitted)}.")
    return tag("span.clean", f"{agreed}.")


def _tab(stage: Lanes, chosen: bool) -> Tree:
    text = f"{_sign(stage)} {stage.title}" if stage.fault or stage.doubt else stage.title
    return choice(text, "ranks.stage", stage.title, chosen)


def _table(context: Context, stage: Lanes) -> Tree:
    # Lanes are shifted so that the collectives that should have met stand in one column.
    marked = max((lane.mark for lane in stage.lanes if lane.mark is not None), default=None)
    shifts = [0 if marked is None or lane.mark is None else marked - lane.mark for lane in stage.lanes]
    length = max(shift + len(lane.calls) for shift, lane in zip(shifts, stage.lanes, strict=True))
    width = max(length, (marked or 0) + 1)
    last_start = max(0, width - _WINDOW)
    home = min(max(0, (marked or 0) - _LEAD_IN), last_start)
    number, _, title = context.view.options.get("ranks.start", "").partition(" ")
    asked = whole_number(number) if title == stage.title else None
    start = home if asked is None else min(asked, last_start)
    columns = range(start, min(start + _WINDOW, width))

    def turn(text: str, to: int) -> Tree:
        to = min(max(to, 0), last_start)
        return option_link(text, "ranks.start", f"{to} {stage.title}") if to != start else None

    look = f"span.{_severity(stage)}"
    heads = [tag(look, f"{at + 1} · first divergence") if at == marked else str(at + 1) for at in columns]
    rows = [
        tag("tr", tag("td", _title(lane)), *(_cell(context, stage, lane, at - shift) for at in columns))
        for shift, lane in zip(shifts, stage.lanes[:_MOST_LANES], strict=False)
    ]
    place = f"Collectives {start + 1:,}–{columns[-1] + 1:,} of {length:,}"
    if hidden := stage.lanes[_MOST_LANES:]:
        place += f"; {counted(len(hidden), 'more lane')}"
    turns = turn("First", 0), turn("Earlier", start - _WINDOW), turn("Later", start + _WINDOW), turn("Last", last_start)
    back = turn("To the divergence", home) if marked is not None else None
    listing = tag("div.fx-listing", tag("div.scroll", table([None, *heads], rows)))
    return tag("div", tag("div.links", tag("span.soft", place), *turns, back), listing)


def _title(lane: Lane) -> Tree:
    note = None if lane.same_groups else tag("div.soft", f"groups as on rank {lane.ranks[0]}")
    return tag("div", tag("strong", ranks_in_words(lane.ranks)), note)


def _cell(context: Context, stage: Lanes, lane: Lane, at: int) -> Tree:
    is_marked, look, sign = at == lane.mark, _severity(stage), _sign(stage)
    if not 0 <= at < len(lane.calls):
        return tag("td", tag(f"strong.{look}", f"{sign} nothing more") if is_marked else None)
    call, view = lane.calls[at], context.view
    collective = call.collective
    group = "" if collective.group is None else f" · group {shorten(collective.group, 10)}"
    return tag(
        "td",
        tag(f"strong.{look}", f"{sign} {collective.title}") if is_marked else tag("span.link", collective.title),
        tag(f"div.{look}" if is_marked else "div.soft", f"{shorten(collective.payload, 26)}{group}"),
        click=jump(collective.node, call.graph) | {"subgraph": collective.subgraph},
        current=(call.graph, collective.node) == (view.graph, view.node),
        title=f"{collective.node} on rank {call.rank}",
    )
