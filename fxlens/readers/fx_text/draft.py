"""The nodes of one graph while they are being read, and what can be settled only once all are known."""

import re
from collections.abc import Callable
from itertools import count

from fxlens.model import Arg, Call, Edge, Graph, Name, Node, Ref, Seq, references
from fxlens.readers.fx_text.expressions import NotUnderstood
from fxlens.readers.fx_text.statements import returned

UNKNOWN_TARGET = "<not understood>"
_SYMBOL = re.compile(r"(?:s|u|zf|zuf)\d+")
_HOLDS_NODES = ("slice", "dict", "operator.")
_STRING = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*+(?! ?=[^=])")


def edges(args: list[Arg], kwargs: dict[str, Arg]) -> list[Edge]:
    names = []
    for arg in (*args, *kwargs.values()) if kwargs else args:
        if type(arg) is Ref:
            names.append(arg.name)
        elif type(arg) is Seq or type(arg) is Call:
            names.extend(references((arg,)))
    return [Edge(name) for name in (names if len(names) < 2 else dict.fromkeys(names))]


def mentioned(text: str) -> list[Arg]:
    """Every word of a line that is not understood. Those that name no node are dropped later."""
    return [Ref(word) for word in _WORD.findall(_STRING.sub("", text))]


class Draft:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.unread: list[int] = []
        """The numbers of the lines that were not understood."""
        self.complete = False

    def add_output(self, text: str, line: int) -> None:
        try:
            value = returned(text)
        except NotUnderstood:
            self.unread.append(line)
            if sum(map(text.count, "([{")) != sum(map(text.count, ")]}")):
                return
            value = Call(UNKNOWN_TARGET, mentioned(text))
        taken = {node.name for node in self.nodes if node.name.startswith("output")}
        name = next(name for at in count() if (name := f"output_{at}" if at else "output") not in taken)
        self.nodes.append(Node(name, "output", "output", [value], reads=edges([value], {})))
        self.complete = True

    def graph(self, name: str) -> Graph:
        defined = {node.name for node in self.nodes}
        notes = []
        if len(defined) < len(self.nodes):
            notes.append(self._number_repeated_names())
            defined = {node.name for node in self.nodes}
        for node in self.nodes:
            for edge in node.reads:
                if edge.value not in defined:
                    _settle_undefined_names(node, defined)
                    break
        if self.unread:
            notes.append(_unread_note(self.unread))
        return Graph(name, "fx", self.nodes, notes=notes)

    def _number_repeated_names(self) -> str:
        """As in Python, a name that is assigned again means the new value from there on."""
        times: dict[str, int] = {}

        def latest(ref: Ref, _: str) -> Ref:
            return Ref(f"{ref.name}#{times[ref.name]}") if times.get(ref.name, 1) > 1 else ref

        for node in self.nodes:
            _rewrite(node, latest)
            times[node.name] = times.get(node.name, 0) + 1
            node.name = latest(Ref(node.name), "").name
            for value in node.outputs:
                value.name = node.name
        first = next(name for name, repeats in times.items() if repeats > 1)
        return f"Some names are defined more than once. The later nodes are numbered, as in {first}#2."


def _unread_note(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"1 line was not understood (line {lines[0]})."
    more = ", …" if len(lines) > 5 else ""
    return f"{len(lines):,} lines were not understood (lines {', '.join(map(str, lines[:5]))}{more})."


def _settle_undefined_names(node: Node, defined: set[str]) -> None:
    """Not every bare word is a lost node: `s0` is a size, and the `sum` of `Partial(sum)` is a word."""

    def settled(ref: Ref, within: str) -> Arg:
        is_word = node.target == UNKNOWN_TARGET or (within and not within.startswith(_HOLDS_NODES))
        return Name(ref.name) if ref.name not in defined and (is_word or _SYMBOL.fullmatch(ref.name)) else ref

    match node.op, node.args:
        case "call_method", [Ref("math" | "operator" as module), *rest] if module not in defined:
            node.op, node.target, node.args = "call_function", f"{module}.{node.target}", rest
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
