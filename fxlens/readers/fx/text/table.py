"""The table that `graph.print_tabular()` prints: opcode, name, target, args and kwargs."""

import math
import operator
import re

from fxlens.model import Arg, Call, Node, Seq, Value
from fxlens.ops.spellings import of_function
from fxlens.readers.fx.nodes import UNKNOWN_TARGET, edges, normal_target
from fxlens.readers.fx.text.drafts import Draft
from fxlens.readers.fx.text.expressions import NotUnderstood, parse
from fxlens.readers.fx.text.lines import TABLE_HEADER, TABLE_ROW, Lines, starts_graph
from fxlens.readers.fx.text.statements import mentioned

_BETWEEN_ARGUMENTS = re.compile(r"(?<=[)\]])\s++(?=\{)")
_FUNCTION = re.compile(r"<(built-in function|built-in method|function) (\w++)[ >]")
_BUILT_IN = {"getattr", "len", "max", "min", "round", "int", "float"}


class Table(Draft):
    """Reads the rows up to that of the output. Columns are told by their content, as pasting loses the padding."""

    def read(self, lines: Lines) -> None:
        while (line := lines.peek()) is not None and not self.complete:
            text = line.strip()
            if starts_graph(text) or TABLE_HEADER.match(text):
                return
            row = TABLE_ROW.match(text)
            if row and self.is_excerpt and not self.is_new(row[2]):
                return
            lines.take()
            if row:
                self._add(lines.number, *row.groups())
            elif text.strip("- ") and not self.elides(text, lines.number):
                self.unread.append(lines.number)

    def _add(self, line: int, op: str, name: str, target: str, call: str) -> None:
        target = _function(target) if op == "call_function" else target
        try:
            args, kwargs = _arguments(call)
        except NotUnderstood:
            self.unread.append(line)
            target, args, kwargs = UNKNOWN_TARGET, mentioned(call), {}
        self.complete = op == "output"
        outputs = [] if self.complete else [Value(name)]
        self.add(Node(name, op, target, args, kwargs, edges(args, kwargs), outputs), line)


def _arguments(call: str) -> tuple[list[Arg], dict[str, Arg]]:
    match [parse(column) for column in _BETWEEN_ARGUMENTS.split(call, 1)]:
        case [Seq(args), Call("dict", entries)]:
            pairs = (entry.items for entry in entries if isinstance(entry, Seq))
            return args, {str(key): value for key, value in pairs}
    raise NotUnderstood


def _function(printed: str) -> str:
    """Names a function by its repr, which does not say what module it is from."""
    if not (found := _FUNCTION.match(printed)):
        return normal_target(printed)
    kind, name = found.groups()
    if kind == "built-in method":
        return f"torch.{name}"
    if kind == "function":
        known = (f"{module}.{name}" for module in ("torch.nn.functional", "torch"))
        return next((target for target in known if of_function(target)), name)
    if name in _BUILT_IN:
        return f"builtins.{name}"
    module = "operator" if name in vars(operator) else "math" if name in vars(math) else "torch._C._nn"
    return f"{module}.{name}"
