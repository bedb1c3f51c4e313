"""Where each tensor lives and each node runs: what the stream and device passes both need to know."""

from collections.abc import Mapping
from functools import cached_property

from fxlens.model import Arg, Call, Graph, Node, ValueKind, references
from fxlens.ops import Effects, argument, effects, op_name
from fxlens.ops.groups import COPIES_INTO, DEVICE_TYPES, MOVES
from planners.facts import once_per_graph

HOST = "cpu"
NO_DEVICES = (
    "The file names no devices. Capture with fxlens run, or print with print_readable(include_device=True) "
    "or FX_GRAPH_SHOW_DEVICE=1."
)


def is_accelerator(device: str | None) -> bool:
    return device is not None and device not in (HOST, "meta")


def same_device(one: str, other: str) -> bool:
    """Whether two devices may be the same. A bare `cuda` may be any GPU."""
    return one == other or one == other.partition(":")[0] or other == one.partition(":")[0]


def spelled_device(arg: Arg) -> str | None:
    """Returns the device that an argument spells: `cuda:0` for `'cuda:0'` and for `device(type='cuda', index=0)`."""
    if isinstance(arg, Call) and arg.function.rpartition(".")[2] == "device":
        kind = arg.kwargs.get("type", arg.args[0] if arg.args else None)
        index = arg.kwargs.get("index", arg.args[1] if len(arg.args) > 1 else None)
        return f"{kind}:{index}" if type(index) is int else kind if isinstance(kind, str) else None
    return arg if isinstance(arg, str) and arg.partition(":")[0] in DEVICE_TYPES else None


def asked_device(node: Node) -> str | None:
    """Returns the device that a node's own arguments name."""
    if "device" in node.kwargs:
        return spelled_device(node.kwargs["device"])
    if node.op == "call_method" and node.target in DEVICE_TYPES:
        index = argument(node, 1, "device")
        return f"{node.target}:{index}" if type(index) is int else spelled_device(index) or node.target
    return next(filter(None, map(spelled_device, node.args[1:])), None) if op_name(node) in MOVES else None


def is_non_blocking(node: Node) -> bool:
    by_position = op_name(node) != "setitem" and next((arg for arg in node.args[1:] if isinstance(arg, bool)), False)
    return node.kwargs.get("non_blocking", by_position) is True


class DeviceUse:
    def __init__(self, graph: Graph) -> None:
        # Not the graph or its index, which would keep this cache entry alive for ever.
        self._nodes, self._modules, self._values = graph.nodes, graph.modules, graph.index.values
        self.targets = {node.target for node in graph.nodes if node.op != "placeholder"}
        values = graph.index.values.values()
        self.recorded = {value.device for value in values if value.device}
        self.recorded.update(item.device for value in values if value.items for item in value.items if item.device)

    @cached_property
    def of(self) -> Mapping[str, str]:
        """Maps each value to its device: the recorded one, or else that of its node's arguments or operands."""
        values = self._values
        found = {name: value.device for name, value in values.items() if value.device}
        for node in self._nodes:
            for value in node.outputs:
                if value.device is None and value.kind not in (ValueKind.SCALAR, ValueKind.OTHER):
                    recorded = next((item.device for item in value.items if item.device), None)
                    if device := recorded or asked_device(node) or self._inherited(node, found):
                        found[value.name] = device
        return found

    def effect(self, node: Node) -> Effects | None:
        return effects(node, self._modules)

    def copy_ends(self, node: Node) -> tuple[str, str | None, str | None] | None:
        """Returns the value that a node may copy between devices, that value's device, and the target device."""
        name = op_name(node)
        if node.outputs and (facts := node.outputs[0].buffer) and facts.type == "DeviceCopy":
            sources, target = [edge.value for edge in node.reads if edge.keeps_alive], node.outputs[0].name
        elif (name not in MOVES and name not in COPIES_INTO) or self.effect(node) is None or not node.outputs:
            return None
        elif name in MOVES:
            sources, target = list(references(node.args[:1])), node.outputs[0].name
        else:
            source = argument(node, 2 if name == "setitem" else 1, "src")
            sources, target = list(references([source])), next(references(node.args[:1]), "")
        return (sources[0], self.of.get(sources[0]), self.of.get(target)) if sources else None

    def _inherited(self, node: Node, found: Mapping[str, str]) -> str | None:
        effect = self.effect(node)
        if effect is None or not effect.results.strip("-") or not node.reads:
            return None
        names = [edge.value for edge in node.reads]
        if op_name(node) in ("to", "type_as") and len(names) > 1:
            return found.get(names[1])
        if effect.aliases or op_name(node) in COPIES_INTO:
            return found.get(names[0])
        tensors = (name for name in names if (value := self._values.get(name)) and value.kind != ValueKind.SCALAR)
        devices = [found.get(name) for name in tensors]
        return next(filter(is_accelerator, devices), HOST if devices and None not in devices else None)


@once_per_graph
def device_use(graph: Graph) -> DeviceUse:
    return DeviceUse(graph)
