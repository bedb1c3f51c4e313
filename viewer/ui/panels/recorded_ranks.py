"""The part of the Ranks tab that shows what ran: who waits for whom, and the recorders as aligned lanes."""

from collections import Counter

from fxlens.model.recorders import TRANSFERS, Recorder, group_title
from fxlens.model.stacks import users_line
from fxlens.wording import counted
from planners.completeness import shortfall
from planners.facts.rank_programs import ranks_in_words
from planners.ranks.recorded.compiled import place_of
from planners.ranks.recorded.overview import FARTHEST, Overview, Party
from planners.ranks.recorded.phrases import at as at_line
from planners.ranks.recorded.phrases import payload
from viewer.text import shorten
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, jump, option_link, table, tag

_WIDTH, _HEIGHT, _ACROSS, _DOWN, _TOP = 232, 56, 276, 66, 20
_LETTERS = 32
_BEFORE, _AFTER = 3, 2
"""How many entries a lane shows on either side of the one at which its ranks stopped."""
_HEADINGS = ("The cause", "Waiting for the cause", "Waiting for those", "Waiting for those", "Further behind")


def verdict(context: Context, overview: Overview) -> Tree:
    if culprits := sorted(rank for party in overview.parties if party.is_culprit for rank in party.ranks):
        waiting = sum(len(party.ranks) for party in overview.parties if party.distance and not party.is_culprit)
        others = f", not at the {counted(waiting, 'rank')} that only waited" if waiting else ""
        return tag("span.error", f"● Look at {ranks_in_words(culprits)}{others}.")
    if omitted := context.document.omissions():
        return tag("span.warning", f"No hang was found, but {shortfall(omitted)}.")
    return tag("span.clean", "The ranks issued the same collectives, and none waits in one.")


def body(context: Context, overview: Overview) -> Tree:
    return tag("div", _picture(overview.parties), _lanes(context, overview.parties), tag("div.soft", overview.scope))


def _picture(parties: list[Party]) -> Tree:
    """Draws a column for each distance from a cause. An arrow leads from those that wait to those they wait for."""
    rows: Counter[int] = Counter()
    corners = {}
    for at, party in enumerate(parties):
        if party.distance is not None:
            corners[at] = 1 + party.distance * _ACROSS, _TOP + rows[party.distance] * _DOWN
            rows[party.distance] += 1
    if not corners:
        return None
    pairs = [(corners[at], corners[other]) for at in corners for other in parties[at].waits_for]
    bottom = _TOP + max(rows.values()) * _DOWN
    has_arc = any(start[0] - end[0] != _ACROSS for start, end in pairs)
    width, height = max(rows) * _ACROSS + _WIDTH + 2, bottom + (18 if has_arc else -6)
    of_culprits = {party.distance for party in parties if party.is_culprit}
    headings = [
        tag("text.heading", _HEADINGS[0 if at in of_culprits else min(at, FARTHEST)], x=str(at * _ACROSS + 2), y="12")
        for at in rows
    ]
    return tag(
        "svg.fx-waits",
        *headings,
        *(_arrow(start, end, bottom) for start, end in pairs),
        *(_box(parties[at], *corner) for at, corner in corners.items()),
        test_id="waits",
        viewBox=f"0 0 {width} {height}",
        width=str(width),
        role="img",
    )


def _arrow(start: tuple[int, int], end: tuple[int, int], bottom: int) -> Tree:
    if start[0] - end[0] == _ACROSS:
        x, y, from_y = end[0] + _WIDTH, end[1] + _HEIGHT // 2, start[1] + _HEIGHT // 2
        line, head = f"M{start[0]} {from_y}C{x + 18} {from_y} {x + 30} {y} {x + 7} {y}", f"M{x} {y}l8 -4v8z"
    else:  # It closes a circle or skips a column, and so goes round below the boxes.
        from_x, x, y = start[0] + _WIDTH // 3, end[0] + 2 * _WIDTH // 3, end[1] + _HEIGHT
        line, head = f"M{from_x} {start[1] + _HEIGHT}V{bottom + 10}H{x}V{y + 7}", f"M{x} {y}l-4 8h8z"
    return tag("g", tag("path.arrow", d=line), tag("path.head", d=head))


def _box(party: Party, x: int, y: int) -> Tree:
    lines = (("text.who", _who(party)), ("text", party.doing), ("text.place", party.where))
    return tag(
        "g.party.culprit" if party.is_culprit else "g.party",
        tag("title", "\n".join(text for _, text in lines)),
        tag("rect", x=str(x), y=str(y), width=str(_WIDTH), height=str(_HEIGHT), rx="6"),
        *(
            tag(look, shorten(text, _LETTERS), x=str(x + 9), y=str(y + 17 + 15 * row))
            for row, (look, text) in enumerate(lines)
        ),
        click=None if party.graph is None else {"type": "graph", "graph": party.graph},
    )


def _who(party: Party) -> str:
    text = ranks_in_words(party.ranks)
    if len(text) > _LETTERS - 6:
        text = f"{len(party.ranks):,} ranks: {party.ranks[0]}, {party.ranks[1]}, … {party.ranks[-1]}"
    return f"● {text}" if party.is_culprit else text


def _lanes(context: Context, parties: list[Party]) -> Tree:
    """Shifts the lanes so that the entries at which the ranks stopped stand in one column."""
    lanes = []
    for party in parties:
        run = None if party.graph is None else context.document.bundle.graphs[party.graph].run
        if run and run.recorder:
            lanes.append((party, run.recorder, len(run.recorder.entries) if party.mark is None else party.mark))
    if not lanes:
        return None
    is_hung, width = any(party.mark is not None for party in parties), _BEFORE + 1 + _AFTER
    earliest = -max(mark for _, _, mark in lanes)
    latest = max(max(len(recorder.entries) - mark for _, recorder, mark in lanes), int(is_hung))
    last_start = max(latest - width, earliest)
    home = max(min(-_BEFORE, last_start), earliest)
    try:
        start = min(max(int(context.view.options.get("ranks.offset", home)), earliest), max(last_start, home))
    except ValueError:
        start = home
    columns = range(start, min(start + width, latest))

    def turn(text: str, to: int) -> Tree:
        to = min(max(to, earliest), last_start)
        return option_link(text, "ranks.offset", str(to)) if to != start else None

    rows = [
        tag("tr", _title(party), *(_cell(context, party, recorder, mark + offset) for offset in columns))
        for party, recorder, mark in lanes
    ]
    heads = [_heading(offset, is_hung) for offset in columns]
    turns = [turn("First", earliest), turn("Earlier", start - width), turn("Later", start + width)]
    turns += [turn("Last", last_start), turn("To where they stopped", home) if is_hung else None]
    listing = tag("div.fx-listing", tag("div.scroll.fitted", table([None, *heads], rows)))
    return tag("div", listing, tag("div.links", *turns))


def _heading(offset: int, is_hung: bool) -> Tree:
    if not is_hung:
        return "last" if offset == -1 else f"{-offset - 1:,} before the last"
    return (
        tag("span.error", "stopped here") if offset == 0 else f"{abs(offset):,} {'after' if offset > 0 else 'before'}"
    )


def _title(party: Party) -> Tree:
    shown = tag("div.soft", f"as on rank {party.ranks[0]}") if len(party.ranks) > 1 else None
    return tag("td", tag("strong.error" if party.is_culprit else "strong", _who(party)), shown)


def _cell(context: Context, party: Party, recorder: Recorder, at: int) -> Tree:
    is_marked = at == party.mark
    look = "strong.error" if party.is_culprit else "strong.warning"
    if party.graph is None or not 0 <= at < len(recorder.entries):
        return tag("td", tag(look, "● nothing more" if party.is_culprit else party.doing) if is_marked else None)
    operation, view = recorder.operation(at), context.view
    group = group_title(operation.group, found.description if (found := recorder.groups.get(operation.group)) else "")
    title = operation.op if operation.op in TRANSFERS else f"{operation.op} {recorder.numbers[at]}"
    if operation.peer is not None:
        title += f" {'to' if operation.op == 'send' else 'from'} {operation.peer}"
    place, line = place_of(context.document.bundle, party.graph, at), users_line(operation.stack)
    is_unfinished = any(each.entry == at for each in recorder.unfinished)
    details = (shorten(group.removeprefix("the "), 14), shorten(payload(operation), 20))
    return tag(
        "td",
        tag(look, f"{'●' if party.is_culprit else '…'} {title}")
        if is_marked
        else tag("span.link" if place else "span", f"… {title}" if is_unfinished else title),
        tag("span.chip", "compiled") if operation.compiled else None,
        tag("div.soft", " · ".join(filter(None, details))),
        click=place and jump(place.node, place.graph) | {"subgraph": place.subgraph},
        current=place is not None and (place.graph, place.node) == (view.graph, view.node),
        title=f"{'Unfinished' if is_unfinished else 'Finished'}, in {group}{at_line(line)}",
    )
