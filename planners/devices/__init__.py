"""The devices pass: ops that mix devices, work on a device that the rank does not own, and the transfers."""

from fxlens.model import Graph
from fxlens.model.walks import bodies_with_facts
from planners.devices.ownership import rank_facts
from planners.devices.transfers import DeviceResults, transfers_of
from planners.facts.devices import NO_DEVICES, device_use, is_accelerator
from planners.findings import NotChecked, PassResult, run_rules

_NO_OWNER = (
    "Whether the rank runs on its own device was not checked. Declare rank, and the device that it owns under "
    "[ranks.N]."
)


def check(graph: Graph) -> PassResult:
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
