"""What changed between two graphs. Nodes are matched by structure, so renumbering alone is no change."""

from planners.tools.diff.changes import Change, Diff, Side
from planners.tools.diff.compare import compare, pair_graphs

__all__ = ["Change", "Diff", "Side", "compare", "pair_graphs"]
