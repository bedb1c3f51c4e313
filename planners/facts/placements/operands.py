"""Turns a graph's values into the concrete operands and arguments that DTensor needs."""

from msgspec.structs import replace

from fxlens.model import Arg, Call, Dim, Graph, Name, Node, Ref, Seq, Value, ValueKind
from fxlens.model.sizes import TORCH_DTYPES, evaluate
from fxlens.settings.sharding import module_tensors
from planners.facts.placements.questions import Operand
from planners.facts.placements.written import attribute_read, subject

_OTHER_QUERIES = {"device_mesh", "placements", "_spec", "requires_grad", "is_contiguous", "stride", "numel"}
_EVEN_SIZE = 3 * 1024


class TrialSizes(dict[str, int]):
    """The graph's symbolic sizes. A symbol without a value gets a stand-in, which meshes divide evenly or not."""

    def __init__(self, known: dict[str, int], even: bool) -> None:
        super().__init__(known)
        self._even = even
        self.stand_ins = 0

    def __missing__(self, symbol: str) -> int:
        self.stand_ins += 1
        self[symbol] = _EVEN_SIZE * self.stand_ins + (0 if self._even else 1)
        return self[symbol]


class Operands:
    """What is known of each value so far."""

    def __init__(self, graph: Graph, placed: list[tuple[Node, Value]], even: bool = True) -> None:
        self.sizes = TrialSizes(graph.dims, even)
        self.placements = {value.name: value.placements for _, value in placed if value.placements}
        self.tensors: dict[str, Operand] = {}
        self.constants: dict[str, Arg] = {}
        """Values that are no tensors. A tuple is a `Seq` that names its parts."""
        self._values = graph.index.values
        self._parts = {part.name: part for value in self._values.values() for part in value.items}

    def value(self, name: str) -> Value | None:
        return self._values.get(name) or self._parts.get(name)

    def numbers(self, sizes: tuple[Dim, ...] | None) -> tuple[int, ...] | None:
        if sizes is None or str not in map(type, sizes):
            return sizes  # type: ignore[return-value]
        numbers = tuple(number for size in sizes if (number := evaluate(size, self.sizes)) is not None)
        return numbers if len(numbers) == len(sizes) else None

    def tensor(self, name: str) -> Operand | None:
        if (known := self.tensors.get(name)) is None:
            value = self.value(name)
            if value is None or value.dtype is None or (shape := self.numbers(value.shape)) is None:
                return None
            stride = self.numbers(value.stride)
            known = self.tensors[name] = Operand(shape, value.dtype, self.placements.get(name), stride)
        return known

    def note_result(self, name: str, result: Operand, value: Value | None) -> None:
        """Notes an op's result. The recorded value prevails, and `result` supplies what it lacks, such as strides."""
        if value and (value.stride or (value.dtype and value.dtype != result.dtype)):
            result = result._replace(dtype=value.dtype or result.dtype, stride=self.numbers(value.stride))
        if (recorded := self.placements.get(name)) is None:
            if result.placements:
                self.placements[name] = result.placements
        elif recorded != result.placements:
            result = result._replace(placements=recorded)
        self.tensors[name] = result

    def note_query(self, node: Node) -> bool:
        """Answers `x.shape`, `x.size(0)` and the like. Returns False if the node is no such query."""
        query = attribute_read(node) or (node.target if node.op == "call_method" else None)
        if query in _OTHER_QUERIES:
            return True
        if query not in ("shape", "size", "dtype", "device", "ndim", "dim"):
            return False
        if tensor := self.tensor(subject(node) or ""):
            axis = node.args[1] if query == "size" and len(node.args) > 1 else node.kwargs.get("dim")
            answers: dict[str | None, Arg] = {
                "dtype": Name(f"torch.{TORCH_DTYPES.get(tensor.dtype)}"),
                "device": "cpu",
                **dict.fromkeys(["ndim", "dim"], len(tensor.shape)),
            }
            if isinstance(axis, int) and -len(tensor.shape) <= axis < len(tensor.shape):
                answers["size"] = tensor.shape[axis]
            self.constants[node.name] = answers.get(query, Seq(list(tensor.shape), is_tuple=True))
        return True

    def of_node(self, node: Node) -> tuple[Node, dict[str, Operand]] | None:
        """Returns the node with numbers for its non-tensor values, and its tensors; or None if one is unknown."""
        operands = {}
        for edge in node.reads:
            if (tensor := self.tensor(edge.value)) is None:
                break
            operands[edge.value] = tensor
        else:
            return node, operands
        operands = {}
        try:
            args = [self._resolved(arg, operands) for arg in node.args]
            kwargs = {key: self._resolved(arg, operands) for key, arg in node.kwargs.items()}
        except LookupError:
            return None
        return replace(node, args=args, kwargs=kwargs), operands

    def of_module(self, graph: Graph, node: Node) -> dict[str, Operand]:
        """Returns the parameters and buffers of the module that `node` calls."""
        found = {}
        for value, _, name in module_tensors(graph, node) if node.op == "call_module" else ():
            if value.dtype and (shape := self.numbers(value.shape)) is not None:
                placements = node.sharding.parameters.get(name or "") if node.sharding else None
                found[value.name] = Operand(shape, value.dtype, placements)
        return found

    def _resolved(self, arg: Arg, operands: dict[str, Operand]) -> Arg:
        match arg:
            case Seq(items, is_tuple):
                return Seq([self._resolved(item, operands) for item in items], is_tuple)
            case Call(function, args, kwargs):
                named = {key: self._resolved(item, operands) for key, item in kwargs.items()}
                return Call(function, [self._resolved(item, operands) for item in args], named)
            case Ref(name):
                if tensor := self.tensor(name):
                    operands[name] = tensor
                    return arg
                return self._resolved(self._constant(name), operands)
        return arg

    def _constant(self, name: str) -> Arg:
        if name in self.constants:
            return self.constants[name]
        value = self.value(name)
        if value and value.kind is ValueKind.TUPLE:
            return Seq([Ref(part.name) for part in value.items], is_tuple=True)
        if value is None or (number := evaluate(value.scalar, self.sizes)) is None:
            raise LookupError(name)
        return number
