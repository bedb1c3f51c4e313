"""A cursor over a graph's lines, and one statement of generated code as its node's opcode, target and arguments."""

import builtins
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count

from fxlens.model import Arg, Call, Graph, Name, Node, Ref, Seq, Value
from fxlens.model.notes import Note, NoteKind, not_understood
from fxlens.readers.fx.nodes import UNKNOWN_TARGET, edges, fx_graph, normal_target
from fxlens.readers.fx.text.expressions import OPERATORS, NotUnderstood, Parser, flat_arguments, parse
from fxlens.wording import listed

Operation = tuple[str, str, list[Arg], dict[str, Arg]]

_CALL = re.compile(r"([^\W\d][\w.]*+)\((.*)\)")
_ITEM = re.compile(r"([^\W\d]\w*+)\[([0-9]{1,9})\]")
_IN_PLACE = {f"{sign}=": f"operator.i{name.rstrip('_')}" for sign, name in OPERATORS.items()}
CLASS = re.compile(r"\bclass ([^\s(]{1,300}+)\((?:torch\.)?nn\.Module\):\s*+$")
FORWARD = re.compile(r"\bdef forward\((?:self\b|[ \t]*+$)", re.MULTILINE)
LISTING = re.compile(r"\bgraph\([^()\n]{0,100000}+\)(?: -> [^\n:]{1,300}+)?:[ \t]*+$", re.MULTILINE)
TABLE_HEADER = re.compile(r"opcode\s++name\s++target\s++args\s++kwargs")
TABLE_ROW = re.compile(
    r"(placeholder|get_attr|call_function|call_method|call_module|output)[ \t]++(\w++)[ \t]++"
    r"(<(?:[^<>\n]|<\w++>){1,300}+>|\S++)[ \t]++([(\[].*+)"
)
STATEMENT = re.compile(
    r"""(?:([^\W\d]\w*+)(?:: "\w++[\[(][^"\n]*+" = | = [^;\n]++;  \w++ = )|%(\w++) : .{0,2000}?users=)"""
)
"""The start of a line that only FX writes, with the name of its node."""
_ELISION = re.compile(
    r"(?:# ?)?[\[(<]? ?(?:\.{3}|\. \. \.|[…⋮]|(?:snip|omitted|truncated|elided|\d++ (?:more )?lines)\b)", re.IGNORECASE
)


def starts_graph(line: str) -> bool:
    found = (
        ("def forward(" in line and FORWARD.search(line))
        or ("Module):" in line and CLASS.search(line))
        or ("graph(" in line and LISTING.search(line))
    )
    return bool(found) and not line.lstrip().startswith("#")


class Lines:
    def __init__(self, text: str) -> None:
        self.texts = text.split("\n")
        self.number = 0
        """The number of the line that was last taken, counted from 1."""

    def peek(self) -> str | None:
        return self.texts[self.number] if self.number < len(self.texts) else None

    def take(self) -> str:
        self.number += 1
        return self.texts[self.number - 1]

    @property
    def latest(self) -> str:
        return self.texts[self.number - 1]

    def is_last(self, number: int) -> bool:
        """Whether the text ends in this line, with no newline after it."""
        return number == len(self.texts)

    def skip_past(self, text: str) -> None:
        while self.peek() is not None and self.take().strip() != text:
            pass


def assigned(text: str, imports: Mapping[str, str]) -> Operation:
    """Parses the right-hand side of an assignment."""
    if (call := _CALL.fullmatch(text)) and (arguments := flat_arguments(call[2])):
        return _call(call[1], *arguments, imports)
    if item := _ITEM.fullmatch(text):
        return "call_function", "operator.getitem", [Ref(item[1]), int(item[2])], {}
    match parse(text):
        case Call(function, args, kwargs) if function.startswith("operator."):
            return "call_function", function, args, kwargs
        case Call(function, args, kwargs):
            return _call(function, args, kwargs, imports)
        case Name(path) if path.startswith("self."):
            return "get_attr", path.removeprefix("self."), [], {}
        case Name(path) if path.count(".") == 1 and not path.startswith(("torch.", "<", "-")):
            owner, attribute = path.split(".")
            return "call_function", "builtins.getattr", [Ref(owner), attribute], {}
        case int(number) | float(number) if text.startswith("-"):
            return "call_function", "operator.neg", [-number], {}
    raise NotUnderstood


def in_place(text: str) -> Operation:
    """Parses an in-place statement, such as `y += x` or `y[i] = x`."""
    parser = Parser(text)
    left, sign, right = parser.expression(), parser.take(), parser.expression()
    parser.finish()
    if sign in _IN_PLACE:
        return "call_function", _IN_PLACE[sign], [left, right], {}
    if sign == "=" and isinstance(left, Call) and left.function == "operator.getitem":
        return "call_function", "operator.setitem", [*left.args, right], {}
    raise NotUnderstood


def returned(text: str) -> Arg:
    """Returns what the output node holds, without the calls that rebuild the caller's containers."""
    value = parse(text)
    if isinstance(value, Call) and value.function == "pytree.tree_unflatten" and value.args:
        value = value.args[0]
    if isinstance(value, Call) and value.function == "self._out_shuffle_graph":
        return Seq(
            [arg for arg in value.args if not (isinstance(arg, Ref) and arg.name.startswith("_tree_leaf"))], True
        )
    return value


def _call(function: str, args: list[Arg], kwargs: dict[str, Arg], imports: Mapping[str, str]) -> Operation:
    if function in imports:
        return "call_function", normal_target(imports[function]), args, kwargs
    if function.startswith("torch."):
        return "call_function", normal_target(function), args, kwargs
    owner, dot, rest = function.partition(".")
    if not dot:
        return "call_function", _global_function(function), args, kwargs
    if owner == "self":
        return "call_module", rest, args, kwargs
    return "call_method", sys.intern(rest), [Ref(owner), *args], kwargs


@lru_cache(maxsize=256)
def _global_function(name: str) -> str:
    """Restores the name of a function from outside torch, which code spells with underscores, as in `math_sqrt`."""
    for prefix in ("_operator_", "math_"):
        if name.startswith(prefix):
            return f"{prefix.strip('_')}.{name.removeprefix(prefix)}"
    return f"builtins.{name}" if name in vars(builtins) else name


_STRING = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*+(?! ?=[^=])")


def mentioned(text: str) -> list[Arg]:
    """Returns every word of a line that is not understood. Those that name no node are dropped later."""
    return [Ref(word) for word in _WORD.findall(_STRING.sub("", text))]


class Draft:
    """A graph as far as it has been read. `is_excerpt` says that the text starts in the middle of it."""

    def __init__(self, is_excerpt: bool = False) -> None:
        self.nodes: list[Node] = []
        self.is_excerpt = is_excerpt
        self.looks_generated = is_excerpt
        self.elided: list[int] = []
        """The numbers of the lines, such as `...`, that stand for others."""
        self._lines_of: dict[str, int] = {}
        self.unread: list[int] = []
        """The numbers of the lines that were not understood."""
        self.complete = False

    def add(self, node: Node, line: int) -> None:
        self.nodes.append(node)
        self._lines_of[node.name] = line

    def is_new(self, name: str) -> bool:
        return name not in self._lines_of

    def elides(self, text: str, line: int) -> bool:
        if found := _ELISION.match(text):
            self.elided.append(line)
        return found is not None

    def drop_after(self, line: int) -> None:
        """Forgets what was read past the end of a graph that has no return line."""
        while self.nodes and self._lines_of.get(self.nodes[-1].name, 0) > line:
            self.nodes.pop()
        self.unread = [number for number in self.unread if number <= line]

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
        is_whole = self.complete and not (self.unread or self.elided or self.is_excerpt)
        graph = fx_graph(name, self.nodes)
        if self.looks_generated and graph.notes:  # Its only note is on names that repeat.
            wording = "FX never repeats a name, so lines of another graph may be mixed in."
            graph.notes.append(Note.of(NoteKind.LINES_SKIPPED, wording))
        elif is_whole and (bereft := self.without_their_users(graph)):
            wording = f"Lines seem to be missing: the text shows that {listed(bereft)} had a user that is not there."
            graph.notes.append(Note.of(NoteKind.LINES_SKIPPED, wording))
        if self.unread:
            graph.notes.append(not_understood("line", self.unread))
        if gaps := list(self._gaps()):
            defined = {node.name for node in self.nodes}
            outside = dict.fromkeys(
                edge.value for node in self.nodes for edge in node.reads if edge.value not in defined
            )
            graph.nodes = [*(Node(name, "placeholder", name, outputs=[Value(name)]) for name in outside), *self.nodes]
            graph.notes += gaps
        return graph

    def without_their_users(self, graph: Graph) -> list[str]:
        """Names the nodes of which the format's own bookkeeping says that they had more users than were read."""
        return []

    def _gaps(self) -> Iterator[Note]:
        inputs = "Names from outside the excerpt are shown as inputs."
        if self.is_excerpt:
            yield Note.of(NoteKind.START_MISSING, f"The start of the graph is missing. {inputs}")
        if self.elided and self.complete:
            wording = f"A part of the graph was left out at line {{line}}. {inputs}"
            yield Note.of(NoteKind.CUT_OFF, wording, line=self.elided[0])
        if not self.complete:
            scope = "The findings and the memory cover only the nodes that are shown."
            yield Note.of(NoteKind.CUT_OFF, f"The graph is cut off after {self.nodes[-1].name}. {scope}")
