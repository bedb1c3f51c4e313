from collections.abc import Iterator
from typing import NamedTuple

from fxlens.model.walks import subgraph_at
from fxlens.wording import listed
from planners.facts.rank_programs import Call, RankGraph, Stage, place_in_words, ranks_in_words
from planners.findings import Finding, Severity, rule
from planners.ranks.deadlock import Stuck, find_deadlock
from planners.ranks.divergence import Divergence, Side, first_divergence, is_reordering
from planners.ranks.lone_graphs import Lone, first_lone, was_never_compiled

_RULE = "collective-mismatch"
_FIXES = {
    "size": "Pad the input to the same size on every rank of the group.",
    "dtype": "Cast the input to the same dtype on every rank of the group.",
    "splits": "Exchange the split sizes first, so that each rank expects as many rows as the others send to it.",
}
_USUAL_FIX = "Issue the same collectives, in the same order, on every rank of the group."


class Fault(NamedTuple):
    finding: Finding
    groups: frozenset[str | None]
    marks: dict[int, int]
    """By rank: the place among all its calls in this stage."""


class Doubt(NamedTuple):
    """Ranks differ, and the files do not say whether they may."""

    reason: str
    marks: dict[int, int]


@rule(_RULE, Severity.ERROR)
def collective_mismatch(stage: Stage, members: dict[str, set[int]]) -> Iterator[Fault | Doubt]:
    """The ranks of one process group disagree on a collective: its order, op, reduction, dtype or size, or whether
    there is one. Ranks that wait for one another in a circle across groups are reported too. It is only a warning
    where the job may still run: ranks use two groups in opposite orders without waiting in between, or some ranks
    never compiled the function.

    Why it matters: a group pairs its members' collectives by order alone. The job hangs until the watchdog ends it,
    or goes on with wrong data.

    Fix: take branches on the rank, and on data, out of the code around collectives, and pad inputs to one size.
    If the ranks agree until a late stage, a compiler pass decided from one rank's shapes or timings.
    """
    by_group = _by_group(stage, members)
    found = False
    for group, parts in by_group.items():
        if group is None or len(parts) < 2:
            continue
        if divergence := first_divergence(parts):
            found = True
            yield _fault(stage, group, parts, divergence)
        elif lone := first_lone(parts):
            yield _unanswered(stage, group, parts, lone)
    if len(by_group.get(None, ())) > 1:
        yield from _without_groups(stage, by_group[None], members)
    if found or len(by_group) < 2 or not (circle := find_deadlock(stage, blocking=True)):
        return
    certain = find_deadlock(stage, blocking=False)
    yield _deadlock(stage, certain or circle, bool(certain))


def _by_group(stage: Stage, members: dict[str, set[int]]) -> dict[str | None, dict[int, list[RankGraph]]]:
    calls: dict[str | None, dict[int, list[Call]]] = {}
    for parts in stage.by_rank.values():
        for part in parts:
            for call in part.calls:
                calls.setdefault(call.collective.group, {}).setdefault(part.graph, []).append(call)
    return {
        group: {
            rank: [part._replace(calls=by_graph.get(part.graph, [])) for part in stage.by_rank[rank]]
            for rank in (stage.by_rank if group is None else sorted(members[group]))
            if rank in stage.by_rank
        }
        for group, by_graph in calls.items()
    }


def _without_groups(
    stage: Stage, parts: dict[int, list[RankGraph]], members: dict[str, set[int]]
) -> Iterator[Fault | Doubt]:
    """Compares ranks whose groups are unknown.

    Inductor's IR dumps name no groups, and ranks of different groups may differ. A reordering is still suspect.
    """
    for ranks in dict.fromkeys(map(frozenset, members.values())) or [frozenset(parts)]:
        peers = {rank: parts[rank] for rank in sorted(ranks) if rank in parts}
        if len(peers) < 2:
            continue
        if not (divergence := first_divergence(peers)):
            if len(members) < 2 and (lone := first_lone(peers)):
                yield _unanswered(stage, None, peers, lone)
        elif len(members) == 1 or is_reordering(peers, divergence):
            yield _fault(stage, None, peers, divergence)
            return
        elif not members:
            marks = _marks(stage, peers, divergence.odd, divergence.usual)
            yield Doubt(
                f"{_message(None, marks, divergence)} That is a fault if they share a process group, "
                "which these files do not say. Add each rank's post-grad graph.",
                marks,
            )


def _place(stage: Stage, rank: int, graph: int, call: Call | None) -> int:
    before = 0
    for part in stage.by_rank[rank]:
        if part.graph == graph:
            return before + (call.place if call else len(part.calls))
        before += len(part.calls)
    return before


def _marks(stage: Stage, parts: dict[int, list[RankGraph]], one: Side, other: Side) -> dict[int, int]:
    return _marks_of(stage, parts, one) | _marks_of(stage, parts, other)


def _marks_of(stage: Stage, parts: dict[int, list[RankGraph]], side: Side) -> dict[int, int]:
    """Locates a side's call on each of its ranks.

    A side's ranks are alike in `parts`, which are of one group. Their calls in other groups may differ.
    """
    nth, first = next((nth, part) for nth, part in enumerate(parts[side.ranks[0]]) if part.graph == side.graph)
    at = first.calls.index(side.call) if side.call else None
    own = {rank: parts[rank][nth] for rank in side.ranks}
    return {rank: _place(stage, rank, part.graph, None if at is None else part.calls[at]) for rank, part in own.items()}


def _does(side: Side) -> str:
    verb = "issues" if len(side.ranks) == 1 else "issue"
    return f"{ranks_in_words(side.ranks)} {verb} {side.call.collective if side.call else 'nothing more'}"


def _line(stage: Stage, call: Call | None) -> str:
    if call is None:
        return ""
    body = subgraph_at(stage.bundle.graphs[call.graph], call.collective.subgraph)
    return f" {place}" if (place := place_in_words(body, call.collective.node)) else ""


def _numbered(group: str | None, marks: dict[int, int]) -> str:
    """Numbers a collective as the lanes do: across graphs and groups, on the rank that has issued most by then."""
    return f"Collective {max(marks.values()) + 1}" + ("" if group is None else f" (group {group})")


def _message(group: str | None, marks: dict[int, int], divergence: Divergence) -> str:
    odd, usual, what, detail = divergence
    where = _numbered(group, marks)
    if what == "splits":
        return f"{where} has unequal splits: {detail}."
    return f"{where} differs: {_does(odd)}, while {_does(usual)}."


def _fault(stage: Stage, group: str | None, parts: dict[int, list[RankGraph]], divergence: Divergence) -> Fault:
    odd, usual, what, _ = divergence
    marks = _marks(stage, parts, odd, usual)
    holder, other = (odd, usual) if odd.call else (usual, odd)
    assert holder.call is not None
    evidence = [f"The {stage.title} graphs differ in {'the number of collectives' if what == 'count' else what}."]
    calls = [side.call for side in (odd, usual) if side.call]
    evidence += [f"On rank {call.rank} it is {call.collective.node}{_line(stage, call)}." for call in calls]
    finding = Finding(
        _RULE,
        Severity.ERROR,
        [holder.call.collective.node],
        _message(group, marks, divergence),
        evidence,
        _FIXES.get(what, _USUAL_FIX),
        subgraph=holder.call.collective.subgraph,
        graphs=list(dict.fromkeys([holder.graph, other.graph])),
        ranks=sorted(odd.ranks + usual.ranks * (len(odd.ranks) == len(usual.ranks))),
        cause=what,
    )
    return Fault(finding, frozenset([group]), marks)


def _unanswered(stage: Stage, group: str | None, parts: dict[int, list[RankGraph]], lone: Lone) -> Fault | Doubt:
    holder, other, is_recompile = lone
    marks = _marks(stage, parts, holder, other)
    others = ranks_in_words(other.ranks)
    lack, excuse = (
        ("lacks", f"{others}'s file is cut short or it issues")
        if len(other.ranks) == 1
        else ("lack", "their files are cut short or they issue")
    )
    message = (
        f"{_numbered(group, marks)}: {_does(holder)}{_line(stage, holder.call)}, "
        f"in a {'recompile' if is_recompile else 'graph'} that {others} {lack}. "
        f"This hangs unless {excuse} {'the same' if is_recompile else 'that collective'} eagerly."
    )
    if holder.call is None or not was_never_compiled(stage, lone):
        return Doubt(message, marks)
    finding = Finding(
        _RULE,
        Severity.WARNING,
        [holder.call.collective.node],
        message,
        [f"Up to where the files end, {others} never compiled that code.", "Eager collectives are in no graph."],
        "Call the function on every rank of the group, and branch on the rank only after it.",
        subgraph=holder.call.collective.subgraph,
        graphs=[holder.graph],
        ranks=holder.ranks,
    )
    return Fault(finding, frozenset([group]), marks)


def _deadlock(stage: Stage, circle: list[Stuck], certain: bool) -> Fault:
    first = circle[0].waits_in
    groups = dict.fromkeys(stuck.waits_in.collective.group for stuck in circle)
    ranks = ranks_in_words([stuck.waits_in.rank for stuck in circle]).capitalize()
    named = listed(sorted(map(str, groups)))
    verb = "waits for" if certain else "issues"
    finding = Finding(
        _RULE,
        Severity.ERROR if certain else Severity.WARNING,
        [first.collective.node],
        f"{ranks} wait for one another across groups {named}."
        if certain
        else f"{ranks} use groups {named} in opposite orders, which hangs if the collectives cannot overlap.",
        [
            f"Rank {call.rank} {verb} {call.collective.node} in group {call.collective.group} "
            f"before it issues {held.collective.node} in group {held.collective.group}."
            for call, held in circle[:16]
        ],
        "Use the groups in the same order on every rank.",
        subgraph=first.collective.subgraph,
        graphs=[stuck.waits_in.graph for stuck in circle],
        ranks=sorted(stuck.waits_in.rank for stuck in circle),
    )
    marks = {call.rank: _place(stage, call.rank, call.graph, call) for call, _ in circle}
    return Fault(finding, frozenset(groups), marks)
