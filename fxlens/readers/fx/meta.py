"""What saved graphs keep of a node's `meta`: stack traces and symbolic sizes."""

import re
from functools import lru_cache

from fxlens.model import Arg, Call, Dim, Name, Ref, SourceLine
from fxlens.model.sizes import evaluate, symbols
from fxlens.readers.text.printed import size

_FRAME = re.compile(r'File "([^"\n]{1,1000}+)", line (\d{1,9}), in ([^\n]++)(?:\n(?! *File ")([^\n]*+))?')
_TORCH_ITSELF = re.compile(r"(?:^|[/\\])torch[/\\]")
_NUMBERS = {"One": "1", "Zero": "0", "NegativeOne": "-1", "Half": "(1/2)"}
_INFIX = {"Add": " + ", "Mul": "*", "Pow": "**", "FloorDiv": "//", "Rational": "/"}


@lru_cache(maxsize=4096)
def source_line(stack_trace: str) -> SourceLine | None:
    """Returns the innermost frame of the user's own code, or else the innermost of all."""
    frames = _FRAME.findall(stack_trace)
    if not frames:
        return None
    file, line, function, code = next((each for each in frames[::-1] if not _TORCH_ITSELF.search(each[0])), frames[-1])
    return SourceLine(file, int(line), function, code.strip() or None)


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
