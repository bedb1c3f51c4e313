from collections import defaultdict
from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.wording import listed
from planners.devices.mixing import mixed_operands
from planners.devices.ownership import ForeignLaunch, foreign_launches, rank_facts, rank_of
from planners.facts.devices import HOST
from planners.findings import Finding, MarkedEdge, Severity, rule

_MOST_SEPARATE = 10
_MOST_EVIDENCE = 6


@rule("device-mismatch", Severity.ERROR, runs=True)
def device_mismatch(graph: Graph) -> Iterator[Finding]:
    """An op of PyTorch is given tensors on different devices, or a node runs on an accelerator that its rank does not
    own. Copies, a 0-dim CPU operand, host indices and custom ops may mix devices. The second check needs the rank's
    device to be declared.

    Why it matters: the first raises at run time. The second takes memory on another rank's device, or launches a
    kernel where its tensors are not.

    Fix: move the tensor; or set the rank's device when the process starts, and guard the launch with it.
    """
    mixed = dict(mixed_operands(graph))
    for position, devices in mixed.items():
        yield _mixing(graph, position, devices)
    by_cause: dict[tuple[str, bool], list[ForeignLaunch]] = defaultdict(list)
    for launch in foreign_launches(graph):
        if launch.position not in mixed:
            by_cause[launch.device, launch.by_current_device].append(launch)
    for together in by_cause.values():
        # A whole model on the wrong device is one fault.
        for launch in together if len(together) <= _MOST_SEPARATE else together[:1]:
            yield _on_foreign_device(graph, launch, together)


def _mixing(graph: Graph, position: int, devices: dict[str, str]) -> Finding:
    node, producer = graph.nodes[position], graph.index.producer
    wanted = rank_facts(graph).owns or next(device for device in devices.values() if device != HOST)
    odd = listed([name for name, device in devices.items() if device != wanted])
    return Finding.at(
        [node.name],
        f"{node.name} mixes tensors on {listed(sorted(set(devices.values())))}.",
        [f"{name} is on {device}." for name, device in devices.items()][:_MOST_EVIDENCE],
        f"Move {odd} to {wanted} before {node.name}.",
        [MarkedEdge(graph.nodes[producer[name]].name, node.name, device) for name, device in devices.items()],
    )


def _on_foreign_device(graph: Graph, launch: ForeignLaunch, together: list[ForeignLaunch]) -> Finding:
    name, owns = graph.nodes[launch.position].name, rank_facts(graph).owns
    if launch.by_current_device:
        evidence = [f"It launches on the current device, which is {launch.device} here, wherever its tensors are."]
        fix = f"Set the device to {owns} when the process starts, or guard the launch with it."
    else:
        evidence, fix = [f"Its tensors are on {launch.device}."], f"Create the model and its inputs on {owns}."
    if others := [graph.nodes[other.position].name for other in together if other is not launch]:
        evidence.append(f"Also on {launch.device}: {listed(others)}.")
    message = f"{name} runs on {launch.device}, but rank {rank_of(graph)} owns {owns}."
    return Finding.at([name], message, evidence, fix, cause="not its own device")
