"""Pairs forward graphs with their backward graphs, and tells the latter which saved tensors share storage."""

from collections.abc import Sequence

from msgspec.structs import replace

from fxlens.model import Dim, Graph, Value
from fxlens.model.scheduler import is_simulated
from fxlens.model.sizes import storage_bytes
from fxlens.model.wrapper import WrapperStep

FROM_FORWARD = "forward."
"""A saved tensor's storage is this and the forward graph's buffer, or else the name of one of its inputs."""

_NOT_SAVED = ("tangents_", "bwd_rng_state")


def training_pairs(graphs: Sequence[Graph]) -> list[tuple[int, int]]:
    """The positions of each forward graph and its backward graph, at the same stage."""
    waiting: dict[object, list[int]] = {}
    keys = [
        (graph.kind, graph.stage, graph.rank, graph.compile_id, graph.after_pass, is_simulated(graph))
        for graph in graphs
    ]
    for at, graph in enumerate(graphs):
        if graph.phase == "forward":
            waiting.setdefault(keys[at], []).append(at)
    pairs = []
    for at, graph in enumerate(graphs):
        if graph.phase == "backward" and (forwards := waiting.get(keys[at])):
            # Backward graphs run in the reverse order of their forward graphs.
            earlier = [forward for forward in forwards if forward < at]
            forwards.remove(forward := (earlier or forwards)[-1])
            pairs.append((forward, at))
    return pairs


def with_saved_storage(graphs: Sequence[Graph]) -> list[Graph]:
    """Where both graphs have their wrappers, the backward graph's inputs get the storages that the forward returns."""
    linked = list(graphs)
    for forward, backward in training_pairs(graphs):
        if graphs[forward].wrapper and graphs[backward].wrapper:
            linked[backward] = _linked(graphs[forward], graphs[backward])
    return linked


def _linked(forward: Graph, backward: Graph) -> Graph:
    returned = _returned_storages(forward)
    saved = [step.name for step in backward.wrapper if step.action == "input" and not step.name.startswith(_NOT_SAVED)]
    # The forward graph returns the user's results first, and then what the backward graph takes, in its order.
    sources = dict(zip(reversed(saved), reversed(returned), strict=False))
    if len(sources) < len(saved) or not all(_may_be(name, storage) for name, (storage, _) in sources.items()):
        return backward
    inputs = [
        replace(value, storage=source[0], storage_bytes=source[1]) if (source := sources.get(value.name)) else value
        for value in backward.inputs
    ]
    return replace(backward, inputs=inputs)


def _may_be(name: str, storage: str) -> bool:
    """An input is handed on as it is, or as a copy in the layout that a convolution prefers."""
    return not name.startswith("primals_") or storage == name or storage.startswith(FROM_FORWARD)


def _returned_storages(forward: Graph) -> list[tuple[str, Dim | None]]:
    """The name and the bytes of the storage behind each tensor that the wrapper returns."""
    values = forward.index.values
    storages: dict[str, tuple[str, Dim | None]] = {}
    for step in forward.wrapper:
        name, value = step.name, values.get(step.name)
        aliases = value.buffer.aliases if value and value.buffer else []
        if step.action == "input":
            storages[name] = name, None
        elif step.action == "view" and step.uses[0] in storages:
            storages[name] = storages[step.uses[0]]
        elif step.action == "reuse" and step.uses[0] in storages:
            storages[name] = FROM_FORWARD + name, storages[step.uses[0]][1]
        elif step.action == "allocate":
            storages[name] = FROM_FORWARD + name, _bytes(step)
        elif step.action in ("call", "pick") and value and name not in step.uses:
            storages[name] = storages.get(aliases[0] if aliases else "") or (FROM_FORWARD + name, _bytes(value))
    return [storages[name] for name in forward.wrapper[-1].uses if name in storages]


def _bytes(made: WrapperStep | Value) -> Dim | None:
    return None if made.stride is None else storage_bytes(made.dtype, made.shape, made.stride)
