"""Pairs forward graphs with their backward graphs, and tells the latter which saved tensors share storage."""

from collections.abc import Sequence

from msgspec.structs import replace

from fxlens.model import Dim, Graph, Value
from fxlens.model.scheduler import is_simulated
from fxlens.model.sizes import storage_bytes
from fxlens.model.wrapper import Storage, WrapperInterpreter, WrapperStep, arguments

FROM_FORWARD = "forward."
"""The prefix of a saved tensor's storage if that is a buffer of the forward graph. An input keeps its own name."""

_RNG_STATE = "bwd_rng_state"


def training_pairs(graphs: Sequence[Graph]) -> list[tuple[int, int]]:
    """Returns the positions of each forward graph and of its backward graph at the same stage."""
    waiting: dict[object, list[int]] = {}
    keys = [(graph.identity._replace(file=None, phase=None), is_simulated(graph)) for graph in graphs]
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
    """Gives a backward graph's inputs the storages that its forward graph returns, if both have generated code."""
    linked = list(graphs)
    for forward, backward in training_pairs(graphs):
        if graphs[forward].wrapper and graphs[backward].wrapper:
            linked[backward] = _linked(graphs[forward], graphs[backward])
    return linked


def _linked(forward: Graph, backward: Graph) -> Graph:
    returned = _returned_storages(forward)
    tangents = backward.index.tangents
    saved = [name for name in arguments(backward.wrapper) if name not in tangents and not name.startswith(_RNG_STATE)]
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
    """Whether a saved input can be in that storage. It is handed on as it is, or copied to a convolution's layout."""
    return not name.startswith("primals_") or storage == name or storage.startswith(FROM_FORWARD)


def _returned_storages(forward: Graph) -> list[tuple[str, Dim | None]]:
    """Returns the name and the size of the storage behind each tensor that the wrapper returns."""
    values, interpreter = forward.index.values, WrapperInterpreter()

    def owners(step: WrapperStep) -> list[str]:
        if step.action == "input":
            return [step.name]
        if (value := values.get(step.name)) is None:
            return []
        alias = value.storage or (value.buffer.aliases[0] if value.buffer and value.buffer.aliases else "")
        if alias in interpreter.buffers:
            return [alias]
        return [storage.name for storage in interpreter.variables.get(alias, [])] or [step.name]

    def described(storage: Storage) -> tuple[str, Dim | None]:
        origin = storage.origin
        if origin.action == "input":
            return storage.name if storage.name == origin.name else FROM_FORWARD + storage.name, None
        return FROM_FORWARD + storage.name, _bytes(origin if origin.action == "allocate" else values[origin.name])

    for step in forward.wrapper:
        effect = interpreter.run(step, owners(step))
    return [described(storage) for storage in effect.held]


def _bytes(made: WrapperStep | Value) -> Dim | None:
    return None if made.stride is None else storage_bytes(made.dtype, made.shape, made.stride)
