"""The copies from one device to another."""

from msgspec import Struct

from fxlens.model import Graph
from fxlens.model.sizes import value_bytes
from planners.facts.devices import HOST, device_use, is_non_blocking, same_device


class Transfer(Struct):
    node: str
    source: str
    target: str
    size: int | None
    """Of the tensor that is read."""
    non_blocking: bool | None
    """None in a scheduler graph, which does not say, and between accelerators, where the host never waits."""


class DeviceResults(Struct):
    devices: list[str]
    transfers: list[Transfer]


def transfers_of(graph: Graph) -> list[Transfer]:
    use = device_use(graph)
    transfers = []
    for node in graph.nodes if len(use.recorded) > 1 else ():
        match use.copy_ends(node):
            case (name, str(source), str(target)) if not same_device(source, target):
                size = value_bytes(graph.index.values[name], graph.dims)
                non_blocking = is_non_blocking(node) if graph.kind == "fx" and HOST in (source, target) else None
                transfers.append(Transfer(node.name, source, target, size, non_blocking))
    return transfers
