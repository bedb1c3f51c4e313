"""Symbolic sizes of live graphs, read without adding a guard."""

from typing import Any

from fxlens.sizes import Dim


class Symbols:
    """Spells the sizes of one graph, and collects the example value of each symbol."""

    def __init__(self, shape_env: Any = None) -> None:
        self.hints: dict[str, int] = {}
        self._shape_env = shape_env
        self._spelled: dict[Any, Dim] = {}

    def dims(self, sizes: Any) -> tuple[Dim, ...]:
        return tuple([size if type(size) is int else self.dim(size) for size in sizes])

    def dim(self, size: Any) -> Dim:
        """`size` is an int, a SymInt or a sympy expression. Comparing a SymInt, or `int` of it, would add a guard."""
        if isinstance(size, int):
            return size
        if getattr(size, "is_Integer", False):
            return int(size)
        node = getattr(size, "node", None)
        expression = size if node is None else getattr(node, "expr", None)
        if expression is None:  # The ragged size of a nested tensor.
            return str(size)
        if expression not in self._spelled:
            self._spelled[expression] = int(expression) if expression.is_Integer else str(expression)
            self._collect_hints(expression, self._shape_env if node is None else node.shape_env)
        return self._spelled[expression]

    def _collect_hints(self, expression: Any, shape_env: Any) -> None:
        examples = getattr(shape_env, "backed_var_to_val", None)
        if examples is None:
            examples = getattr(shape_env, "var_to_val", {})
        for symbol in expression.free_symbols:
            if getattr(examples.get(symbol), "is_Integer", False):
                self.hints[str(symbol)] = int(examples[symbol])
