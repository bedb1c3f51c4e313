"""What the lines around a printed graph tell about it.

A title gives its stage, `print(exported_program)` the roles of its inputs, `print(gm)` its modules, and
fx_graph_runnable.py its inputs and constants.
"""

import re

from fxlens.model import Arg, Call, Graph, Ref, Seq, Value, ValueKind
from fxlens.model.graph import ModuleRecord
from fxlens.model.identifying import EXPORT_ROLES
from fxlens.model.sizes import dtype_abbreviation
from fxlens.readers.fx import labels
from fxlens.readers.fx.naming import describe
from fxlens.readers.fx.text.expressions import NotUnderstood, parse
from fxlens.readers.text.printed import device_in, size, sizes, split_top_level

_HINT = re.compile(r"([su]\d++) = (\d{1,18})")
_INPUT = re.compile(r"(?:(\w++) = )?reader\.(storage|tensor|symint|opaque|const|generator)\((.*)\)(?:  # (\w++).*)?")
_CONSTANT = re.compile(r"self\.(?:register_buffer\('(\w++)', |(\w++) = torch\.nn\.Parameter\()(.+)\)")
_RANDOM = re.compile(r"torch\.rand(?:n\(|int\(1, size=)\[([^\]]*+)\]")
_DTYPE = re.compile(r"\bdtype=(torch\.\w++)")
_MODULE = re.compile(r"""(?:self\.(\w++) = |\((\w++)\): )(\w++\(.*?)(?:\.cuda\(\)|\.to\("[\w:]++"\))?""")
_SIGNATURE_ENTRY = re.compile(
    r"\b(\w++): (PARAMETER|BUFFER|CONSTANT_TENSOR|USER_INPUT)\b(?: target='([^']*+)')?"
    r"|<InputKind\.(\w++): \d>, arg=\w++\(name='(\w++)'\), target=(?:'([^']*+)')?"
)


def describe_from_context(graph: Graph, file: str, before: list[str], after: list[str]) -> None:
    """Fills in what the name of the file, and the lines before and after the graph, tell about it."""
    stage, phase, _ = labels.printed_label("\n".join(before[-2:]), file)
    graph.stage = stage
    graph.phase = graph.phase or phase or labels.debug_folder_phase(file)
    graph.from_inductor = stage in labels.INDUCTOR_STAGES
    _apply_setup(graph, before, after)
    describe(graph, _export_signature(graph, after) if stage == "export" else None)


def _export_signature(graph: Graph, lines: list[str]) -> dict[str, str]:
    """Sets the roles that `print(exported_program)` lists, and returns the paths of the parameters and buffers."""
    inputs = {node.name: node for node in graph.nodes if node.op == "placeholder"}
    paths = {}
    for line in lines:
        for entry in _SIGNATURE_ENTRY.finditer(line):
            name, kind, path = entry.group(1, 2, 3) if entry[1] else entry.group(5, 4, 6)
            if name in inputs:
                inputs[name].role = EXPORT_ROLES.get(kind)
                paths[name] = path or ""
    return paths


def _apply_setup(graph: Graph, before: list[str], after: list[str]) -> None:
    called = {node.target for node in graph.nodes if node.op == "call_module"}
    if called:
        graph.modules = {path: record for path, record in _printed_modules(before).items() if path in called}
    if not any(line.strip() == "def load_args(reader):" for line in after[:3]):
        return
    lines = [line.strip() for line in before]
    graph.dims = {hint[1]: int(hint[2]) for line in lines if (hint := _HINT.fullmatch(line))}
    constants = {found[1] or found[2]: found[3] for line in lines if (found := _CONSTANT.fullmatch(line))}
    inputs = _loaded_inputs(after, graph.dims)
    for node in graph.nodes:
        if node.op == "placeholder" and node.name in inputs:
            node.outputs = [inputs[node.name]]
        elif node.op == "get_attr" and node.target in constants:
            node.outputs = [_constant(node.name, constants[node.target])]


def _loaded_inputs(lines: list[str], dims: dict[str, int]) -> dict[str, Value]:
    """Describes a script's inputs. It leaves out the defaults: float32, the CPU and contiguous strides."""
    devices: dict[str, str] = {}
    inputs = {}
    for line in lines:
        if not (found := _INPUT.fullmatch(line.strip())):
            continue
        variable, kind, arguments, name = found.groups()
        first, *rest = split_top_level(arguments) or [""]
        if kind == "storage":
            devices[variable] = device_in(arguments) or "cpu"
        elif kind == "tensor":
            if not rest:
                continue
            shape = sizes(rest[0][1:-1])
            stride = sizes(rest[1][1:-1]) if rest[1:] and rest[1].startswith("(") else None
            inputs[name] = Value(name, ValueKind.TENSOR, _dtype(arguments), shape, stride, devices.get(first))
        elif kind == "symint":
            number = size(first) if first.isdecimal() else None
            expression = rest[0].removeprefix("expr=").strip("'") if rest else None
            inputs[name] = Value(name, ValueKind.SCALAR, scalar=size(expression) if expression else number)
            if expression and expression.isidentifier() and isinstance(number, int):
                dims.setdefault(expression, number)
        else:  # A device mesh, a generator or None.
            inputs[name] = Value(name, ValueKind.OTHER)
    return inputs


def _constant(name: str, code: str) -> Value:
    """Describes a constant. A large one is written as random numbers of its shape, and a small one as its contents."""
    if found := _RANDOM.match(code):
        return Value(name, ValueKind.TENSOR, _dtype(code), sizes(found[1]))
    try:
        literal = parse(code.partition(").")[0] + ")" if ")." in code else code)
    except NotUnderstood:
        return Value(name)
    if not (isinstance(literal, Call) and literal.function == "tensor" and literal.args) or "size" in literal.kwargs:
        return Value(name)
    shape, element = [], literal.args[0]
    while isinstance(element, Seq):
        shape.append(len(element.items))
        element = element.items[0] if element.items else 0.0
    implied = "b8" if isinstance(element, bool) else "i64" if isinstance(element, int) else "f32"
    return Value(name, ValueKind.TENSOR, _dtype(code, implied), tuple(shape))


def _dtype(code: str, default: str = "f32") -> str | None:
    return dtype_abbreviation(found[1]) if (found := _DTYPE.search(code)) else default


def _printed_modules(lines: list[str]) -> dict[str, ModuleRecord]:
    """Reads the modules that print on one line, such as `(0): ReLU(inplace=True)`."""
    records = {}
    owners: list[str] = []
    for line in lines:
        text = line.strip()
        if text == ")":
            del owners[-1:]
        elif len(text) < 2000 and (found := _MODULE.fullmatch(text)):
            name = found[1] or found[2]
            if text.endswith("("):
                owners.append(name)
            elif len(owners) < 64 and (record := _record(found[3])):
                records[".".join([*owners, name])] = record
    return records


def _record(text: str) -> ModuleRecord | None:
    try:
        printed = parse(text)
    except NotUnderstood:
        return None
    if not isinstance(printed, Call):
        return None
    settings = {key: _setting(arg) for key, arg in printed.kwargs.items()}
    return ModuleRecord(f"torch.nn.{printed.function}", settings, constructor_args=list(map(_setting, printed.args)))


def _setting(arg: Arg) -> Arg:
    """Reads a module's setting, which may be a string printed without quotes, as in `padding=same`."""
    return arg.name if isinstance(arg, Ref) else arg
