"""Symbolic sizes as saved graphs keep them: SymPy expressions, and the values that they had when traced."""

from fxlens.model import Arg, Call, Dim, Name, Ref
from fxlens.model.sizes import evaluate, symbols
from fxlens.readers.text.printed import size

_NUMBERS = {"One": "1", "Zero": "0", "NegativeOne": "-1", "Half": "(1/2)"}
_INFIX = {"Add": " + ", "Mul": "*", "Pow": "**", "FloorDiv": "//", "Rational": "/"}


def symbolic_size(expression: Arg) -> Dim:
    """Spells a SymPy repr as a size: `2*s0` for `Mul(Integer(2), Symbol('s0'))`."""
    return size(_spell(expression))


def _spell(expression: Arg, within: str = "") -> str:
    if isinstance(expression, Ref):
        return expression.name
    if isinstance(expression, Name):
        expression = Call(expression.text)
    if not isinstance(expression, Call):
        return str(expression)
    function = expression.function.rpartition(".")[2]
    if function in _NUMBERS:
        return _NUMBERS[function]
    if function in ("Symbol", "Integer", "Float") and expression.args:
        return _spell(expression.args[0])
    if function not in _INFIX:
        return f"{function}({', '.join(map(_spell, expression.args))})"
    text = _INFIX[function].join(_spell(term, function) for term in expression.args)
    is_bare = not within or (function == "Mul" and within == "Add") or (function == "Pow" and within != "Pow")
    return text if is_bare else f"({text})"


def record_hint(dims: dict[str, int], expression: Dim, hint: int) -> None:
    """Notes the value that a symbol had when the graph was traced. It also follows from `2*s0 + 1 = 9`."""
    unknown = symbols(expression) - dims.keys()
    if len(unknown) != 1:
        return
    (symbol,) = unknown
    at_zero, at_one = (evaluate(expression, dims | {symbol: number}) for number in (0, 1))
    if at_zero is not None and at_one is not None and at_one != at_zero:
        solution = (hint - at_zero) // (at_one - at_zero)
        if 0 <= solution < 2**63 and evaluate(expression, dims | {symbol: solution}) == hint:
            dims[symbol] = solution
