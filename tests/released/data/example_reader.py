from collections.abc import Iterator

from fxlens import Unreadable
from fxlens.model import Edge, Graph, Node, Value
from fxlens.readers.source import Source


def recognises(source: Source) -> bool:
    return source.text.startswith("# edge list\n")


def read(source: Source) -> Iterator[Graph]:
    nodes = []
    for number, line in enumerate(source.text.splitlines()[1:], 2):
        name, colon, needs = line.partition(":")
        if not colon:
            raise Unreadable(source.name, "a line must be of the form `name: input input`.", number)
        nodes.append(Node(name, "call_function", reads=[Edge(other) for other in needs.split()], outputs=[Value(name)]))
    yield Graph(source.name, "fx", nodes)
