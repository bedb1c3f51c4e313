"""Reads `--declare` TOML, and lays it over what capture recorded."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph, references
from fxlens.model.graph import Declarations, OpDeclaration, RankDeclaration, WorkspaceDeclaration
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs
from fxlens.ops import FUNCTIONALISED, op_arguments, op_key, op_keys
from fxlens.readers.text.decoding import plain

_Table = TypeVar("_Table", bound=msgspec.Struct)
_DEVICE = re.compile(r"(?!gpu)[a-z_]{1,30}(:(0|[1-9][0-9]{0,4}))?")
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)  # Text that is copied from a chat comes between these.


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


_COUNT = (_is_count, "a whole number, 0 or more")
_FLAG = (lambda value: isinstance(value, bool), "true or false")
_A_DEVICE = (lambda value: isinstance(value, str) and _DEVICE.fullmatch(value), 'a device such as "cuda:1"')
_A_TABLE = (lambda value: isinstance(value, dict), "a table")
_EXPECTED: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(["rank", "workspace_bytes", "requested_bytes", "effective_bytes"], _COUNT),
    **dict.fromkeys(["syncs", "uses_current_device"], _FLAG),
    **dict.fromkeys(["owns", "current"], _A_DEVICE),
    **dict.fromkeys(["ranks", "ops", "workspace"], _A_TABLE),
    "contexts": (lambda value: _is_count(value) and value > 0, "a whole number, 1 or more"),
    "writes": (lambda value: isinstance(value, list) and all(map(_is_count, value)), "a list of positions such as [2]"),
}


def parse_declarations(text: str, name: str = "declarations") -> Declarations:
    try:
        tables = tomllib.loads(_FENCE.sub("", plain(text)))
    except (ValueError, RecursionError) as error:
        raise Unreadable(name, f"this is not valid TOML: {error}.") from error
    if mistake := next(_mistakes(tables), None):
        raise Unreadable(name, mistake)
    tables["ranks"] = _joined(tables.get("ranks", {}), int)
    tables["ops"] = _joined(tables.get("ops", {}), op_key)
    return msgspec.convert(tables, Declarations)


def with_declarations(bundle: Bundle, text: str, name: str) -> Bundle:
    declared = parse_declarations(text, name)
    graphs = [_declared(graph, declared, graph.declarations, graph.rank) for graph in bundle.graphs]
    return replace(bundle, graphs=graphs, notes=[*bundle.notes, *_unused_declarations(graphs, declared, name)])


def _joined(tables: dict[str, Any], key_of: Callable[[str], object]) -> dict[object, Any]:
    """Merges the tables whose spellings have one key, such as two overloads of an op."""
    joined: dict[object, Any] = {}
    for spelling, table in tables.items():
        facts = joined.setdefault(key_of(spelling), {})
        for fact, value in table.items():
            earlier = facts.get(fact)
            facts[fact] = list(dict.fromkeys([*earlier, *value])) if isinstance(earlier, list) else value
    return joined


def _mistakes(tables: dict[str, Any]) -> Iterator[str]:
    yield from _table_mistakes(tables, Declarations, "")
    yield from _table_mistakes(tables.get("workspace", {}), WorkspaceDeclaration, "workspace.")
    for rank, table in tables.get("ranks", {}).items():
        if not re.fullmatch(r"[0-9]{1,9}", rank):
            yield f"ranks.{rank[:60]} must name a rank by its number, as in [ranks.1]."
        yield from _table_mistakes(table, RankDeclaration, f"ranks.{rank}.")
    for op, table in tables.get("ops", {}).items():
        for inner, value in table.items() if isinstance(table, dict) else ():
            if isinstance(value, dict) and inner not in _EXPECTED:
                yield f'an op\'s name needs quotes: write [ops."{op[:60]}.{inner[:60]}"].'
        yield from _table_mistakes(table, OpDeclaration, f'ops."{op[:60]}".')


def _table_mistakes(table: object, kind: type[msgspec.Struct], prefix: str) -> Iterator[str]:
    choices = ", ".join(kind.__struct_fields__)
    if not isinstance(table, dict):
        yield f"{prefix[:-1]} must be a table with the keys {choices}."
        return
    for key, value in table.items():
        if key not in kind.__struct_fields__:
            yield f"unknown key {prefix}{key[:60]}. The choices are {choices}."
        elif not _EXPECTED[key][0](value):
            yield f"{prefix}{key} must be {_EXPECTED[key][1]}, not {repr(value)[:60]}."


def _declared(graph: Graph, declared: Declarations, recorded: Declarations, rank: int | None) -> Graph:
    rank = next((number for number in (rank, recorded.rank, declared.rank) if number is not None), None)
    merged = Declarations(
        rank,
        recorded.ranks | {at: _over(recorded.ranks.get(at), facts) for at, facts in declared.ranks.items()},
        recorded.ops | {op: _over(recorded.ops.get(op), facts) for op, facts in declared.ops.items()},
        _over(recorded.workspace, declared.workspace) if declared.workspace else recorded.workspace,
    )
    subgraphs = {key: _declared(body, declared, recorded, rank) for key, body in graph.subgraphs.items()}
    return replace(graph, rank=rank, declarations=merged, subgraphs=subgraphs)


def _over(recorded: _Table | None, declared: _Table) -> _Table:
    given = {key: value for key, value in msgspec.structs.asdict(declared).items() if value is not None}
    return declared if recorded is None else replace(recorded, **given)


def _unused_declarations(graphs: list[Graph], declared: Declarations, name: str) -> Iterator[Note]:
    """Reports declarations that match nothing.

    A misspelled op or a miscounted argument would otherwise look like a clean result.
    """
    called = _tensor_positions(graphs, declared) if declared.ops else {}
    for op, facts in declared.ops.items():
        if (positions := called.get(op)) and (wrong := set(facts.writes or ()) - positions):
            choices = ", ".join(map(str, sorted(positions)))
            wording = f"{{file}} says that {op} writes argument {min(wrong)}, but it has tensors only at {choices}."
            yield Note.of(NoteKind.UNUSED_DECLARATION, wording, file=name)
    for op in sorted(declared.ops.keys() - called)[:20]:
        close = difflib.get_close_matches(op[:200], called, 3)
        hint = f" The graphs have {', '.join(close)}." if close else ""
        yield Note.of(NoteKind.UNUSED_DECLARATION, f"{{file}} declares {op}, which no node calls.{hint}", file=name)


def _tensor_positions(graphs: list[Graph], declared: Declarations) -> dict[str, set[int] | None]:
    """Maps every op that is called to the positions of its tensors, if it is declared, or None if a call hides them."""
    called: dict[str, set[int] | None] = {}
    for graph in (body for outer in graphs for _, body in with_subgraphs(outer)):
        for node in graph.nodes:
            for key in op_keys(node):
                positions = called.setdefault(key, set())
                if graph.kind != "fx" or node.target in FUNCTIONALISED:
                    called[key] = None
                elif positions is not None and key in declared.ops:
                    positions.update(at for at, arg in enumerate(op_arguments(node)) if any(references([arg])))
    return called
