"""A forward graph and its backward graph, as one training step."""

from collections.abc import Sequence

from fxlens.model import Graph
from fxlens.saved import FROM_FORWARD, training_pairs
from planners.memory.profile import MemoryProfile
from planners.storages import storages


def mark_saved(graphs: Sequence[Graph], profiles: Sequence[MemoryProfile | None]) -> None:
    """Only the backward graph tells which results of a forward graph are saved activations."""
    for forward, backward in training_pairs(graphs):
        if profile := profiles[forward]:
            saved = _saved_storages(graphs[forward], graphs[backward])
            for block in profile.blocks:
                if block.kept and block.name in saved:
                    block.category = "saved"


def _saved_storages(forward: Graph, backward: Graph) -> set[str]:
    if forward.kind == "scheduler":
        return {value.storage.removeprefix(FROM_FORWARD) for value in backward.inputs if value.storage}
    of = storages(forward).of
    return {of[node.name] for node in backward.nodes if node.op == "placeholder" and node.name in of}
