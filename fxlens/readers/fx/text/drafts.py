"""What the readers of code, listings and tables share: a graph that is being read, and the notes on its gaps."""

import re
from collections.abc import Iterator
from itertools import count

from fxlens.model import Call, Graph, Node, Value
from fxlens.model.notes import Note, NoteKind, not_understood
from fxlens.readers.fx.nodes import UNKNOWN_TARGET, edges, fx_graph
from fxlens.readers.fx.text.expressions import NotUnderstood
from fxlens.readers.fx.text.statements import mentioned, returned
from fxlens.wording import listed

_ELISION = re.compile(
    r"(?:# ?)?[\[(<]? ?(?:\.{3}|\. \. \.|[…⋮]|(?:snip|omitted|truncated|elided|\d++ (?:more )?lines)\b)", re.IGNORECASE
)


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
            wording = "A name repeats, which FX never allows, so lines of another graph may be mixed in."
            graph.notes.append(Note.of(NoteKind.LINES_SKIPPED, wording))
        elif is_whole and (orphans := self.with_missing_users(graph)):
            wording = f"Lines seem to be missing: the text shows that {listed(orphans)} had a user that is not there."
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

    def with_missing_users(self, graph: Graph) -> list[str]:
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
