"""The buffers and inputs of a graph that Inductor is compiling."""

from typing import Any

import torch

from fxlens.capturing.arguments import inert
from fxlens.capturing.values import Symbols, ValueReader, dtype_name
from fxlens.model import Arg, Value, ValueKind
from fxlens.model.scheduler import BufferFacts


def buffers_of(node: Any) -> list[Any]:
    """Returns a scheduler node's buffers. In PyTorch 2.4 a node is its own, only buffer."""
    return list(node.get_outputs()) if hasattr(node, "get_outputs") else [node]


class BufferReader:
    def __init__(self, lowering: Any) -> None:
        self.symbols = Symbols(lowering.sizevars.shape_env)
        self._lowering = lowering
        self._examples = ValueReader(self.symbols)

    def output(self, buffer: Any) -> Value:
        facts = BufferFacts(type(buffer.node).__name__)
        facts.aliases, facts.mutates = list(buffer.get_aliases()), list(buffer.get_mutations())
        value = self._laid_out(buffer.get_name(), buffer.node.layout, facts)
        if value.kind is ValueKind.TUPLE:
            facts.users = [name for user in buffer.users if (name := user.get_name()) != "OUTPUT"]
            value.items = self._results(value.name, buffer.node)
        return value

    def inputs(self, read: set[str]) -> list[Value]:
        """Returns all tensor inputs, and the other inputs and the constants that some node reads."""
        lowering, inputs = self._lowering, []
        for name in lowering.graph_inputs:
            box = lowering.graph_inputs_original.get(name)
            layout = getattr(box, "layout", None)
            if hasattr(layout, "stride"):
                inputs.append(self._laid_out(name, layout, BufferFacts("InputBuffer")))
            elif name in read:
                inputs.append(Value(name, ValueKind.OTHER, buffer=BufferFacts("InputBuffer")))
        for name, constant in (lowering.constants | getattr(lowering, "torchbind_constants", {})).items():
            if name in read and name not in lowering.graph_inputs:
                value = self._examples.read(name, constant)
                value.buffer = BufferFacts("ConstantBuffer")
                inputs.append(value)
        return inputs

    def constant(self, arg: Any) -> Arg:
        return inert(arg, self.symbols, str)

    def _laid_out(self, name: str, layout: Any, facts: BufferFacts) -> Value:
        facts.layout = type(layout).__name__
        facts.unaligned = name in getattr(self._lowering, "unaligned_buffers", ())
        if facts.layout == "MultiOutputLayout":
            return Value(name, ValueKind.TUPLE, device=layout.device and str(layout.device), buffer=facts)
        if facts.layout == "NoneLayout" or not hasattr(layout, "dtype"):
            return Value(name, ValueKind.OTHER, buffer=facts)
        shape, stride = self.symbols.dims(layout.size), self.symbols.dims(layout.stride)
        return Value(name, ValueKind.TENSOR, dtype_name(layout.dtype), shape, stride, str(layout.device), buffer=facts)

    def _results(self, name: str, kernel: Any) -> list[Value]:
        """Returns every result of a kernel. One that nothing reads is allocated too, but has no scheduler buffer."""
        results = getattr(kernel, "outputs", None)
        if not results:
            return []
        items = []
        for at, result in enumerate(results.values() if isinstance(results, dict) else results):
            if isinstance(result, torch._inductor.ir.Buffer):
                item = self._laid_out(f"{name}[{at}]", result.layout, BufferFacts())
                item.buffer = None
            else:
                item = Value(f"{name}[{at}]", ValueKind.TUPLE if isinstance(result, (list, tuple)) else ValueKind.OTHER)
            items.append(item)
        return items
