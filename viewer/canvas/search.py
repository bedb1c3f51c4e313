"""Finds nodes by their facts. Patterns run on RE2, in time linear in the text, so none can hang the server."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from fxlens.model import Graph, Node, Value
from fxlens.model.sizes import TORCH_DTYPES, format_type
from fxlens.model.walks import with_subgraphs
from viewer.text.node_facts import op_title, placement_text, results

_FIELDS = ("name", "op", "module", "shape", "dtype", "placement", "device", "source")
LONGEST_QUERY = 300
# A space ends a term, except inside quotes or brackets. A shape may lack its closing bracket.
_TERM = re.compile(
    rf"(?:({'|'.join(_FIELDS)}):\s*)?" r'(?:"([^"]*)"(?!\S)|((?:\[[^\[\]]*\]|\[[\d, ]*$|\([^()]*\)|\S)+)|$)', re.I
)
_TYPE = re.compile(r"\w*\[[\w, ]*\]?")  # As a pattern, `[8, 64]` would match any 8.
_PATTERN_SIGNS = frozenset(r".^$*+?{}[]\|()")


Hits = dict[tuple[str, ...], list[int]]
"""The positions found, by the path of their subgraph. The outer graph comes first, and no list is empty."""


class GraphSearch:
    """Searches a graph and all its subgraphs. `placements` are those propagated through the outer one."""

    def __init__(self, graph: Graph, placements: Mapping[str, tuple[str, ...]]) -> None:
        self._searches = {path: NodeSearch(body, {} if path else placements) for path, body in with_subgraphs(graph)}

    def find(self, query: str) -> Hits:
        return {path: found for path, search in self._searches.items() if (found := search.find(query))}


class NodeSearch:
    def __init__(self, graph: Graph, placements: Mapping[str, tuple[str, ...]]) -> None:
        self._graph = graph
        self._placements = placements
        self._columns: dict[str, dict[str, list[int]]] = {}

    def find(self, query: str) -> list[int]:
        """Returns the positions that match every term of `query`, such as `attn op:mm|linear shape:[8, 64]`."""
        hits = [self._matching(fields, text) for fields, text in _terms(query)]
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


def best_hit(graph: Graph, hits: list[int], query: str) -> int:
    """Returns the index of the hit to show first. A match in a node's name beats one in its source line."""
    if (exact := graph.index.position.get(query.strip())) in hits:
        return hits.index(exact)
    words = [text.lower() for fields, text in _terms(query) if "name" in fields]
    names = (graph.nodes[position].name.lower() for position in hits)
    return next((at for at, name in enumerate(names) if any(word in name for word in words)), 0)


def _terms(query: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields the text of each term, with the fields to look for it in."""
    for field, quoted, bare in _TERM.findall(query[:LONGEST_QUERY]):
        if text := quoted or bare:
            yield (field.lower(),) if field else _FIELDS, text


@lru_cache(maxsize=64)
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
