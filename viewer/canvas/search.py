"""Finds nodes by their facts. Patterns run on RE2, in time linear in the text, so none can hang the server."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from fxlens.model import Graph, Node, Value
from fxlens.model.sizes import TORCH_DTYPES, format_type
from viewer.text.node_facts import op_title, placement_text, results

_FIELDS = ("name", "op", "module", "shape", "dtype", "placement", "device", "source")
LONGEST_QUERY = 300
_FIELD = re.compile(rf"(?:^|\s)({'|'.join(_FIELDS)}):")
_TYPE = re.compile(r"\w*\[[\w, ]*\]?")  # As a pattern, `[8, 64]` would match any 8.
_PATTERN_SIGNS = frozenset(r".^$*+?{}[]\|()")


class NodeSearch:
    def __init__(self, graph: Graph, placements: Mapping[str, tuple[str, ...]]) -> None:
        self._graph = graph
        self._placements = placements
        self._columns: dict[str, dict[str, list[int]]] = {}

    def find(self, query: str) -> list[int]:
        """Returns the positions that match every term of `query`, such as `attn op:mm|linear shape:[8, 64]`."""
        free, *named = _FIELD.split(query[:LONGEST_QUERY])
        terms = [(_FIELDS, free), *(((field,), text) for field, text in zip(named[::2], named[1::2], strict=True))]
        hits = [self._matching(fields, text.strip()) for fields, text in terms if text.strip()]
        return sorted(set.intersection(*hits)) if hits else []

    def _matching(self, fields: Iterable[str], text: str) -> set[int]:
        found: set[int] = set()
        for field in fields:
            matches = _matcher(text.replace(" ", "") if field == "shape" else text)
            for fact, positions in self._column(field).items():
                if matches(fact):
                    found.update(positions)
        return found

    def _column(self, field: str) -> dict[str, list[int]]:
        """Maps each distinct text of a field to the nodes that have it."""
        if field not in self._columns:
            column = defaultdict(list)
            for position, node in enumerate(self._graph.nodes):
                for fact in self._facts(field, node):
                    if fact:
                        column[fact].append(position)
            self._columns[field] = column
        return self._columns[field]

    def _facts(self, field: str, node: Node) -> Iterable[str | None]:
        match field:
            case "name":
                members = (member.name for member in node.members)
                return {node.name, *members, *(value.name for value in node.outputs), *node.origins}
            case "op":
                return node.target or node.op, op_title(self._graph, node), *(member.target for member in node.members)
            case "module":
                return (node.module,)
            case "source":
                return (f"{node.source} {node.source.code or ''}",) if node.source else ()
        return [fact for value in results(node) for fact in self._value_facts(field, value)]

    def _value_facts(self, field: str, value: Value) -> Iterable[str | None]:
        match field:
            case "shape":
                return (format_type(value).replace(" ", ""),)
            case "dtype":
                return value.dtype, TORCH_DTYPES.get(value.dtype or "")
            case "placement":
                return (placement_text(value, self._placements),)
        return (value.device,)


def _matcher(text: str) -> Callable[[str], bool]:
    """Matches `text` as it stands or as a pattern, since `S(0)` and `f32[8]` are meant literally."""
    literal = text.lower()

    def contains(fact: str) -> bool:
        return literal in fact.lower()

    if _PATTERN_SIGNS.isdisjoint(text) or _TYPE.fullmatch(text):
        return contains
    import re2

    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.never_capture = True
    try:
        pattern = re2.compile(text.encode(errors="replace"), options)
    except re2.error:
        return contains
    return lambda fact: contains(fact) or pattern.search(fact.encode(errors="replace")) is not None
