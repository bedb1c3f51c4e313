"""An edge as a user reads it: its ends, its kind, its buffer and its source line."""

from msgspec import Struct

from fxlens.model import EdgeKind, Graph, SourceLine
from fxlens.model.walks import members_of
from fxlens.wording import listed
from planners.dependency.structure import Link
from planners.findings import MarkedEdge

_KIND_WORDS = {
    EdgeKind.DATA: "data",
    EdgeKind.MUTATION: "mutation",
    EdgeKind.WEAK: "weak ordering",
    EdgeKind.STREAM: "stream",
}


class Step(Struct):
    producer: str
    user: str
    carries: list[tuple[EdgeKind, str]]
    """The kind and the value of each edge between the two nodes."""
    backward: bool
    """The producer stands after the user in the recorded order."""
    source: SourceLine | None
    """The source line of `user`, which is where the read is written."""
    producer_members: list[str]
    user_members: list[str]
    """For an end that is a fused node, the members that the edge really joins."""

    @property
    def label(self) -> str:
        return listed([f"{_KIND_WORDS[kind]} {value}" for kind, value in self.carries], 3)

    @property
    def marked(self) -> MarkedEdge:
        return MarkedEdge(self.producer, self.user, self.label)

    def __str__(self) -> str:
        text = f"{_end(self.producer, self.producer_members)} → {_end(self.user, self.user_members)}: {self.label}"
        text += ", against the order" if self.backward else ""
        return f"{text}, at {self.source.brief}" if self.source else text


def step_of(graph: Graph, link: Link) -> Step:
    producer, user = graph.nodes[link[0]], graph.nodes[link[1]]
    made_by = graph.index.producer
    edges = [edge for edge in user.reads if not edge.met and made_by.get(edge.value) == link[0]]
    carries = list(dict.fromkeys((edge.kind, edge.value) for edge in edges))
    values = {value for _, value in carries}
    writers = [member for member in members_of(producer) if any(value.name in values for value in member.outputs)]
    readers = [
        member for member in members_of(user) if any((edge.kind, edge.value) in carries for edge in member.reads)
    ]
    source = next((node.source for node in (*readers, user) if node.source), None)
    writer_names, reader_names = [member.name for member in writers], [member.name for member in readers]
    return Step(producer.name, user.name, carries, link[0] > link[1], source, writer_names, reader_names)


def _end(name: str, members: list[str]) -> str:
    return f"{name} ({listed(members, 3)})" if members else name
