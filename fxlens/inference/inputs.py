"""The text of `--inputs`, and which of a graph's inputs each entry describes."""

import re

from fxlens.errors import Unreadable
from fxlens.model import Arg, Graph, Node, Seq, Value, ValueKind
from fxlens.model.sizes import ITEM_BYTES, dtype_abbreviation, element_count, evaluate, format_type
from fxlens.readers.fx.text.expressions import CONSTANTS, NotUnderstood, word
from fxlens.readers.text.printed import annotated_value, split_top_level
from fxlens.wording import listed

FLAG = "--inputs"
RECORDED = "recorded"
"""The value of `--inputs` that asks for inference from the input shapes that the file has."""

Given = Value | list["Given"] | Arg
Entry = tuple[str | None, Given]

_NAMED = re.compile(r"([\w.]++)\s*+[=:]\s*+(.+)", re.DOTALL)
_TENSOR = re.compile(r"([\w.]++)\s*+(\[[^\[\]]*+\](?:\[[^\[\]]*+\])?(?:[a-z]++(?::\d++)?)?)")
_COMMON_NAMES = {"float": "f32", "double": "f64", "half": "f16", "long": "i64", "int": "i32"}
_EXAMPLE = "Write each as dtype[sizes], such as f32[8,32],i64[8]."


class Mismatch(Exception):
    """The entries do not fit this graph's inputs."""


def missing_inputs(graph: Graph) -> list[str]:
    """Lists the inputs that `--inputs` must describe, in order; none if the file has every shape that matters."""
    if graph.kind != "fx":
        return []
    unknown = [node.name for node in graph.nodes if node.op == "placeholder" and not _is_known(node, graph)]
    # Beside annotated tensors, an input with no annotation is no tensor: a mesh, a generator, a constant.
    return unknown if unknown and is_bare(graph) else []


def is_bare(graph: Graph) -> bool:
    """Whether the file lacks the shapes of all call results."""
    return all(value.shape is None for node in graph.nodes if node.op.startswith("call_") for value in node.outputs)


def _is_known(node: Node, graph: Graph) -> bool:
    value = node.outputs[0]
    if value.kind is ValueKind.SCALAR:
        return value.scalar is not None or node.name in graph.dims
    return value.shape is not None or value.storage_bytes is not None or value.kind is ValueKind.OTHER


def parse_inputs(text: str) -> list[Entry]:
    entries: list[Entry] = []
    for piece in split_top_level(",".join(line.strip().rstrip(",") for line in text.strip().strip("'").splitlines())):
        named = _NAMED.fullmatch(piece)
        entries.append((named[1], _given(named[2], 0)) if named else (None, _given(piece, 0)))
    if not entries:
        raise Unreadable(FLAG, f"no input is given. {_EXAMPLE}")
    return entries


def _given(text: str, depth: int) -> Given:
    text = text.strip().strip('"')
    if tensor := _TENSOR.fullmatch(text):
        dtype = _COMMON_NAMES.get(tensor[1]) or dtype_abbreviation(tensor[1])
        if dtype not in ITEM_BYTES:
            raise Unreadable(
                FLAG, f"{tensor[1][:40]} is not a dtype. Use f32, f16, bf16, f64, i64, i32, u8, b8 or the like."
            )
        return annotated_value("", f"{dtype}{tensor[2]}")
    if text[:1] + text[-1:] in ("()", "[]") and depth < 8:
        items = [_given(piece, depth + 1) for piece in split_top_level(text[1:-1])]
        if depth or not all(isinstance(item, int) for item in items):
            return items
    try:
        if isinstance(value := word(text), int | float) or text in CONSTANTS:
            return value
    except NotUnderstood:
        pass
    raise Unreadable(FLAG, f"'{text[:80]}' is not the type of an input. {_EXAMPLE}")


def bind(graph: Graph, entries: list[Entry]) -> dict[str, Given]:
    """Maps node names to their entries. A named entry may also describe a parameter that get_attr fetches."""
    bound: dict[str, Given] = {}
    for name, given in entries:
        _check_sizes(given, graph)
        if name is not None:
            bound |= dict.fromkeys(_nodes_named(name, graph), given)
    inputs = [node for node in graph.nodes if node.op == "placeholder" and node.name not in bound]
    missing = set(missing_inputs(graph))
    wanted = [node for node in inputs if node.name in missing]
    in_order = [given for name, given in entries if name is None]
    chosen = inputs if len(in_order) == len(inputs) else wanted
    if len(in_order) > len(chosen) or not all(map(_is_optional, chosen[len(in_order) :])):
        count = f"{len(wanted)} input{'' if len(wanted) == 1 else 's'}"
        names = listed([node.name for node in wanted])
        raise Mismatch(f"{graph.name} needs {count} ({names}), but the list has {len(in_order)}.")
    for node in chosen[len(in_order) :]:
        bound[node.name] = node.args[0] if node.args else Seq([], True)
    return bound | {node.name: given for node, given in zip(chosen, in_order, strict=False)}


def _nodes_named(name: str, graph: Graph) -> list[str]:
    inputs = (node for node in graph.nodes if node.op in ("placeholder", "get_attr"))
    if found := [node.name for node in inputs if name in (node.name, node.target)]:
        return found
    raise Mismatch(f"{graph.name} has no input named {name}. Its inputs are {listed(missing_inputs(graph))}.")


def _is_optional(node: Node) -> bool:
    return bool(node.args) or node.target.startswith("*")


def _check_sizes(given: Given, graph: Graph) -> None:
    if isinstance(given, list):
        for item in given:
            _check_sizes(item, graph)
    elif isinstance(given, Value):
        count = element_count(given.shape, graph.dims)
        strides = [evaluate(size, graph.dims) for size in given.stride or ()]
        if count is None or count >= 2**56:
            raise Mismatch(
                f"the sizes of {format_type(given)[:80]} must be possible numbers, or symbols set with --dim."
            )
        if given.stride is not None and (
            len(strides) != len(given.shape or ())
            or not all(each is not None and 0 <= each < 2**56 for each in strides)
        ):
            raise Mismatch(f"the strides of {format_type(given)[:80]} must be one number for each dimension.")
