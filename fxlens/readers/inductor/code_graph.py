"""Makes a graph of generated code that has no scheduler dump beside it. Each call of a kernel is a node."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, cast

from msgspec.structs import replace

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Edge, EdgeKind, Graph, Node, Ref, Value, ValueKind
from fxlens.model.graph import Phase
from fxlens.model.notes import Note, NoteKind
from fxlens.model.scheduler import EXTERN_CALL, KERNEL_CALL, BufferFacts
from fxlens.model.wrapper import WrapperStep
from fxlens.ops.groups import BODY_KERNELS, WITH_INDICES
from fxlens.ops.kinds import is_attention, is_wait
from fxlens.ops.spellings import of_function
from fxlens.readers.inductor import wrapper
from fxlens.readers.inductor.scheduler_ir.assemble import input_values, set_phase

_DEFINITION = re.compile(r"^(\w++) = async_compile\.", re.MULTILINE)
_PARAMETERS = re.compile(r'^(?:def |extern "C"\s++void\s++)\w++\(([^()]*+)\)', re.MULTILINE)
_POINTER = re.compile(r"(?:(\w++)\*\s*+(?:__restrict__ )?)?\b(in_out|in|out)_ptr\d")
_TRITON_POINTER = re.compile(r"'\*(\w++)'")
_SIGNATURE = re.compile(r"'signature': \{[^{}]*+")
_AOT_ID = re.compile(r"^# AOT ID: \['\d++_(forward|backward|inference)'\]", re.MULTILINE)
_DTYPES = {
    **{name: name for name in ("bf16", "i8", "i16", "i32", "i64", "u8")},
    "fp16": "f16",
    "fp32": "f32",
    "fp64": "f64",
    "i1": "b8",
    "fp8e4nv": "f8e4m3fn",
    "fp8e5": "f8e5m2",
    "float": "f32",
    "double": "f64",
    "half": "f16",
    "Half": "f16",
    "bfloat16": "bf16",
    "BFloat16": "bf16",
    "bool": "b8",
    "int8_t": "i8",
    "uint8_t": "u8",
    "int": "i32",
    "int32_t": "i32",
    "long": "i64",
    "int64_t": "i64",
}
"""Maps the name of a type in a Triton or C++ kernel to our name for it."""
_SCOPE = (
    "This graph is made from generated code, and has a node for each kernel that the code calls. "
    "Where the code does not state the dtype of a library kernel's result, it is taken to be its first argument's. "
    "For Inductor's own nodes, dependencies and estimate, add the ir_post_fusion.txt that TORCH_COMPILE_DEBUG=1 writes."
)


class _Pointer(NamedTuple):
    """A tensor parameter of a generated kernel."""

    role: str
    """How the kernel uses it: `in`, `out` or `in_out`."""
    dtype: str | None


@dataclass
class _Contents:
    """What one buffer holds. The variables that are views of it share this."""

    value: Value
    versions: list[str] = field(default_factory=list)
    """The values that a reader of it depends on. There are several if kernels filled it slice by slice."""
    overwrites: "_Contents | None" = None
    """What its storage held before a `# reuse`."""
    was_read: bool = False


def graph_of_code(text: str, file: str) -> tuple[Graph, dict[str, int]]:
    """Returns the graph, and the sizes that the code was compiled for."""
    (steps, dims), gaps = wrapper.read_excerpt(text, file)
    code = _Code(file, dict(_kernels(text)), wrapper.read_bodies(text, file, steps))
    graph = _Builder(code, steps, depth=0).graph(PurePath(file).stem)
    if not graph.nodes:
        raise Unreadable(file, "this generated code calls no kernel.")
    set_phase(graph)
    if found := _AOT_ID.search(text):
        graph.name = graph.phase = cast(Phase, found[1])
    graph.notes.append(Note.of(NoteKind.ASSUMPTION, _SCOPE))
    if gaps:
        wording = "The generated code is cut off or shortened. What the missing lines allocate and free is not counted."
        graph.notes.append(Note.of(NoteKind.CUT_OFF, wording))
    return graph, dims


class _Code(NamedTuple):
    file: str
    kernels: Mapping[str, list[_Pointer]]
    bodies: dict[str, list[WrapperStep]]
    """The functions of higher-order ops that no graph has been made of yet."""


def _kernels(text: str) -> Iterator[tuple[str, list[_Pointer]]]:
    """Yields the name and the tensor parameters of each kernel that the code defines."""
    pieces = _DEFINITION.split(text)
    for name, source in zip(pieces[1::2], pieces[2::2], strict=True):
        signatures = (_POINTER.findall(parameters) for parameters in _PARAMETERS.findall(source))
        pointers: list[tuple[str, str]] = next(filter(None, signatures), [])
        types = _TRITON_POINTER.findall(found[0]) if (found := _SIGNATURE.search(source)) else []
        if len(types) != len(pointers):
            types = [cpp_type for cpp_type, _ in pointers]
        yield name, [_Pointer(role, _DTYPES.get(spelled)) for (_, role), spelled in zip(pointers, types, strict=True)]


class _Builder:
    def __init__(self, code: _Code, steps: list[WrapperStep], depth: int) -> None:
        self._code, self._steps, self._depth = code, steps, depth
        self._graph = Graph("", "scheduler", [], "post_fusion", wrapper=steps, from_inductor=True)
        self._variables: dict[str, _Contents] = {}
        self._bound: dict[str, Value] = {}
        """The buffers and views that were bound since the last call, by variable."""
        self._inputs: set[str] = set()
        self._tuples: dict[str, tuple[str, list[Value]]] = {}
        """For each call with several results: its op, and the results of its body or else its first argument."""
        self._untyped: list[tuple[Value, Value]] = []
        """Each value whose dtype the code does not state, with the one that it most likely shares it with."""
        self._picked = {step.uses[0] for step in steps if step.action == "pick"}
        self._used = {name for step in steps for name in step.uses}
        self._value_names: Counter[str] = Counter()
        self._node_names: Counter[str] = Counter()
        self.results: list[Value] = []

    def graph(self, name: str, given: list[Value] | None = None) -> Graph:
        """Builds the graph. For the body of a higher-order op, `given` holds the values that its caller hands it."""
        graph = self._graph
        graph.name = name
        self._add_inputs(given or [])
        for step in self._steps:
            match step.action:
                case "allocate" | "reuse" | "view":
                    self._bind(step)
                case "call":
                    self._call(step)
                case "pick":
                    self._pick(step)
                case "return":
                    self._add_empty_buffers()
                    self.results = [self._contents(name).value if name else Value("") for name in step.uses]
                    graph.outputs = list(dict.fromkeys(value.name for value in self.results if value.name))
        for value, argument in self._untyped:  # No generated kernel has read it, and so stated its dtype.
            value.dtype = value.dtype or argument.dtype
        for value, _ in self._untyped:
            value.dtype = None if value.kind in (ValueKind.TUPLE, ValueKind.OTHER) else value.dtype
        return graph

    def _add_inputs(self, given: list[Value]) -> None:
        steps = {step.name: step for step in self._steps if step.action == "input"}
        for at, value in enumerate(input_values(list(steps), {})):
            step = steps[value.name]
            if len(given) == len(steps):
                value = wrapper.with_type(value, given[at])
            elif step.shape is None and step.name not in self._used:
                continue  # It is a size.
            self._add_input(wrapper.with_type(value, step))

    def _add_input(self, value: Value) -> None:
        self._graph.inputs.append(value)
        self._inputs.add(value.name)
        self._value_names[value.name] += 1
        self._variables[value.name] = _Contents(value, [value.name])

    def _contents(self, variable: str) -> _Contents:
        if variable not in self._variables:  # A constant is a global of the generated module.
            self._add_input(Value(variable, buffer=BufferFacts("ConstantBuffer")))
        return self._variables[variable]

    def _value(self, variable: str, like: Value | WrapperStep, facts: BufferFacts) -> Value:
        name = _numbered(variable, self._value_names, "#")
        kind = ValueKind.UNKNOWN if like.shape is None else ValueKind.TENSOR
        return Value(name, kind, like.dtype, like.shape, like.stride, like.device, buffer=facts)

    def _bind(self, step: WrapperStep) -> None:
        if step.name in self._bound:
            self._add_empty_buffers()
        if step.action == "allocate":
            value = self._value(step.name, step, BufferFacts("ComputedBuffer"))
            self._variables[step.name] = _Contents(value)
        else:
            base = self._contents(step.uses[0])
            like = base.value if step.shape is None else replace(base.value, shape=step.shape, stride=step.stride)
            if step.action == "reuse":
                _take_layout(base.value, like)  # A storage is reused only for its own size.
                value = self._value(step.name, like, BufferFacts("ComputedBuffer"))
                self._variables[step.name] = _Contents(value, overwrites=base)
            else:
                value = self._value(step.name, like, BufferFacts(layout="NonOwningLayout", aliases=[base.value.name]))
                self._variables[step.name] = base
        self._bound[step.name] = value

    def _call(self, step: WrapperStep) -> None:
        target = (step.kernel or "").removeprefix("torch.ops.")
        is_generated = target in self._code.kernels or target.startswith(("triton_", "cpp_fused"))
        node = Node("", KERNEL_CALL if is_generated else EXTERN_CALL, target, [*step.numbers], stream=step.stream)
        operands = [self._contents(name) for name in step.uses]
        for variable, contents, role in zip(step.uses, operands, self._roles(step, target, operands), strict=True):
            if role != "out":
                self._read(node, contents if contents.versions else contents.overwrites)
            if role != "in":
                self._write(node, variable, contents, is_slice=role == "out")
        if step.name and step.name not in step.uses:
            node.outputs.insert(0, self._result(step, node, operands))
        self._add_empty_buffers()
        node.reads = list({edge.value: edge for edge in node.reads}.values())
        self._add(node, _short_name(target))

    def _roles(self, step: WrapperStep, target: str, operands: list[_Contents]) -> list[str]:
        """Says whether a call reads or writes each of its tensors. Only a generated kernel's parameters state that."""
        if len(pointers := self._code.kernels.get(target, ())) == len(operands):
            for pointer, contents in zip(pointers, operands, strict=True):
                for each in filter(None, (contents, contents.overwrites)):  # A storage is reused only for its dtype.
                    each.value.dtype = each.value.dtype or pointer.dtype
            return [pointer.role for pointer in pointers]
        if step.name:
            return ["out" if name == step.name else "in" for name in step.uses]
        if is_wait(target) or _short_name(target).endswith("_"):
            return ["in_out", *["in"] * len(operands)][: len(operands)]
        roles = [self._likely_role(name, contents) for name, contents in zip(step.uses, operands, strict=True)]
        if any(role != "in" for role in roles) or step.numbers:
            return roles
        return ["in" if contents.value.name in self._inputs else "in_out" for contents in operands]

    def _likely_role(self, variable: str, contents: _Contents) -> str:
        if contents.versions:
            is_next_slice = (
                variable in self._bound and not contents.was_read and contents.value.name not in self._inputs
            )
            return "out" if is_next_slice else "in"
        # A result that nothing has read yet is there to be read by the kernel that overwrites it.
        return "in_out" if contents.overwrites and not contents.overwrites.was_read else "out"

    def _read(self, node: Node, contents: _Contents | None) -> None:
        if contents:
            contents.was_read = True
            node.reads += [Edge(name, met=name in self._inputs) for name in contents.versions]

    def _write(self, node: Node, variable: str, contents: _Contents, is_slice: bool) -> None:
        whole = contents.value
        own = self._bound.pop(variable, None)
        unmade = self._bound.pop(whole.name.partition("#")[0], None)
        if contents.overwrites and not contents.versions:
            self._untyped.append((whole, contents.overwrites.value))
            skipped = self._bound.pop(contents.overwrites.value.name.partition("#")[0], None)
            node.outputs += filter(None, [skipped])
        node.outputs += filter(None, [own, unmade])
        if own is whole or (own and is_slice):
            contents.versions = [*contents.versions, own.name]
            return
        earlier = contents.versions or ([] if unmade else [whole.name])
        node.reads += [Edge(name, EdgeKind.MUTATION, met=name in self._inputs) for name in earlier]
        facts = BufferFacts("MutationOutput", "NoneLayout", mutates=[whole.name])
        name = _numbered(whole.name.partition("#")[0], self._value_names, "#")
        node.outputs.append(Value(name, ValueKind.OTHER, buffer=facts))
        contents.versions = [name]

    def _result(self, step: WrapperStep, node: Node, operands: list[_Contents]) -> Value:
        """Describes what a call returns. The code asserts its sizes, but not its dtype."""
        first = operands[0].value if operands else Value("")
        value = self._value(step.name, step, BufferFacts(node.target if step.bodies else "FallbackKernel"))
        value.device = first.device
        known = of_function(node.target)
        if known and known.aliases[:1] and known.aliases[0] is not None and operands and value.buffer:
            value.buffer.aliases = [first.name]
        if step.name in self._picked and value.buffer:
            value.kind, value.buffer.layout = ValueKind.TUPLE, "MultiOutputLayout"
            self._tuples[step.name] = node.target, self._run_bodies(step, node, operands) if step.bodies else [first]
        elif step.shape is None and step.name not in self._used:
            value.kind = ValueKind.OTHER
        self._untyped.append((value, first))
        self._variables[step.name] = _Contents(value, [value.name])
        return value

    def _run_bodies(self, step: WrapperStep, node: Node, operands: list[_Contents]) -> list[Value]:
        """Adds the subgraphs of a higher-order op, and returns the types of its results."""
        node.bodies, node.args = step.bodies, [Ref(contents.value.name) for contents in operands]
        results: list[Value] = []
        for name in step.bodies:
            if self._depth < limits.NESTING.value and (steps := self._code.bodies.pop(name, None)):
                body = _Builder(self._code, steps, self._depth + 1)
                self._graph.subgraphs[name] = body.graph(name, [contents.value for contents in operands])
                self._tuples[name] = name, body.results
            results = self._tuples.get(name, (name, results))[1]
        return results

    def _pick(self, step: WrapperStep) -> None:
        whole, item = self._contents(step.uses[0]), step.item or 0
        target, types = self._tuples.get(step.uses[0], ("", []))
        value = self._value(step.name, step, BufferFacts("MultiOutput"))
        value.device = whole.value.device
        if item < len(types) and target in BODY_KERNELS:
            value = wrapper.with_type(value, types[item])
        elif item == 1 and _short_name(target) in WITH_INDICES:
            value.dtype = "i64"
        elif is_attention(target) and "backward" not in target and item < 2:
            if item == 1:
                value.dtype = "f32"
            elif types:
                _take_layout(value, types[0])
        if step.name in self._picked and value.buffer:
            value.kind, value.buffer.layout = ValueKind.TUPLE, "MultiOutputLayout"
        self._untyped.append((value, whole.value))
        self._variables[step.name] = _Contents(value, [value.name])
        self._add(Node("", EXTERN_CALL, "MultiOutput", reads=[Edge(whole.value.name)], outputs=[value]), "getitem")

    def _add_empty_buffers(self) -> None:
        """Gives a node of its own to each buffer that was allocated, and that the next call does not fill."""
        for variable, value in self._bound.items():
            if self._variables[variable].value is value:
                self._add(Node("", "NopKernelSchedulerNode", "empty", outputs=[value]), "empty")
        self._bound.clear()

    def _add(self, node: Node, name: str) -> None:
        node.name = _numbered(name, self._node_names, "_")
        self._graph.nodes.append(node)


def _take_layout(value: Value, like: Value) -> None:
    """Gives a value of unknown size the layout of `like`. Older releases do not assert the size of every result."""
    if value.kind is ValueKind.UNKNOWN and like.shape is not None:
        value.kind, value.shape, value.stride = ValueKind.TENSOR, like.shape, like.stride


def _numbered(name: str, taken: Counter[str], separator: str) -> str:
    """Returns `name`, or the first of `name_1`, `name_2` and so on that is free."""
    free = name
    while taken[free]:
        free = f"{name}{separator}{taken[name]}"
        taken[name] += 1
    taken[free] += 1
    return free


def _short_name(target: str) -> str:
    """Returns `mm` for `extern_kernels.mm`, and `sort` for `aten.sort.default`."""
    words = target.split(".")
    return words[min(1, len(words) - 1)] or "call"
