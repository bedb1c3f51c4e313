"""What a model of memory collects about one graph."""

from collections import Counter
from dataclasses import dataclass, field

from fxlens.model import Graph
from planners.memory.profile import Block
from planners.memory.sizing import Sizer

_COMMUNICATION = ("c10d", "_dtensor.", "symm_mem.", "_functional_collectives.", "redistribute")


@dataclass
class Ledger:
    sizer: Sizer
    basis: str = "eager"
    blocks: list[Block] = field(default_factory=list)
    resident: Counter[str | None] = field(default_factory=Counter)
    """Bytes by device."""
    unknown: list[str] = field(default_factory=list)
    """The storages that would count towards the peak, and have no known size."""
    unknown_resident: int = 0
    notes: list[str] = field(default_factory=list)

    def add_resident(self, size: int | None, device: str | None) -> None:
        if size is None:
            self.unknown_resident += 1
        else:
            self.resident[device] += size


def is_backward(graph: Graph) -> bool:
    if graph.phase is not None:
        return graph.phase == "backward"
    placeholders = (node.name for node in graph.nodes if node.op == "placeholder")
    names = placeholders if graph.kind == "fx" else (value.name for value in graph.inputs)
    return any(name.startswith("tangents_") for name in names)


def is_resident_name(name: str) -> bool:
    """Of a backward graph's inputs, those that the forward graph was handed too."""
    return name.startswith(("primals_", "fwd_rng_state", "bwd_rng_state"))


def communicating_targets(targets: set[str]) -> set[str]:
    return {target for target in targets if any(word in target for word in _COMMUNICATION)}
