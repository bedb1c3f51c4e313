"""`diff` as a function: which graphs to compare, and what changed between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fxlens.errors import Unreadable
from fxlens.model.stages import Stages, keeps_names
from fxlens.settings import Settings
from viewer.api.inputs import Input, chosen_graphs, document_of, name_of
from viewer.service.document import Document
from viewer.text.phrases import graph_labels

if TYPE_CHECKING:  # The diff tool is imported on first use, so that `check` starts without it.
    from planners.tools.diff import Diff


@dataclass
class Comparison:
    before: Document
    after: Document
    diffs: dict[tuple[int, int], Diff]
    """By the positions of the two graphs."""
    only_before: list[str]
    """The titles of the graphs that have no partner."""
    only_after: list[str]

    @property
    def changed(self) -> bool:
        return bool(self.only_before or self.only_after) or not all(diff.is_empty for diff in self.diffs.values())


def diff(
    first: Input,
    second: Input | None = None,
    *,
    settings: Settings | None = None,
    from_graph: str | int | None = None,
    to_graph: str | int | None = None,
) -> Comparison:
    """Compares two uploads, or the stages of one, as `fxlens diff` does.

    `from_graph` and `to_graph` choose the earlier and the later graph by stage, pass or number from 1.
    """
    from planners.tools.diff import compare
    from viewer.report.diff import side_of

    before = document_of(first, settings)
    after = before if second is None else document_of(second, settings)
    olds, news = chosen_graphs(before.bundle, "--from", from_graph), chosen_graphs(after.bundle, "--to", to_graph)
    if second is None:
        pairs = _stage_pairs(before, olds, news, both_named=bool(from_graph and to_graph))
        cause = "it holds no two stages of one compile. Give a second file, or name two graphs with --from and --to."
    else:
        pairs = _like_pairs(before, olds, after, news)
        cause = f"none of its graphs has the stage of one in {name_of(second)}. Choose two with --from and --to."
    if not pairs:
        raise Unreadable(name_of(first), cause)
    diffs = {(old, new): compare(side_of(before, old), side_of(after, new)) for old, new in pairs}
    if second is None or from_graph or to_graph:
        return Comparison(before, after, diffs, [], [])
    paired_olds, paired_news = map(set, zip(*pairs, strict=True))
    return Comparison(before, after, diffs, _unpaired(before, paired_olds), _unpaired(after, paired_news))


def _unpaired(document: Document, paired: set[int]) -> list[str]:
    return [label for at, label in enumerate(graph_labels(document.bundle)) if at not in paired]


def _like_pairs(before: Document, olds: list[int], after: Document, news: list[int]) -> list[tuple[int, int]]:
    from planners.tools.diff import pair_graphs

    graphs = [before.bundle.graphs[at] for at in olds], [after.bundle.graphs[at] for at in news]
    return [(olds[old], news[new]) for old, new in pair_graphs(*graphs)]


def _stage_pairs(document: Document, olds: list[int], news: list[int], both_named: bool) -> list[tuple[int, int]]:
    """Pairs each chosen graph with the nearest chosen stage before it."""
    stages, graphs = Stages(document.bundle), document.bundle.graphs
    nearest = {new: next((at for at in stages.earlier(new) if at in olds), None) for new in news}
    pairs = [(old, new) for new, old in nearest.items() if old is not None]
    if both_named:
        return pairs or _like_pairs(document, olds, document, news)
    # Where a graph is traced anew nearly every node changes, which would drown the other steps.
    pairs = [(old, new) for old, new in pairs if graphs[old].kind == graphs[new].kind]
    return [(old, new) for old, new in pairs if keeps_names(graphs[old], graphs[new])] or pairs
