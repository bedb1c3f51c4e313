"""What a forward graph saves for its backward graph."""

from collections.abc import Sequence

from fxlens.model import Graph
from fxlens.model.saved_tensors import FROM_FORWARD, training_pairs
from planners.facts.aliasing import storages
from planners.memory.profile import MemoryProfile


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
