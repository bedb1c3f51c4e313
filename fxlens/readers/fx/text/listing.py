"""The listing that `str(graph)` prints: `%add : [num_users=1] = call_function[target=...](args = ...)`."""

import re
from collections import Counter

from fxlens.model import Arg, Call, Graph, Name, Node, Ref, Seq
from fxlens.readers.fx.nodes import UNKNOWN_TARGET, edges, normal_target
from fxlens.readers.fx.text.drafts import Draft
from fxlens.readers.fx.text.expressions import DEEPEST, NotUnderstood, parse, word
from fxlens.readers.fx.text.lines import Lines, starts_graph
from fxlens.readers.text.printed import annotated_value, split_top_level

NODE = re.compile(r"%(\w++) : (.{0,2000}?)\[(?:num_users|#users)=\d++\] = (\w++)\[target=([^\]]*+)\](.*)")
_REFERENCE = re.compile(r"%(\w++)")
_REPR = re.compile(r"[\w.]++\(.*\)|<.*>")


class Listing(Draft):
    """Reads a node listing, from the line after `graph():` to the `return`."""

    def __init__(self, is_excerpt: bool = False) -> None:
        super().__init__(is_excerpt)
        self.looks_generated = True
        self._users: dict[str, int] = {}

    def with_missing_users(self, graph: Graph) -> list[str]:
        """Finds the nodes that have fewer users than their `num_users` says."""
        found = Counter(edge.value for node in graph.nodes for edge in node.reads)
        # An argument whose repr is not understood is kept as a string, and may name a node without its `%`.
        strings = " ".join(
            str(arg) for node in graph.nodes for arg in (*node.args, *node.kwargs.values()) if _is_repr(arg)
        )
        found.update(re.findall(r"\w+", strings))
        return [name for name, users in self._users.items() if users > found[name]]

    def read(self, lines: Lines, header: str = "graph():") -> None:
        for parameter in split_top_level(header[header.rindex("graph(") + 6 :].rpartition(")")[0]):
            name, _, annotation = parameter.partition(":")
            self.nodes.append(Node(name, "placeholder", name, outputs=[annotated_value(name, annotation)]))
        last = lines.number
        while (line := lines.peek()) is not None and not self.complete:
            text = line.strip()
            if found := NODE.fullmatch(text):
                if (self.is_excerpt or self.elided) and not self.is_new(found[1]):
                    break
                lines.take()
                self._users[found[1]] = int(text[found.end(2) : found.start(3)].partition("=")[2].partition("]")[0][:9])
                self._add(last := lines.number, *found.groups())
            elif starts_graph(text):
                break
            elif lines.take().strip().startswith("return "):
                self.add_output(text[7:], lines.number)
            elif text and not self.elides(text, lines.number):
                if self.is_excerpt:
                    break
                self.unread.append(lines.number)
        if not self.complete:
            self.drop_after(last)

    def _add(self, line: int, name: str, annotation: str, op: str, target: str, call: str) -> None:
        try:
            args, kwargs = _arguments(call)
        except NotUnderstood:
            self.unread.append(line)
            target, args, kwargs = UNKNOWN_TARGET, [Ref(name) for name in _REFERENCE.findall(call)], {}
        target = normal_target(target) if op == "call_function" else target
        self.add(Node(name, op, target, args, kwargs, edges(args, kwargs), [annotated_value(name, annotation)]), line)


def _is_repr(arg: Arg) -> bool:
    return any(map(_is_repr, arg.items)) if isinstance(arg, Seq) else isinstance(arg, str) and "(" in arg


def _arguments(call: str) -> tuple[list[Arg], dict[str, Arg]]:
    if not call:
        return [], {}
    if call.startswith("(default="):
        return [_argument(call[9:-1])], {}
    positional, found, keywords = call.rpartition("), kwargs = {")
    if not (found and positional.startswith("(args = (") and keywords.endswith("})")):
        raise NotUnderstood
    return _items(positional[9:], 0), dict(_entries(keywords[:-2], 0))


def _items(text: str, depth: int) -> list[Arg]:
    text = text.removesuffix(",")
    if not text:
        return []
    nested = "[" in text or "(" in text or "{" in text
    return [_argument(piece, depth) for piece in (split_top_level(text, ", ") if nested else text.split(", "))]


def _entries(text: str, depth: int) -> list[tuple[str, Arg]]:
    pairs = [piece.partition(":") for piece in split_top_level(text, ", ")] if text else []
    return [
        (key, Call("device", [value.strip()]) if _is_device(key, value) else _argument(value.strip(), depth))
        for key, _, value in pairs
    ]


def _is_device(key: str, text: str) -> bool:
    return key == "device" and text.strip() != "None" and "%" not in text


def _argument(text: str, depth: int = 0) -> Arg:
    """Parses an argument. Strings have no quotes in a listing, so whatever is nothing else is a string."""
    if depth > DEEPEST:
        raise NotUnderstood
    if text[:1] == "%" and text[1:].isidentifier():
        return Ref(text[1:])
    brackets = text[:1] + text[-1:]
    if brackets in ("[]", "()"):
        return Seq(_items(text[1:-1], depth + 1), brackets == "()")
    if brackets == "{}":
        return Call("dict", [Seq([key, value], True) for key, value in _entries(text[1:-1], depth + 1)])
    try:
        value = parse(text) if _REPR.fullmatch(text) else word(text)
    except NotUnderstood:
        return text
    # An operator has two dots, as in aten.mm.default.
    is_dotted_string = isinstance(value, Name) and text.count(".") == 1 and not text.startswith("torch.")
    return text if isinstance(value, Ref) or is_dotted_string else value
