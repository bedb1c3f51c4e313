"""Finds the graphs in a text, and nests the subgraphs of higher-order ops in their owners."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec.structs import replace

from fxlens.model import Arg, Call, Graph, Ref, Seq, ValueKind
from fxlens.model.notes import Note, NoteKind, not_understood
from fxlens.readers.fx.naming import describe
from fxlens.readers.fx.text.code import Function
from fxlens.readers.fx.text.context import describe_from_context
from fxlens.readers.fx.text.drafts import Draft
from fxlens.readers.fx.text.lines import (
    CLASS,
    FORWARD,
    LISTING,
    STATEMENT,
    TABLE_HEADER,
    TABLE_ROW,
    Lines,
    starts_graph,
)
from fxlens.readers.fx.text.listing import Listing
from fxlens.readers.fx.text.table import Table

_MORE_FOLLOWED = re.compile(r"[\[(<]?(?:\.{3}|…)[\])>]?$|Output is truncated\.")
"""Matches what a person or a notebook writes in place of the text that was left out."""
_PLAIN_CALL = re.compile(r"(?<!\S)\w++ = \S")
"""Matches a statement that frees nothing. Only the lines after it can tell whether FX wrote it."""
_GENERIC_CLASS = re.compile(r"GraphModule|<lambda>|Repro|inner_f|joint_helper|_?[a-z_]*fn|f")


class Scan:
    def __init__(
        self, text: str, name: str, imports: Mapping[str, str] | None = None, is_generated: bool = False
    ) -> None:
        self.graphs: list[Graph] = []
        self.cut_off: list[int] = []
        """The first lines of the graphs that have no end, and are left out."""
        self._name = name
        self._imports = imports or {}
        self._is_generated = is_generated
        self._lines = Lines(text)
        self._open: list[tuple[int, Graph]] = []
        """The classes that the next one may be nested in, each with the indentation of its `def`."""
        self._class: str | None = None
        self._around: list[list[str]] = [[]]
        """The lines outside the graphs: a list of those before each graph, and a list of those after the last."""
        self._stray: list[int] = []
        """The numbers of the lines that look like a graph's, or stand for omitted ones, but are in no graph."""
        self._scan()
        if self.graphs and self._stray:
            self.graphs[-1].notes.append(not_understood("line", self._stray))
        if not (self.graphs or self.cut_off or is_generated):
            self._lines, self._around = Lines(text), [[]]
            self._scan_excerpts()
        for at, graph in enumerate(self.graphs):
            _type_submodule_results(graph)
            describe_from_context(graph, name, self._around[at], self._around[at + 1])
        if self.graphs and self.cut_off:
            self.graphs[-1].notes.append(_cut_off_note(self.cut_off))

    def _scan(self) -> None:
        lines = self._lines
        while lines.peek() is not None:
            line = lines.take()
            if not starts_graph(line):
                if text := line.strip():
                    if self._is_stray(text):
                        self._stray.append(lines.number)
                    self._around[-1].append(line)
            elif "Module):" in line and (found := CLASS.search(line)):
                self._class = found[1]
                self._close_classes(line[: found.start()], found[1])
            elif found := FORWARD.search(line):
                self._function(line[found.start() :], found.start())
            elif LISTING.search(line):
                self._listing(line)

    def _is_stray(self, text: str) -> bool:
        before = self._around[-1]
        if STATEMENT.match(text):
            return not (before and before[-1].lstrip().startswith('File "'))  # A traceback quotes single lines.
        return bool(self.graphs and _MORE_FOLLOWED.match(text) and (not before or text.startswith("Output")))

    def _scan_excerpts(self) -> None:
        """Finds tables, and the graphs that a paste starts in the middle of."""
        lines = self._lines
        while (line := lines.peek()) is not None:
            text, start = line.strip(), lines.number
            draft: Table | Listing | Function
            if TABLE_HEADER.match(text):
                lines.take()
                (draft := Table()).read(lines)
            elif TABLE_ROW.match(text):
                (draft := Table(is_excerpt=True)).read(lines)
            elif STATEMENT.match(text):
                if text.startswith("%"):
                    (draft := Listing(is_excerpt=True)).read(lines)
                else:
                    while self._around[-1] and _PLAIN_CALL.match(self._around[-1][-1], len(line) - len(line.lstrip())):
                        self._around[-1].pop()
                        lines.number -= 1
                    (draft := Function(lines, self._imports, is_excerpt=True)).read()
            if lines.number <= start:
                lines.number = start
                self._around[-1].append(lines.take())
            elif len(draft.nodes) > 1:  # A traceback quotes single lines.
                self._add(draft.graph(""))
            else:
                self._around[-1].clear()

    def _keep_if_useful(self, draft: Draft, name: str, start: int) -> bool:
        """Keeps a graph that has no return line, if it shows more than its inputs."""
        if self._is_generated or all(node.op == "placeholder" for node in draft.nodes):
            self.cut_off.append(start)
            return False
        self._open.clear()
        self._add(draft.graph(name))
        return True

    def _close_classes(self, margin: str, name: str) -> None:
        """Closes the classes that end before this one.

        A nested class follows its owner directly. After other text, it must be one that the owner names.
        """
        while self._open and (margin.strip() or self._open[-1][0] > len(margin)):
            self._open.pop()
        if self._open and self._around[-1] and all(node.target != name for node in self._open[-1][1].nodes):
            self._open.clear()

    def _function(self, header: str, indent: int) -> None:
        start, class_name, self._class = self._lines.number, self._class, None
        function = Function(self._lines, self._imports)
        function.read(header)
        if not function.complete:
            is_body = class_name and self._open and self._open[-1][0] < indent
            if function.looks_generated and not is_body:
                if self._keep_if_useful(function, class_name or "", start) and class_name:
                    self._open.append((indent, self.graphs[-1]))
            elif function.looks_generated or (self._lines.peek() is None and "):" not in header.rstrip()[:-1]):
                self.cut_off.append(start)
            return
        graph = function.graph(class_name or "")
        if not (self._is_generated or function.looks_generated or _could_be_generated(graph)):
            return
        if function.parameters == ["primals", "tangents"]:
            graph.phase = "joint"
        while self._open and (class_name is None or self._open[-1][0] >= indent):
            self._open.pop()
        if self._open:
            self._open[-1][1].subgraphs[graph.name] = graph
            describe(graph)
            graph.stage = graph.phase = None
        else:
            self._add(graph)
        if class_name:
            self._open.append((indent, graph))

    def _listing(self, header: str) -> None:
        start = self._lines.number
        self._open.clear()
        if not (self._lines.peek() or "").lstrip().startswith(("%", "return ", "...", "…")):
            return
        listing = Listing()
        listing.read(self._lines, header)
        if listing.complete:
            self._add(listing.graph(""))
        else:
            self._keep_if_useful(listing, "", start)

    def _add(self, graph: Graph) -> None:
        if not graph.name or _GENERIC_CLASS.fullmatch(graph.name):
            graph.name = PurePosixPath(self._name).stem or "graph"
        self.graphs.append(graph)
        self._around.append([])


def _type_submodule_results(graph: Graph) -> None:
    """Gives each call of a submodule its result's type, which a split graph annotates only inside it."""
    returned: dict[str, tuple[Arg, Graph]] = {}
    for body in graph.subgraphs.values():
        _type_submodule_results(body)
    for node in graph.nodes if graph.subgraphs else ():
        match node.args:
            case _ if node.op == "call_module" and node.target in graph.subgraphs:
                body = graph.subgraphs[node.target]
                result = next(iter(body.nodes[-1].args), None) if body.nodes[-1].op == "output" else None
                returned[node.name] = result, body
            case [Ref(whole), int(item)] if whole in returned and node.target == "operator.getitem":
                results, body = returned[whole]
                result = results.items[item] if isinstance(results, Seq) and 0 <= item < len(results.items) else None
            case _:
                continue
        if isinstance(result, Ref) and node.outputs[0].kind is ValueKind.UNKNOWN and result.name in body.index.values:
            node.outputs = [replace(body.index.values[result.name], name=node.name)]


def _could_be_generated(graph: Graph) -> bool:
    """Tells a tiny graph, which frees nothing and has no annotations, from a `forward` that a person wrote."""
    names = {node.name for node in graph.nodes}
    is_closed = all(edge.value in names for node in graph.nodes for edge in node.reads)
    return is_closed and not graph.notes and not isinstance(graph.nodes[-1].args[0], Call)


def _cut_off_note(starts: list[int]) -> Note:
    wording = "{count} graphs are cut off, and are left out. The first starts at line {line}."
    if len(starts) == 1:
        wording = "The graph that starts at line {line} is cut off, and is left out."
    return Note.of(NoteKind.LEFT_OUT, wording, line=starts[0], count=len(starts))
