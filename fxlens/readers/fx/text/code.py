"""A generated `forward` function: `gm.code`, or one class of `print_readable`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple

from fxlens.model import Arg, Edge, Graph, Node, Ref, SourceLine, Value
from fxlens.readers.fx.nodes import UNKNOWN_TARGET, edges, normal_target
from fxlens.readers.fx.text import statements
from fxlens.readers.fx.text.drafts import Draft
from fxlens.readers.fx.text.expressions import CONSTANTS, NotUnderstood, parse
from fxlens.readers.fx.text.lines import STATEMENT, Lines, starts_graph
from fxlens.readers.fx.text.statements import mentioned
from fxlens.readers.text.printed import annotated_value, split_top_level

_TYPE = r"""(?:\s?:\s?("[^"]*+"|(?:(?! = ).)++))?"""
_ASSIGNMENT = re.compile(rf"([^\W\d]\w*+){_TYPE} = (.+)")
_MARKED = re.compile(r"(?:[>|*!]{1,4}|[-=]{1,3}>)\s++(?=\w)")
"""How people point at a line of a graph that they quote."""
_PARAMETER = re.compile(rf"(\*{{0,2}}[^\W\d]\w*+){_TYPE}(?: ?= ?(.+))?")
_FREES = re.compile(r" *+(?:\w++ = )++None")
_UNPACKING = re.compile(r", = (fx_pytree\.tree_flatten_spec|self\._in_shuffle_graph|pytree\.tree_leaves)\(")
_SIGNATURE_END = re.compile(r"\)(?: -> [^#:]{1,2000}+)?:$")
_PLUMBING = re.compile(r"pass$|args_iter = iter\(|args_list\.clear\(\)|_rf\w*+(?: = torch\._C\._profiler|\.__exit__)")
_PLACE = re.compile(r"File: (.{1,1000}?):(\d{1,9})(?: in ([^,]*+))?(?:, code: ?(.*))?$")
_TORCH_FUNCTION = re.compile(r"torch\.[\w.]*+")
_QUOTED = re.compile(r'"[^";]*+"')
_CALL = "call_function"
_FEWEST_FREES = 8
"""Code that frees fewer values than this may be a person's, who need not free them all."""
_STREAM = re.compile(r"Annotation: \{.{0,2000}?'stream': (\d{1,18})[,}]")


class Function(Draft):
    """Reads a function from its `def` line to its `return`, and leaves `lines` after it."""

    def __init__(self, lines: Lines, imports: Mapping[str, str], is_excerpt: bool = False) -> None:
        super().__init__(is_excerpt)
        self.parameters: list[str] = []
        self._freed: set[str] = set()
        self._lines = lines
        self._imports = imports
        self._inputs: dict[str, Node] = {}
        self._declared: dict[str, str | None] = {}
        self._source: SourceLine | None = None
        self._stream: int | None = None
        self._unfreed: dict[str, str] = {}
        """Interns the names of the live values, so that all readers of one share a single string."""
        self._empty: list[Any] = []
        """One empty list, shared by all the fields that only a scheduler node fills, to save memory."""

    def read(self, header: str = "") -> None:
        if self.is_excerpt or self._signature(header):
            self._body()

    def _signature(self, header: str) -> bool:
        parts = [header.partition("(")[2].partition("  #")[0].strip()]
        while not _SIGNATURE_END.search(parts[-1]):
            if "):" in parts[-1]:
                return False
            line = self._lines.peek()
            if line is None or starts_graph(line):
                return False
            parts.append(self._lines.take().partition("  #")[0].strip())
        for text in split_top_level(_SIGNATURE_END.sub("", " ".join(parts))):
            if not (found := _PARAMETER.fullmatch(text)):
                if not self.elides(text, self._lines.number):
                    self.unread.append(self._lines.number)
            elif found[1] != "self":
                self.parameters.append(found[1])
                self._add_input(*found.groups())
        return True

    def _add_input(self, target: str, annotation: str | None, default: str | None = None) -> None:
        name = target.lstrip("*")
        outputs, empty = [annotated_value(name, annotation)], self._empty
        node = Node(name, "placeholder", target, outputs=outputs, members=empty, origins=empty, bodies=empty)
        self._unfreed[name] = name
        if default:
            try:
                node.args = [parse(default)]
            except NotUnderstood:
                self.unread.append(self._lines.number)
        self.looks_generated |= node.outputs[0].shape is not None
        self._inputs[name] = node
        self.nodes.append(node)

    def _body(self) -> None:
        lines = self._lines
        margin = end = None  # If no return comes, the graph ended before the first line that is indented less.
        while (line := lines.peek()) is not None and not self.complete:
            text = line.strip()
            if not text or (not text[0].isalpha() and self.elides(text, lines.number + 1)):
                lines.take()
                continue
            if text[0] == "#":
                self._comment(text)
                lines.take()
                continue
            indent = len(line) - len(line.lstrip())
            margin = indent if margin is None else margin
            if starts_graph(text) or ((self.is_excerpt or self.elided) and self._ends_excerpt(text, indent < margin)):
                break
            if end is None and indent < margin:
                end = lines.number
            lines.take()
            if text == '"""':
                lines.skip_past('"""')
                continue
            try:
                self._statement(text)
            except NotUnderstood:
                if not self.elides(text, lines.number):
                    self.unread.append(lines.number)
            if indent == margin and not (self.complete or self.is_excerpt or self.elided or self._imports):
                self._plain_calls(line[:margin])
        if not self.complete:
            # A text that stops in the middle of a line may stop in the middle of a name.
            is_torn = lines.is_last(lines.number) and not lines.latest.endswith(("None", ")"))
            self.drop_after(lines.number - is_torn if end is None else end)

    def _plain_calls(self, margin: str) -> None:
        """Reads on while the lines call a torch function on some values and then constants, as nearly all do.

        It gives what `_statement` would in a third of the time, and leaves any other line to that.
        """
        lines, unfreed, empty, comment = self._lines, self._unfreed, self._empty, f"{margin}# File: "
        texts = lines.texts
        for at in range(lines.number, len(texts)):
            if not (line := texts[at]):
                continue
            if line.startswith(comment) and "Annotation: {" not in line and (summary := _summary(line.strip())):
                self._source, self._stream = summary
                self.looks_generated = True
                continue
            call, semicolon, frees = line.partition(");  ")
            assigned, _, call = call.partition(" = ")
            name, _, annotation = assigned.removeprefix(margin).partition(": ")
            function, bracket, rest = call.partition("(")
            target, facts = _torch_function(function), _type_facts(annotation)
            if not (bracket and target and facts and name.isidentifier() and line.startswith(margin)):
                break
            *freed, end = frees.split(" = ")
            if not semicolon:
                rest, end = rest[:-1], "None" if rest.endswith(")") else ""
            elif not (freed and all(map(str.isidentifier, freed))):
                break
            names = []
            while rest:
                word, _, following = rest.partition(", ")
                if word in CONSTANTS or not word.isidentifier():
                    break
                names.append(unfreed.get(word, word))
                rest = following
            if end != "None" or (constants := _constants(rest)) is None:
                break
            args = [*map(Ref, names), *constants[0]]
            reads = [*map(Edge, names if len(names) < 2 or len(set(names)) == len(names) else dict.fromkeys(names))]
            kwargs, outputs = constants[1].copy(), [Value(name, *facts)]
            source, stream = self._source, self._stream
            self.nodes.append(
                Node(
                    name, _CALL, target, args, kwargs, reads, outputs, None, source, empty, empty, stream, bodies=empty
                )
            )
            self._lines_of[name] = at + 1
            unfreed[name] = name
            for word in freed:
                self._freed.add(unfreed.pop(word, word))
                self.looks_generated = True
        else:
            at = len(texts)
        lines.number = at

    def _ends_excerpt(self, text: str, is_outdented: bool) -> bool:
        """Whether a line is prose or belongs to another graph. A pasted excerpt may have no return to mark its end."""
        if found := STATEMENT.match(text):
            return not self.is_new(found[1])
        is_code = " = " in text or text.startswith("return")
        return is_outdented or (self.is_excerpt and not is_code)

    def _comment(self, text: str) -> None:
        if summary := _summary(text):
            self._source, self._stream = summary
            self.looks_generated = True
        if "Annotation: {" in text and "}" not in text:
            self.unread.append(self._lines.number)  # It may have named a stream.

    def with_missing_users(self, graph: Graph) -> list[str]:
        """Finds the values that are never freed.

        FX frees each in the line of its last user, so that line is missing.
        """
        if len(self._freed) < _FEWEST_FREES:
            return []
        freed, returned = self._freed, {edge.value for edge in graph.nodes[-1].reads}
        unfreed = [node for node in graph.nodes[:-1] if node.name not in freed and node.name not in returned]
        read = {edge.value for node in graph.nodes for edge in node.reads} if unfreed else set()
        frees_unused = not freed <= read  # Older releases of PyTorch do not.
        return [node.name for node in unfreed if node.name in read or (frees_unused and node.op != "placeholder")]

    def _statement(self, text: str) -> None:
        if text.endswith(" = None"):
            statement, semicolon, frees = text.rpartition(";")
            if semicolon and _FREES.fullmatch(frees):
                text = statement
                self.looks_generated = True
                self._freed.update(frees.split()[:-1:2])
                if not text:  # A terminal broke the line just before the semicolon.
                    return
        if text.startswith("return ") or text == "return":
            self._return(text[7:] or "None")
        elif text[0] in "_ap" and _PLUMBING.match(text):
            pass
        elif ", = " in text and (found := _UNPACKING.search(text)):
            self._unpack(split_top_level(text[: found.start()]), found[1])
        elif found := _ASSIGNMENT.fullmatch(text):
            self._assignment(*found.groups())
        elif found := _MARKED.match(text):
            self._statement(text[found.end() :])
        elif found := _ASSIGNMENT.fullmatch(text.rpartition(";")[2].strip()):
            try:
                operation = statements.in_place(text.rpartition(";")[0])
            except NotUnderstood:
                operation = self._guess(text.rpartition(";")[0])
            self._add(found[1], found[2], operation)
        else:
            self._declarations(text)

    def _assignment(self, name: str, annotation: str | None, text: str) -> None:
        if text in self._inputs:
            node = self._inputs.pop(text)
            node.name = node.outputs[0].name = name
            if annotation:
                node.outputs = [annotated_value(name, annotation)]
        elif text == "next(args_iter)":
            if self.nodes and self.nodes[0].name == "args_list":
                del self.nodes[0]
            self._add_input(name, annotation)
        else:
            try:
                operation = statements.assigned(text, self._imports)
            except NotUnderstood:
                operation = self._guess(text)
            self._add(name, annotation, operation)

    def _guess(self, text: str) -> statements.Operation:
        """Keeps the node of a line that is not understood, so that its users do not seem to dangle."""
        self.unread.append(self._lines.number)
        return "call_function", UNKNOWN_TARGET, mentioned(text), {}

    def _add(self, name: str, annotation: str | None, operation: statements.Operation) -> None:
        op, target, args, kwargs = operation
        outputs = [annotated_value(name, annotation)]
        node = Node(name, op, target, args, kwargs, edges(args, kwargs), outputs, None, self._source)
        node.stream = self._stream
        self.add(node, self._lines.number)

    def _declarations(self, text: str) -> None:
        """Reads the annotations of nested inputs, which have statements of their own before they are unpacked."""
        found = [_PARAMETER.fullmatch(piece.strip()) for piece in text.partition("  #")[0].split(";") if piece.strip()]
        if len(self.nodes) > len(self.parameters) or not all(each and each[2] for each in found):
            raise NotUnderstood
        self._declared.update((each[1], each[2]) for each in found if each)

    def _unpack(self, targets: list[str], function: str) -> None:
        self.looks_generated = True
        if function == "pytree.tree_leaves":
            return
        self.nodes.clear()
        self._inputs.clear()
        for target, _, annotation in (text.partition(":") for text in targets):
            if target.strip() != "self":
                self._add_input(target.strip(), annotation or self._declared.get(target))

    def _return(self, text: str) -> None:
        parts = [text]
        if text.endswith(("(", "[")):
            while (line := self._lines.peek()) is not None and not starts_graph(line):
                parts.append(self._lines.take().strip())
                if parts[-1].startswith((")", "]")):
                    break
        self.add_output("\n".join(parts), self._lines.number)


@lru_cache(maxsize=4096)
def _torch_function(function: str) -> str | None:
    return normal_target(function) if _TORCH_FUNCTION.fullmatch(function) else None


@lru_cache(maxsize=4096)
def _type_facts(annotation: str) -> tuple[Any, ...] | None:
    """Returns the fields of a value after its name, for an annotation that is absent or in quotes."""
    return astuple(annotated_value("", annotation))[1:] if not annotation or _QUOTED.fullmatch(annotation) else None


@lru_cache(maxsize=4096)
def _constants(text: str) -> tuple[list[Arg], dict[str, Arg]] | None:
    """Parses the end of an argument list, or returns None if it is faulty or mentions a value."""
    try:
        _, target, args, kwargs = statements.assigned(f"constants({text})", {})
    except NotUnderstood:
        return None
    return (args, kwargs) if target == "constants" and ";" not in text and not edges(args, kwargs) else None


@lru_cache(maxsize=4096)
def _summary(comment: str) -> tuple[SourceLine | None, int | None] | None:
    """Parses a comment for the source line and the stream, which hold until the next such comment."""
    place, stream = _PLACE.search(comment), _STREAM.search(comment)
    if not place and not stream and "No stacktrace found" not in comment:
        return None
    source = SourceLine(place[1], int(place[2]), place[3], place[4] or None) if place else None
    return source, int(stream[1]) if stream else None
