"""The devices pass: ops that mix devices, work on a device that the rank does not own, and the transfers."""

from fxlens.model import Graph
from fxlens.model.walks import bodies_with_facts
from planners.devices.device_mismatch import device_mismatch
from planners.devices.ownership import rank_facts
from planners.devices.transfers import DeviceResults, transfers_of
from planners.facts.devices import NO_DEVICES, device_use, is_accelerator
from planners.findings import NotChecked, PassResult, in_subgraph

_NO_OWNER = (
    "Whether the rank runs on its own device was not checked. Declare rank, and the device that it owns under "
    "[ranks.N]."
)


def check(graph: Graph) -> PassResult:
    recorded = device_use(graph).recorded
    findings = []
    for path, body in bodies_with_facts(graph):
        findings += in_subgraph(path, device_mismatch(body))
    if not recorded:
        return PassResult(findings, [NotChecked("devices", NO_DEVICES)])
    if len(recorded) == 1 and not any(map(is_accelerator, recorded)):
        return PassResult(findings)
    not_checked = [] if rank_facts(graph).owns else [NotChecked("devices", _NO_OWNER)]
    return PassResult(findings, not_checked, DeviceResults(sorted(recorded), transfers_of(graph)))
