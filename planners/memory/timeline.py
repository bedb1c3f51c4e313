"""Memory along one axis: that of a graph, or of a forward graph followed by its backward graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from fxlens.model import Graph, Node, Value
from fxlens.model.saved_tensors import FROM_FORWARD, training_pairs
from planners.facts.aliasing import owner_of, storages
from planners.memory.profile import CATEGORIES, Block, MemoryProfile, alive_at, curve_of


@dataclass(frozen=True, eq=False)
class Part:
    graph: Graph
    profile: MemoryProfile
    offset: int = 0
    """Where its first node lies on the axis."""


@dataclass(eq=False)
class Timeline:
    parts: list[Part]
    blocks: list[Block]
    curve: list[int]
    origins: dict[str, str] = field(default_factory=dict)
    """For the backward graph's inputs, their blocks in the forward graph."""
    forward: Graph | None = None
    """For a backward graph on its own: the graph that made its saved tensors."""

    @classmethod
    def of(cls, graph: Graph, profile: MemoryProfile, forward: Graph | None = None) -> "Timeline":
        origins = saved_origins(forward, graph) if forward else {}
        return cls([Part(graph, profile)], profile.blocks, profile.curve, origins, forward)

    @classmethod
    def of_step(cls, forward: Part, backward: Part) -> "Timeline":
        """A saved tensor is one block, from its producer to its last user in the backward graph."""
        offset = len(forward.graph.nodes)
        blocks = {block.name: replace(block) for block in forward.profile.blocks if block.kept}
        merged = [blocks.get(block.name, block) for block in forward.profile.blocks]
        origins = saved_origins(forward.graph, backward.graph)
        for block in backward.profile.blocks:
            users = [at + offset for at in block.users]
            origin = origins.get(block.name) if block.first < 0 else None
            if origin in blocks:
                saved = blocks[origin]
                own = [at for at in saved.users if at >= offset or forward.graph.nodes[at].op != "output"]
                saved.users, saved.last = sorted({*own, *users}), max(saved.last, block.last + offset)
                saved.kept, saved.category = block.kept, "saved"
            elif origin is None or forward.profile.unknown_sizes:  # Otherwise it is a view of a resident input.
                merged.append(replace(block, first=max(block.first, 0) + offset, last=block.last + offset, users=users))
        parts = [forward, Part(backward.graph, backward.profile, offset)]
        return cls(parts, merged, curve_of(merged, offset + len(backward.graph.nodes)), origins)

    @cached_property
    def peak_position(self) -> int:
        return self.parts[0].profile.peak_position if len(self.parts) == 1 else self.curve.index(max(self.curve))

    @property
    def peak_bytes(self) -> int:
        return self.curve[self.peak_position]

    @property
    def resident_bytes(self) -> int:
        return max(part.profile.resident_bytes for part in self.parts)

    @property
    def workspace_bytes(self) -> int:
        """What the declared contexts reserve, outside PyTorch's tensors."""
        declared = self.parts[0].graph.declarations.workspace
        return (declared.context_bytes or 0) * (declared.contexts or 1) if declared else 0

    @property
    def base_bytes(self) -> int:
        """What lies under the curve."""
        return self.resident_bytes + self.workspace_bytes

    @property
    def is_lower_bound(self) -> bool:
        return any(part.profile.unknown_sizes for part in self.parts)

    @cached_property
    def inductor_curve(self) -> list[int] | None:
        curves = [part.profile.inductor_curve for part in self.parts if part.profile.basis != "inductor"]
        return [held for curve in curves for held in curve or ()] if curves and all(curves) else None

    @cached_property
    def by_category(self) -> dict[str, list[int]]:
        groups = {name: [block for block in self.blocks if block.category == name] for name in CATEGORIES}
        return {name: curve_of(blocks, len(self.curve)) for name, blocks in groups.items() if blocks}

    def part_at(self, at: int) -> Part:
        return self.parts[-1] if at >= self.parts[-1].offset else self.parts[0]

    def node(self, at: int) -> Node:
        part = self.part_at(at)
        return part.graph.nodes[at - part.offset]

    def alive_at(self, at: int) -> list[Block]:
        """Returns the blocks that are alive at a node, the largest first."""
        return sorted(alive_at(self.blocks, at), key=lambda block: -block.size)

    def origin(self, block: Block) -> tuple[int | None, Value | None]:
        """The position of the node that makes a block's tensor, and that tensor, where the graph has them."""
        part = self.part_at(block.first)
        at, value = owner_of(part.graph, block.name)
        if at is not None:
            return at + part.offset, value
        return block.first if value is None and block.first >= 0 else None, value


def saved_origins(forward: Graph, backward: Graph) -> dict[str, str]:
    """Maps each input of the backward graph to its storage in the forward graph, where the two graphs tell."""
    if forward.kind == "scheduler":
        linked = (value for value in backward.inputs if value.storage and value.storage.startswith(FROM_FORWARD))
        return {value.name: (value.storage or "").removeprefix(FROM_FORWARD) for value in linked}
    of = storages(forward).of
    returned = {edge.value for node in forward.nodes[-1:] if node.op == "output" for edge in node.reads}
    return {
        node.name: of[node.name]
        for node in backward.nodes
        if node.op == "placeholder" and node.name in returned and node.name in of
    }


def mark_saved(graphs: Sequence[Graph], profiles: Sequence[MemoryProfile | None]) -> None:
    """Marks which results of a forward graph are saved activations, which only its backward graph tells."""
    for forward, backward in training_pairs(graphs):
        if profile := profiles[forward]:
            saved = set(saved_origins(graphs[forward], graphs[backward]).values())
            for block in profile.blocks:
                if block.kept and block.name in saved:
                    block.category = "saved"
