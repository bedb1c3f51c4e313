"""The nodes of one graph while its lines are being read."""

import re
from itertools import count

from fxlens.model import Arg, Call, Graph, Node, Ref
from fxlens.readers.fx_nodes import UNKNOWN_TARGET, edges, fx_graph
from fxlens.readers.fx_text.expressions import NotUnderstood
from fxlens.readers.fx_text.statements import returned
from fxlens.readers.notes import not_understood

_STRING = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*+(?! ?=[^=])")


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
        graph = fx_graph(name, self.nodes)
        if self.unread:
            graph.notes.append(not_understood("line", self.unread))
        return graph
