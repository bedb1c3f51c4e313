"""The lines of the user's code behind a graph. A log names the innermost frame, which may be PyTorch's own."""

from pathlib import PurePath

from fxlens.model import Graph, Node, SourceLine


def are_unrelated(one: Graph, other: Graph) -> bool:
    """Whether their source lines show that they have no function in common."""
    own, theirs = _functions(one), _functions(other)
    return bool(own and theirs) and own.isdisjoint(theirs)


def place_in_words(graph: Graph, name: str) -> str | None:
    """`at train.py:8`, or `near train.py:7` if only an earlier node has a line of the user's."""
    for node in graph.nodes[graph.index.position[name] :: -1]:
        if line := _users_line(node):
            return f"{'at' if node.name == name else 'near'} {PurePath(str(line)).name}"
    return None


def _users_line(node: Node) -> SourceLine | None:
    return node.source if node.source and "/torch/" not in node.source.file else None


def _functions(graph: Graph) -> set[tuple[str, str | None]]:
    """Without folders, which may differ between machines."""
    found = {(line.file, line.function) for line in map(_users_line, graph.nodes) if line}
    return {(PurePath(file).name, function) for file, function in found}
