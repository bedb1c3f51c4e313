"""Reads what Inductor's output_code.py allocates and frees. The code is parsed, never run."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.model import Graph, Value, ValueKind
from fxlens.model.sizes import Dim, dtype_abbreviation, evaluate, symbols
from fxlens.model.wrapper import WrapperStep, arguments
from fxlens.ops.kinds import is_stream_op
from fxlens.readers.source import Source

_CALL = re.compile(r"^[ \t]*def call\((?:self, )?args\):", re.MULTILINE)
_FUNCTION = re.compile(r"^([ \t]*)def (\w+)\((?:self, )?args\):[ \t]*\n", re.MULTILINE)
_EXAMPLE_TENSOR = re.compile(r"^\s+(\w+) = ((?:rand|torch\.as)_strided\(.*\))\s*$", re.MULTILINE)
_EXAMPLE_NUMBER = re.compile(r"^\s+(\w+) = (\d{1,18})\s*$", re.MULTILINE)
_ALLOCATOR = re.compile(r"(?:tracked_)?empty_strided(?:_([a-z]+))?(?:_pinned|_p2p)?|empty")
_BUFFER = re.compile(r"(?:^|_)buf\d+")
_SYMBOL = re.compile(r"[su]\d+")
_STREAM_BLOCK = re.compile(r"with (?:torch\.\w+\.stream\()?(\w+)\)?:")
_VIEW_FUNCTIONS = {"reinterpret_tensor", "as_strided", "alloc_from_pool", "copy_misaligned", "copy_if_misaligned"}
_VIEW_METHODS = {"view", "as_strided", "view_as", "reshape"}
_QUERIES = {"size", "stride", "item", "clear", "data_ptr", "storage_offset"}


def recognises(source: Source) -> bool:
    text = source.text
    return ("empty_strided" in text or "async_compile" in text) and _CALL.search(text) is not None


class Wrapper(NamedTuple):
    steps: list[WrapperStep]
    """The steps of `call`, with its graph partitions inlined."""
    dims: dict[str, int]
    """The sizes that the code was compiled for."""


def read_wrapper(text: str, name: str) -> Wrapper:
    """Reads the `call` function of generated code. Code that is cut off raises `Unreadable`."""
    return _Reader(text, name, dict(_functions(text))).read()


def read_excerpt(text: str, name: str) -> tuple[Wrapper, list[int]]:
    """Reads code that may have been shortened. Also returns the numbers of the lines at which some is missing."""
    gaps: list[int] = []
    return _Reader(text, name, dict(_functions(text)), gaps).read(), gaps


def read_bodies(text: str, name: str, steps: list[WrapperStep]) -> dict[str, list[WrapperStep]]:
    """Returns the steps of each function that the higher-order ops among `steps` run, however deeply nested."""
    waiting = [body for step in steps for body in step.bodies]
    functions = dict(_functions(text)) if waiting else {}
    bodies: dict[str, list[WrapperStep]] = {}
    while waiting:
        if (body := waiting.pop()) not in bodies and body in functions:
            bodies[body] = _Reader("", name, dict(functions)).read(body).steps
            waiting += [inner for step in bodies[body] for inner in step.bodies]
    return bodies


def with_wrapper(graph: Graph, text: str, name: str) -> Graph:
    """Returns a post-fusion graph with its wrapper's steps, and the input types and sizes that only the wrapper has."""
    steps, dims = read_wrapper(text, name)
    described = arguments(steps)
    inputs = [with_type(value, described.get(value.name)) for value in graph.inputs]
    return replace(graph, wrapper=steps, inputs=inputs, dims=dims | graph.dims)


def with_type(value: Value, known: Value | WrapperStep | None) -> Value:
    """Returns `value` with the dtype and layout of `known`, unless it has its own."""
    if known is None or known.shape is None or (value.shape is not None and value.dtype is not None):
        return value
    layout = {"dtype": known.dtype, "shape": known.shape, "stride": known.stride, "device": known.device}
    return replace(value, kind=ValueKind.TENSOR, **layout)


class _Reader:
    def __init__(
        self, text: str, name: str, functions: dict[str, tuple[int, str]], gaps: list[int] | None = None
    ) -> None:
        self._gaps = gaps
        """The numbers of the lines at which code is missing, or None if missing code is to be refused."""
        self._line = 0
        self._steps: list[WrapperStep] = []
        self._dims: dict[str, int] = {}
        self._name = name
        self._functions = functions
        examples = text[text.rfind("def call(") :]
        self._examples = dict(_EXAMPLE_TENSOR.findall(examples))
        self._numbers = {variable: int(number) for variable, number in _EXAMPLE_NUMBER.findall(examples)}
        self._latest: dict[str, WrapperStep] = {}
        self._tensors: set[str] = set()
        self._passed: set[str] = set()
        """The arguments of the partition that is about to run, or is running."""
        self._borrowed: set[str] = set()
        """The partition's arguments that its caller still holds."""
        self._partition: int | None = None
        self._streams: dict[str, int] = {}
        self._stream_blocks: list[tuple[int, int | None]] = []
        """The indentation and the stream of each `with` block that is open."""
        self._higher_order: WrapperStep | None = None
        """The op whose list of results was made last. It joins the steps when its arguments are listed."""
        self._carried: dict[int, str | None] = {}
        """The variables that a while_loop starts with, by their place in its list of results."""

    def read(self, function: str = "call") -> Wrapper:
        if function not in self._functions:
            raise Unreadable(self._name, f"this generated code has no `{function}` function.")
        self._read_function(function)
        if not self._steps or self._steps[-1].action != "return":
            if self._gaps is None or not any(step.action == "call" for step in self._steps):
                raise Unreadable(self._name, f"the generated `{function}` function is cut off before its return.")
            self._gaps.append(self._line)
            self._steps.append(WrapperStep("return"))
        return Wrapper(self._steps, self._dims)

    def _read_function(self, function: str) -> None:
        first_line, body = self._functions.pop(function)
        for number, line in enumerate(body.split("\n"), first_line):
            indentation, line = len(line) - len(line.lstrip()), line.strip()
            if self._gaps is not None and line.lstrip("#[( ").startswith(("...", "…")):
                self._gaps.append(number)
            if not line or line.startswith("#"):
                continue
            self._line = number
            if self._gaps:  # The missing lines may have made any buffer.
                self._tensors.update(re.findall(r"\bbuf\d+\b", line))
            while self._stream_blocks and self._stream_blocks[-1][0] >= indentation:
                self._stream_blocks.pop()
            if line.endswith(":"):
                if block := _STREAM_BLOCK.fullmatch(line):
                    self._stream_blocks.append((indentation, self._streams.get(block[1])))
                continue
            if line.startswith("del "):
                self._free(re.findall(r"\w+", line[4:].partition("#")[0]))
                continue
            try:
                for statement in ast.parse(line).body:
                    self._read(statement, line.endswith("# reuse"))
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                if self._gaps is not None and re.search(r"\bbuf\d|^return\b", line):
                    self._gaps.append(number)
                elif re.match(r"buf\d+ = |return\b", line):
                    raise Unreadable(self._name, "this line of the generated code is incomplete.", number) from error

    def _read(self, statement: ast.stmt, reuse: bool) -> None:
        outermost = self._partition is None
        if self._read_higher_order(statement):
            return
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Name("args")):
                for variable in (target.id for target in targets if isinstance(target, ast.Name) and outermost):
                    self._add_input(variable)
            case ast.Assign([ast.Name(variable)], ast.List(items)) if variable.startswith("partition"):
                self._passed = {item.id for item in items if isinstance(item, ast.Name)}
                self._borrowed = set(self._passed)
            case ast.Assign(
                [results], ast.Call(ast.Subscript(ast.Attribute(attr="partitions"), ast.Constant(int(number))))
            ) if outermost:
                self._read_partition(number, {node.id for node in ast.walk(results) if isinstance(node, ast.Name)})
            case ast.Assign([ast.Name(variable)], ast.Name(origin)) if _SYMBOL.fullmatch(variable):
                if origin in self._numbers:
                    self._dims[variable] = self._numbers[origin]
                elif (size := self._latest.get(origin)) and size.action == "input":  # A body has no examples.
                    self._steps.remove(size)
                    self._tensors.discard(origin)
            case ast.Assign(
                [ast.Name(variable)], ast.Call(ast.Name("get_external_object_by_index"), [ast.Constant(int(index))])
            ):
                self._streams[variable] = index
            case ast.Assign([ast.Name(variable)], expression):
                self._assign(variable, expression, reuse)
            case ast.Expr(ast.Call(ast.Name("assert_size_stride"), [ast.Name(variable), shape, stride, *_])):
                self._describe(variable, _sizes(shape), _sizes(stride))
            case ast.Expr(
                ast.Call(
                    ast.Name("assert_size_stride_grouped"),
                    [ast.Tuple(group), ast.Tuple(shapes), ast.Tuple(strides), *_],
                )
            ):
                for tensor, shape, stride in zip(group, shapes, strides, strict=False):
                    self._describe(getattr(tensor, "id", ""), _sizes(shape), _sizes(stride))
            case ast.Expr(ast.Call() as call):
                self._call("", call)
            case ast.Delete(targets):
                self._free([target.id for target in targets if isinstance(target, ast.Name)])
            case ast.Return(results) if outermost:
                listed = results.elts if isinstance(results, ast.Tuple | ast.List) else [results]
                self._steps.append(WrapperStep("return", uses=[_base(result) or "" for result in listed]))

    def _read_higher_order(self, statement: ast.stmt) -> bool:
        """Makes one step of all the statements of an invoke_subgraph, a cond or a while_loop."""
        step = self._higher_order
        match statement:
            case ast.Assign([ast.Name(variable)], ast.BinOp(ast.List([ast.Constant(None)]), ast.Mult())):
                self._higher_order, self._carried = WrapperStep("call", variable, kernel="InvokeSubgraph"), {}
            case ast.Assign([ast.Subscript(ast.Name(whole), ast.Constant(int(item)))], ast.expr() as start) if (
                step and whole == step.name and not step.bodies and _base(start)
            ):
                self._carried[item] = _base(start)
            case ast.Assign([ast.Name(variable)], ast.List(items)) if step and self._is_body_arguments(variable):
                if not step.bodies:
                    given = (self._carried.get(at) or _base(item) for at, item in enumerate(items))
                    step.uses = [name for name in given if name in self._tensors]
                    self._add(step)
                if (body := variable.removesuffix("_args")) not in step.bodies:
                    step.bodies = [*step.bodies, body]
                if len(step.bodies) > 1:
                    step.kernel = "WhileLoop" if self._carried else "Conditional"
            case ast.Assign(_, ast.Call(ast.Name(function))) if step and function in step.bodies:
                pass
            case _:
                return False
        return True

    @staticmethod
    def _is_body_arguments(variable: str) -> bool:
        return variable.endswith("_args") and not re.fullmatch(r"partition\d+_args", variable)

    def _read_partition(self, number: int, results: set[str]) -> None:
        if f"partition_{number}" not in self._functions:
            raise Unreadable(self._name, f"the generated code calls partition_{number}, and does not define it.")
        start, self._partition = len(self._steps), number
        self._read_function(f"partition_{number}")
        # What it neither deleted nor returned goes with its frame.
        own = self._passed | {step.name for step in self._steps[start:]}
        self._free(sorted(own - results - {step.name for step in self._steps[start:] if step.action == "free"}))
        self._passed, self._borrowed, self._partition = set(), set(), None

    def _add(self, step: WrapperStep) -> None:
        step.stream = self._stream_blocks[-1][1] if self._stream_blocks else None
        step.partition = self._partition
        step.line = self._line if step.action in ("allocate", "call") else None
        self._steps.append(step)
        if step.name and step.name not in step.uses:
            self._latest[step.name] = step
            self._tensors.add(step.name)

    def _add_input(self, variable: str) -> None:
        if variable in self._numbers:
            return
        layout: dict[str, Any]
        match example := self._example(variable):
            case ast.Call(_, [ast.Name(storage), shape, stride, *_]) if isinstance(
                whole := self._example(storage), ast.Call
            ):
                layout = _layout(whole) | {"shape": _sizes(shape), "stride": _sizes(stride)}
            case _:
                layout = _layout(example) if isinstance(example, ast.Call) else {}
        self._add(WrapperStep("input", variable, **layout))

    def _example(self, variable: str) -> ast.expr | None:
        """Parses what the benchmark at the end of the code passes. Inputs that share a storage are views of one."""
        try:
            return ast.parse(self._examples.get(variable, "0"), mode="eval").body
        except SyntaxError:
            return None

    def _free(self, variables: list[str]) -> None:
        for variable in variables:
            if variable in self._passed and self._partition is None:
                self._borrowed.discard(variable)
            elif variable in self._tensors and variable not in self._borrowed:
                self._steps.append(WrapperStep("free", variable))

    def _describe(self, variable: str, shape: tuple[Dim, ...] | None, stride: tuple[Dim, ...] | None) -> None:
        """Takes a layout from an assertion. That has the symbolic sizes, whose values the example input gives."""
        step = self._latest.get(variable)
        if step is None or shape is None or step.action not in ("input", "pick", "call"):
            return
        for symbolic, example in zip(shape, step.shape or (), strict=False):
            if isinstance(symbolic, str) and isinstance(example, int) and _SYMBOL.fullmatch(symbolic):
                self._dims.setdefault(symbolic, example)
        step.shape, step.stride = shape, stride

    def _assign(self, variable: str, expression: ast.expr, reuse: bool) -> None:
        inner = _without_view_methods(expression)
        base = _base(inner)
        match inner:
            case ast.Call(ast.Name(function)) if allocator := _ALLOCATOR.fullmatch(function):
                layout = _layout(inner)
                self._add(WrapperStep("allocate", variable, device=layout.pop("device", allocator[1]), **layout))
            case ast.Subscript(ast.Name(whole), ast.Constant(int(item))) if whole in self._tensors:
                self._add(WrapperStep("pick", variable, [whole], item=item))
            case _ if base is not None:
                if base != variable and (base in self._tensors or _BUFFER.search(variable)):
                    self._add(WrapperStep("reuse" if reuse else "view", variable, [base], **_view_layout(expression)))
            case ast.Call():
                self._call(variable, inner)
                self._describe_column_sums(variable, inner)

    def _describe_column_sums(self, variable: str, call: ast.Call) -> None:
        """Works out the size of `workspace[a:b].view(rows, columns).sum(dim=0)`, which no assertion gives."""
        match call.func:
            case ast.Attribute(ast.Call(ast.Attribute(ast.Subscript(), "view"), [_, columns]), _):
                self._describe(variable, (_size(columns),), (1,))

    def _call(self, variable: str, call: ast.Call) -> None:
        kernel = ast.unparse(call.func)
        if "[" in kernel:  # A mix-order reduction ends with a method of a slice of its workspace.
            kernel = kernel.rpartition(".")[2]
        if kernel.startswith("assert_") or kernel.rpartition(".")[2] in _QUERIES:
            return
        mentioned = (node.id for node in ast.walk(call) if isinstance(node, ast.Name))
        uses = list(dict.fromkeys(name for name in mentioned if name in self._tensors))
        out = next((_base(keyword.value) for keyword in call.keywords if keyword.arg == "out"), None)
        if is_stream_op(kernel.removeprefix("torch.ops.")):
            numbers = [arg.value for arg in call.args if isinstance(arg, ast.Constant) and type(arg.value) is int]
            self._add(WrapperStep("call", variable, uses, kernel=kernel, numbers=numbers))
        elif uses or _BUFFER.search(variable):
            self._add(WrapperStep("call", variable or out or "", uses, kernel=kernel.removesuffix(".run")))


def _functions(text: str) -> Iterator[tuple[str, tuple[int, str]]]:
    """Yields the name, first line number and body of `call`, of each partition and of each subgraph."""
    line, counted = 1, 0
    for header in _FUNCTION.finditer(text):
        end = re.compile(rf"^[ \t]{{0,{len(header[1])}}}[^\s#]", re.MULTILINE).search(text, header.end())
        line, counted = line + text.count("\n", counted, header.end()), header.end()
        yield header[2], (line, text[header.end() : end.start() if end else None])


def _without_view_methods(expression: ast.expr) -> ast.expr:
    while (
        isinstance(expression, ast.Call)
        and isinstance(method := expression.func, ast.Attribute)
        and method.attr in _VIEW_METHODS
    ):
        expression = method.value
    return expression


def _base(expression: ast.expr | None) -> str | None:
    """Returns the variable that `expression` is a view of."""
    while expression is not None:
        match _without_view_methods(expression):
            case ast.Name(variable):
                return variable
            case ast.Call(ast.Name(function), [first, *_]) if function in _VIEW_FUNCTIONS:
                expression = first
            case ast.Call(ast.Attribute(ast.Attribute(attr="view"), "dtype"), [first, *_]):
                expression = first
            case _:
                break
    return None


def _layout(call: ast.Call) -> dict[str, Any]:
    """Converts the arguments of an allocator or of `rand_strided` to the fields of a step."""
    layout: dict[str, Any] = dict(zip(("shape", "stride"), map(_sizes, call.args), strict=False))
    for argument in (*call.args[2:], *(keyword.value for keyword in call.keywords if keyword.arg != "name")):
        match argument:
            case ast.Attribute(ast.Name("torch"), dtype):
                layout["dtype"] = dtype_abbreviation(dtype)
            case ast.Constant(str(device)) | ast.Call(ast.Attribute(attr="device"), [ast.Constant(str(device))]):
                layout.setdefault("device", device)
    return layout


def _view_layout(expression: ast.expr) -> dict[str, Any]:
    match expression:
        case ast.Call(ast.Name("reinterpret_tensor" | "as_strided"), [_, shape, stride, *_]):
            return {"shape": _sizes(shape), "stride": _sizes(stride)}
    return {}


def _sizes(expression: ast.expr) -> tuple[Dim, ...] | None:
    if not isinstance(expression, ast.Tuple | ast.List):
        return None
    return tuple(_size(size) for size in expression.elts)


def _size(expression: ast.expr) -> Dim:
    if isinstance(expression, ast.Constant) and type(expression.value) is int:
        return expression.value
    text = ast.unparse(expression).replace("math.", "")
    number = None if symbols(text) else evaluate(text, {})
    return text if number is None else number
