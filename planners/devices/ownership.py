"""Finds the nodes that run on an accelerator that their rank does not own."""

from collections.abc import Iterator
from typing import NamedTuple

from fxlens.model import Graph, Node, Ref
from fxlens.model.graph import RankDeclaration
from fxlens.model.runs import RESIZE_STORAGE
from fxlens.ops import declaration_of
from fxlens.ops.kinds import CONTROL_DEPS, is_sync, is_wait
from planners.facts.devices import asked_device, device_use, is_accelerator, same_device, spelled_device
from planners.facts.side_effects import accessed_values

_SET_THE_DEVICE = ("exchange_device", "exchangeDevice", "ExchangeDevice", "set_device", "setDevice", "set_device_index")


class ForeignLaunch(NamedTuple):
    position: int
    device: str
    by_current_device: bool


def rank_of(graph: Graph) -> int | None:
    return graph.declarations.rank if graph.rank is None else graph.rank


def rank_facts(graph: Graph) -> RankDeclaration:
    rank = rank_of(graph)
    return graph.declarations.ranks.get(-1 if rank is None else rank, RankDeclaration())


def foreign_launches(graph: Graph) -> Iterator[ForeignLaunch]:
    facts, use = rank_facts(graph), device_use(graph)
    if not (owns := facts.owns):
        return
    current: str | None = facts.current or owns
    before: dict[str, str | None] = {}
    for position, node in enumerate(graph.nodes):
        if node.op == "call_function" and node.target.startswith("torch.") and node.target.endswith(_SET_THE_DEVICE):
            before[node.name], current = current, _device_after(node, current, before, owns)
            continue
        current = (node.execution and node.execution.current_device) or current
        if is_sync(node.target) or is_wait(node.target) or node.target in (CONTROL_DEPS, RESIZE_STORAGE):
            continue
        touched = accessed_values(graph, node, use.effect(node))
        if touched is None or use.copy_ends(node):
            continue
        declared, asked = declaration_of(node, graph.declarations), asked_device(node)
        by_current = bool(declared and declared.uses_current_device) or (
            is_accelerator(asked) and ":" not in str(asked)
        )
        tensors = (use.of.get(name) for name in (*(value.name for value in node.outputs), *touched))
        places = [device for device in tensors if device and is_accelerator(device)]
        # A custom op may reach into a peer's memory from the rank's own device.
        if not by_current and use.effect(node) is None and owns in places:
            continue
        device = current if by_current else next(iter(places), None)
        if device and is_accelerator(device) and not same_device(device, owns):
            yield ForeignLaunch(position, device, by_current)


def _device_after(node: Node, current: str | None, before: dict[str, str | None], owns: str) -> str | None:
    wanted = next(iter([*node.args, *node.kwargs.values()]), None)
    if isinstance(wanted, Ref):
        return before.get(wanted.name)
    if type(wanted) is int:
        return current if wanted < 0 else f"{owns.partition(':')[0]}:{wanted}"
    return spelled_device(wanted)
