"""The whole upload at a glance: the verdict and its scope, the peak, the ranks and the compiles."""

from collections import defaultdict
from collections.abc import Iterator

from fxlens.model.identity import CompileKey
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import final_stages
from fxlens.wording import counted
from planners.findings import Finding, Severity
from planners.ranks import ranks_compared
from viewer.report.outcome import Outcome
from viewer.service.document import finding_key
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS, compile_titles, tally
from viewer.text.recompiles import explain_breaks, explain_recompiles
from viewer.text.runs import run_details, run_headline, swap_lines
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, capped, cells, draw_tree, jump, opened_lists, table, tag

_MOST_ROWS = 200
_MOST_LINES = 40
_EXPLANATIONS_SHOWN = 3


def draw_overview(context: Context, complete: bool) -> None:
    """Draws the overview in the place of the findings. `complete` says that every pass has run."""
    document = context.document

    def build() -> Tree:
        outcome = Outcome(document, document.analysis)
        verdict = _verdict(outcome) if complete else [tag("h4", "The passes are still running")]
        sections = [*verdict, *_peak(outcome), *_ranks(outcome), *_recompiles(outcome), *_compiles(outcome)]
        return tag("div.fx-pane.fx-overview", *sections, test_id="overview")

    key = ("overview", len(document.analysis.passes), complete, *opened_lists().items())
    draw_tree(context, document.cached(key, build), "overview")


def _verdict(outcome: Outcome) -> Iterator[Tree]:
    severities = {entry.finding.severity for entry in outcome.entries}
    parts = outcome.analysis.graphs
    is_checked = any(name not in part.skipped for name in outcome.analysis.passes for part in parts)
    is_clean = is_checked and outcome.complete and severities <= {Severity.INFO}
    style = "clean" if is_clean else "error" if Severity.ERROR in severities else "warning"
    yield tag(f"h4.{style}", f"{'✓ ' * is_clean}{outcome.summary()}")
    yield tag("p.soft", f"{outcome.size()}. Checked: {outcome.checked()}.")
    rows = (
        tag(
            "button.link.row",
            tag(f"b.{entry.finding.severity}", f"{SIGNS[entry.finding.severity]} {entry.finding.rule} "),
            shorten(entry.finding.message, 160),
            click=_finding_event(entry.graphs[0], entry.finding),
        )
        for entry in outcome.entries
    )
    yield from capped(rows, len(outcome.entries), 5)
    incomplete = outcome.incomplete()
    yield from capped((tag("p.warning", line) for line in incomplete), len(incomplete), 5)
    for title, lines in (("Not checked", outcome.not_checked()), ("Notes", outcome.notes())):
        if lines:
            items = capped((tag("p.soft", line) for line in lines), len(lines), _MOST_LINES)
            yield tag("details", tag("summary", f"{title} ({len(lines):,})"), *items)


def _finding_event(graph: int, finding: Finding) -> dict[str, object]:
    return {"type": "finding", "key": finding_key(finding), "graph": graph}


def _peak(outcome: Outcome) -> Iterator[Tree]:
    graphs, parts = outcome.graphs, outcome.analysis.graphs
    if runs := outcome.document.leading_runs():
        at, memory = max(runs.items(), key=lambda run: run[1].peak.bytes)
        whose = f"{outcome.labels[at]}, the fullest of {len(runs):,} ranks: " if len(runs) > 1 else ""
        yield tag("h3", "Peak of the run")
        yield tag("p", _peak_link(outcome, at), " ", whose + run_headline(graphs[at], memory))
        yield from (tag("p.soft", line) for line in run_details(graphs[at], memory) + swap_lines(graphs[at]))
    elif peaks := {at: profile for at in final_stages(outcome.document.bundle) if (profile := parts[at].memory)}:
        at, profile = max(peaks.items(), key=lambda peak: peak[1].peak_bytes)
        scope = f"One call, {profile.method}, on top of {format_bytes(profile.resident_bytes)} of resident inputs."
        yield tag("h3", "Highest peak of one graph")
        yield tag("p", _peak_link(outcome, at), f" in {outcome.labels[at]}")
        yield tag("p.soft", f"{scope} For the peak of a whole step, record it with fxlens run --steps 2.")


def _peak_link(outcome: Outcome, at: int, style: str = ".figure") -> Tree:
    """Returns the peak of a graph or a run, as a link to the node where it is reached."""
    part = outcome.analysis.graphs[at]
    if run := part.run_memory:
        size, node, is_lower_bound = run.peak.bytes, run.peak.node, bool(run.caveat)
    elif profile := part.memory:
        size, node, is_lower_bound = profile.peak_bytes, profile.peak_position, bool(profile.unknown_sizes)
    else:
        return tag("span.soft", "unknown")
    click = {"type": "graph", "graph": at} if node is None else jump(outcome.graphs[at].nodes[node].name, at)
    return tag(
        f"button.link{style}", f"{'≥ ' * is_lower_bound}{format_bytes(size)}", click=click, title="Go to the peak"
    )


def _ranks(outcome: Outcome) -> Iterator[Tree]:
    ranks = {graph.rank for graph in outcome.graphs} - {None}
    runs = [at for at, graph in enumerate(outcome.graphs) if graph.run]
    if len(ranks) < 2 and len(runs) < 2:
        return
    yield tag("h3", counted(len(ranks), "rank") if len(ranks) > 1 else counted(len(runs), "run"))
    if compared := ranks_compared(outcome.analysis.spanning.details):
        yield tag("p.soft", compared)
    if runs:
        rows = (tag("tr", *cells(_graph_link(outcome.labels[at], at), *_figures(outcome, [at], [at]))) for at in runs)
        yield from _table(["Run", "Nodes", "Peak", "Findings"], rows, len(runs))


def _recompiles(outcome: Outcome) -> Iterator[Tree]:
    bundle = outcome.document.bundle
    for title, explanations in (("Recompiles", explain_recompiles(bundle)), ("Graph breaks", explain_breaks(bundle))):
        items = [
            tag("p", headline, *(tag("span.reason.code.soft", reason) for reason in reasons))
            for headline, reasons in explanations[:_MOST_ROWS]
        ]
        if items:
            yield tag("h3", title)
            yield from items[:_EXPLANATIONS_SHOWN]
        if rest := items[_EXPLANATIONS_SHOWN:]:
            yield tag("details", tag("summary", f"{len(explanations) - _EXPLANATIONS_SHOWN:,} more"), *rest)


def _compiles(outcome: Outcome) -> Iterator[Tree]:
    bundle = outcome.document.bundle
    members: dict[CompileKey, list[int]] = defaultdict(list)
    for at, graph in enumerate(bundle.compiled_graphs):
        members[graph.compile].append(at)
    if not members:
        return
    final, titles = set(final_stages(bundle)), compile_titles(bundle)

    def row(key: CompileKey, positions: list[int]) -> Tree:
        last = [at for at in positions if at in final] or positions
        stages = tag("span", f"{len(positions):,}", title="\n".join(outcome.labels[at] for at in positions[:30]))
        return tag("tr", *cells(_graph_link(titles[key], last[0]), stages, *_figures(outcome, positions, last)))

    # Graphs that no compile id or stage relates are listed one by one.
    loose = {key for key, own in members.items() if key.id is None and final.issuperset(own)}
    rows = [
        *(row(key, own) for key, own in list(members.items())[:_MOST_ROWS] if key not in loose),
        *(
            tag("tr", *cells(_graph_link(outcome.labels[at], at), "1", *_figures(outcome, [at], [at])))
            for at in sorted(at for key in loose for at in members[key])[:_MOST_ROWS]
        ),
    ]
    total = len(members) - len(loose) + sum(len(members[key]) for key in loose)
    yield tag("h3", counted(total, "graph" if len(loose) == len(members) else "compile"))
    yield from _table(["Function", "Stages", "Nodes", "Peak of one call", "Findings"], iter(rows), total)


def _figures(outcome: Outcome, positions: list[int], final: list[int]) -> list[Tree]:
    """Returns the nodes and the highest peak of the `final` stages, and the findings of all `positions`."""
    parts = outcome.analysis.graphs
    fullest = max(final, key=lambda at: memory.peak_bytes if (memory := parts[at].memory) else -1)
    spanning = (finding for finding in outcome.analysis.spanning.findings if set(finding.graphs) & set(positions))
    placed = [(at, finding) for at in positions for finding in parts[at].findings]
    placed += [(finding.graphs[0], finding) for finding in spanning]
    found: Tree = tag("span.soft", "none")
    if text := tally(finding for _, finding in placed):
        at, worst = min(placed, key=lambda each: each[1].severity.order)
        found = tag(f"button.{worst.severity}", text, click=_finding_event(at, worst))
    return [f"{sum(len(outcome.graphs[at].nodes) for at in final):,}", _peak_link(outcome, fullest, ""), found]


def _graph_link(text: str, at: int) -> Tree:
    return tag("button.link", shorten(text, 70), click={"type": "graph", "graph": at}, title=text)


def _table(heads: list[str], rows: Iterator[Tree], total: int) -> Iterator[Tree]:
    shown = [row for row, _ in zip(rows, range(_MOST_ROWS), strict=False)]
    yield table(heads, shown)
    if total > len(shown):
        yield tag("p.soft", f"The graph menu at the top lists the other {total - len(shown):,}.")
