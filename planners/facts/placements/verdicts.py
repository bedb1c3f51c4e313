"""What propagation concluded about the nodes of one graph. The sharding rules turn it into findings."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fxlens.model import Graph, Mesh, Node
from fxlens.model.sharding import Placements
from planners.facts.placements.meshes import Meshes
from planners.facts.placements.operands import Operands
from planners.facts.placements.questions import Move, Operand
from planners.findings import MarkedEdge


class Contradiction(NamedTuple):
    node: str
    """The node that holds the record: the op itself, or the `getitem` that takes one of its results."""
    recorded: Placements
    expected: Placements


class Verdict(NamedTuple):
    node: Node
    operands: dict[str, Operand]
    mesh: Mesh | None
    """None where only stand-in sizes were tried."""
    cause: Literal["written", "implicit", "planned"] = "implicit"
    moves: tuple[Move, ...] = ()
    contradictions: tuple[Contradiction, ...] = ()
    refusal: str | None = None
    """DTensor's error, for an op that cannot run on the placements that the user's inputs lead to."""
    by_users: bool = False
    """The contradiction is with what a plan repeats on the edges to its users."""

    @property
    def communicates(self) -> bool:
        return any(move.communicates for move in self.moves)

    def moved_value(self, move: Move) -> str | None:
        return None if move.operand is None else list(self.operands)[move.operand]


@dataclass
class Propagation:
    graph: Graph
    meshes: Meshes
    known: Operands
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By node. Only a node that redistributes, is refused or contradicts its record has one."""
    checked: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)
    """By node: why it was not checked."""
    guessed_mesh: bool = False

    def users(self, node: str) -> list[Node]:
        index = self.graph.index
        return [self.graph.nodes[at] for at in index.successors[index.position[node]]]

    def edge(self, value: str, user: str, label: str) -> MarkedEdge:
        """Builds an edge from the node that makes `value`, which may be a part of a tuple or a scheduler buffer."""
        at = self.graph.index.producer.get(value.partition("[")[0])
        return MarkedEdge(value if at is None else self.graph.nodes[at].name, user, label)


def spelled(placements: Placements | None) -> str:
    return "".join(placements) if placements else "a plain tensor"
