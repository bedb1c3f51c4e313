"""Lets a flag name a graph of an upload by its stage or its number."""

from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.wording import listed
from viewer.text import printable


def chosen_graphs(bundle: Bundle, flag: str, choice: str | None) -> list[int]:
    """`choice` is a stage, a pass, or a number from 1. Without one, every graph is chosen."""
    graphs = list(enumerate(bundle.graphs))
    found = [at for at, graph in graphs if choice in (None, str(at + 1), graph.after_pass or graph.stage)]
    if not found:
        options = [f"{at + 1}: {graph.after_pass or graph.stage or graph.name}" for at, graph in graphs]
        raise Unreadable(
            flag, printable(f"no graph has the stage or number {choice!r}. There are {listed(options, 20)}.")
        )
    return found
