"""How the readers of text, pickles and archives make FX nodes, and a graph of them."""

import re
import sys
from collections.abc import Callable, Iterable

from fxlens.model import Arg, Call, Edge, Graph, Name, Node, Ref, Seq, references
from fxlens.model.notes import Note, NoteKind

UNKNOWN_TARGET = "<not understood>"
_SYMBOL = re.compile(r"(?:s|u|zf|zuf)\d+")
_HOLDS_NODES = ("slice", "dict", "operator.")


def normal_target(function: str) -> str:
    """Returns a function's qualified name as `Node.target` spells it."""
    if function.startswith("_operator."):
        return function[1:]
    return sys.intern(function.removeprefix("torch.ops.").removeprefix("torch._ops."))


def edges(args: list[Arg], kwargs: dict[str, Arg]) -> list[Edge]:
    """Returns an edge for each distinct value in the arguments.

    It runs for every node, so plain references skip the walk.
    """
    names = []
    for arg in (*args, *kwargs.values()) if kwargs else args:
        if type(arg) is Ref:
            names.append(arg.name)
        elif type(arg) is Seq or type(arg) is Call:
            names.extend(references((arg,)))
    return [Edge(name) for name in (names if len(names) < 2 else dict.fromkeys(names))]


def fx_graph(name: str, nodes: list[Node]) -> Graph:
    """Builds a graph, and resolves in place the names that repeat and the words that name no node."""
    defined = {node.name for node in nodes}
    notes = []
    if len(defined) < len(nodes):
        notes.append(Note.of(NoteKind.ASSUMPTION, _number_repeated_names(nodes)))
        defined = {node.name for node in nodes}
    for node in nodes:
        for edge in node.reads:
            if edge.value not in defined:
                _settle_undefined_names(node, defined)
                break
    return Graph(name, "fx", nodes, notes=notes)


def _number_repeated_names(nodes: list[Node]) -> str:
    """Numbers repeated names. As in Python, a name that is assigned again means the new value from there on."""
    times: dict[str, int] = {}

    def latest(ref: Ref, _: str) -> Ref:
        return Ref(f"{ref.name}#{times[ref.name]}") if times.get(ref.name, 1) > 1 else ref

    for node in nodes:
        _rewrite(node, latest)
        times[node.name] = times.get(node.name, 0) + 1
        node.name = latest(Ref(node.name), "").name
        for value in node.outputs:
            value.name = node.name
    first = next(name for name, repeats in times.items() if repeats > 1)
    return f"Some names are defined more than once. The later nodes are numbered, as in {first}#2."


def _settle_undefined_names(node: Node, defined: set[str]) -> None:
    """Turns undefined names that are not lost nodes into constants.

    For example, `s0` is a size, and the `sum` of `Partial(sum)` is a word.
    """

    def settled(ref: Ref, within: str) -> Arg:
        is_word = node.target == UNKNOWN_TARGET or (within and not within.startswith(_HOLDS_NODES))
        return Name(ref.name) if ref.name not in defined and (is_word or _SYMBOL.fullmatch(ref.name)) else ref

    match node.op, node.args:
        case "call_method", [Ref("math" | "operator" as module), *rest] if module not in defined:
            node.op, node.target, node.args = "call_function", f"{module}.{node.target}", rest
        # `graph.python_code("root")` spells `self` so.
        case "call_method", [Ref("root"), *rest] if "root" not in defined:
            node.op, node.args = "call_module", rest
        case _, [Ref("root"), str(attribute)] if "root" not in defined and node.target == "builtins.getattr":
            node.op, node.target, node.args = "get_attr", attribute, []
    _rewrite(node, settled)


def _rewrite(node: Node, change: Callable[[Ref, str], Arg]) -> None:
    def visit(arg: Arg, within: str = "") -> Arg:
        match arg:
            case Ref():
                return change(arg, within)
            case Seq(items, is_tuple):
                return Seq([visit(item, within) for item in items], is_tuple)
            case Call(function, args, kwargs):
                keywords = {key: visit(item, function) for key, item in kwargs.items()}
                return Call(function, [visit(item, function) for item in args], keywords)
        return arg

    node.args = [visit(arg) for arg in node.args]
    node.kwargs = {key: visit(arg) for key, arg in node.kwargs.items()}
    node.reads = edges(node.args, node.kwargs)


def shared_module(paths: Iterable[str]) -> str | None:
    """Returns the innermost module that holds all of `paths`."""
    shared, *others = [path.split(".") for path in paths] or [[]]
    for names in others:
        depth = 0
        while depth < len(shared) and depth < len(names) and shared[depth] == names[depth]:
            depth += 1
        del shared[depth:]
    return ".".join(shared) or None
