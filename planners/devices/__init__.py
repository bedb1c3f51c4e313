"""The devices pass: ops that mix devices, work on a device that the rank does not own, and the transfers."""

from msgspec import Struct

from fxlens.model import Graph
from fxlens.model.sizes import value_bytes
from fxlens.model.walks import bodies_with_facts
from planners.devices.ownership import rank_facts
from planners.facts.devices import HOST, NO_DEVICES, device_use, is_accelerator, is_non_blocking, same_device
from planners.findings import NotChecked, PassResult, run_rules

_NO_OWNER = (
    "Whether the rank runs on its own device was not checked. Declare `rank`, and under [ranks.N] the device that "
    "this rank `owns`."
)


class Transfer(Struct):
    node: str
    source: str
    target: str
    size: int | None
    """The bytes of the tensor that is read."""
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


def check(graph: Graph) -> PassResult:
    if graph.run is not None and graph.run.source != "steps":
        return PassResult(skipped=True)
    recorded = device_use(graph).recorded
    result = PassResult()
    for path, body in bodies_with_facts(graph):
        result.add(run_rules(__name__, path, graph=body))
    if not recorded:
        result.not_checked.append(NotChecked("devices", NO_DEVICES))
    elif len(recorded) > 1 or any(map(is_accelerator, recorded)):
        result.details = DeviceResults(sorted(recorded), transfers_of(graph))
        if not rank_facts(graph).owns:
            result.not_checked.append(NotChecked("devices", _NO_OWNER))
    return result
