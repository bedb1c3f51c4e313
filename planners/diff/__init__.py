"""What changed between two graphs. Nodes are matched by structure, so renumbering alone is no change."""

from planners.diff.changes import Change, Diff, Side
from planners.diff.compare import compare
from planners.diff.graph_pairs import pair_graphs

__all__ = ["Change", "Diff", "Side", "compare", "pair_graphs"]
