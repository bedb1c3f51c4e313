"""Parses one statement of generated FX code into its node's opcode, target and arguments."""

import builtins
import re
import sys
from collections.abc import Mapping
from functools import lru_cache

from fxlens.model import Arg, Call, Name, Ref, Seq
from fxlens.readers.fx.nodes import normal_target
from fxlens.readers.fx.text.expressions import OPERATORS, NotUnderstood, Parser, flat_arguments, parse

Operation = tuple[str, str, list[Arg], dict[str, Arg]]

_CALL = re.compile(r"([^\W\d][\w.]*+)\((.*)\)")
_ITEM = re.compile(r"([^\W\d]\w*+)\[([0-9]{1,9})\]")
_IN_PLACE = {f"{sign}=": f"operator.i{name.rstrip('_')}" for sign, name in OPERATORS.items()}


def assigned(text: str, imports: Mapping[str, str]) -> Operation:
    """Parses the right-hand side of an assignment."""
    if (call := _CALL.fullmatch(text)) and (arguments := flat_arguments(call[2])):
        return _call(call[1], *arguments, imports)
    if item := _ITEM.fullmatch(text):
        return "call_function", "operator.getitem", [Ref(item[1]), int(item[2])], {}
    match parse(text):
        case Call(function, args, kwargs) if function.startswith("operator."):
            return "call_function", function, args, kwargs
        case Call(function, args, kwargs):
            return _call(function, args, kwargs, imports)
        case Name(path) if path.startswith("self."):
            return "get_attr", path.removeprefix("self."), [], {}
        case Name(path) if path.count(".") == 1 and not path.startswith(("torch.", "<", "-")):
            owner, attribute = path.split(".")
            return "call_function", "builtins.getattr", [Ref(owner), attribute], {}
        case int(number) | float(number) if text.startswith("-"):
            return "call_function", "operator.neg", [-number], {}
    raise NotUnderstood


def in_place(text: str) -> Operation:
    """Parses an in-place statement, such as `y += x` or `y[i] = x`."""
    parser = Parser(text)
    left, sign, right = parser.expression(), parser.take(), parser.expression()
    parser.finish()
    if sign in _IN_PLACE:
        return "call_function", _IN_PLACE[sign], [left, right], {}
    if sign == "=" and isinstance(left, Call) and left.function == "operator.getitem":
        return "call_function", "operator.setitem", [*left.args, right], {}
    raise NotUnderstood


def returned(text: str) -> Arg:
    """Returns what the output node holds, without the calls that rebuild the caller's containers."""
    value = parse(text)
    if isinstance(value, Call) and value.function == "pytree.tree_unflatten" and value.args:
        value = value.args[0]
    if isinstance(value, Call) and value.function == "self._out_shuffle_graph":
        return Seq(
            [arg for arg in value.args if not (isinstance(arg, Ref) and arg.name.startswith("_tree_leaf"))], True
        )
    return value


def _call(function: str, args: list[Arg], kwargs: dict[str, Arg], imports: Mapping[str, str]) -> Operation:
    if function in imports:
        return "call_function", normal_target(imports[function]), args, kwargs
    if function.startswith("torch."):
        return "call_function", normal_target(function), args, kwargs
    owner, dot, rest = function.partition(".")
    if not dot:
        return "call_function", _global_function(function), args, kwargs
    if owner == "self":
        return "call_module", rest, args, kwargs
    return "call_method", sys.intern(rest), [Ref(owner), *args], kwargs


@lru_cache(maxsize=256)
def _global_function(name: str) -> str:
    """Restores the name of a function from outside torch, which code spells with underscores, as in `math_sqrt`."""
    for prefix in ("_operator_", "math_"):
        if name.startswith(prefix):
            return f"{prefix.strip('_')}.{name.removeprefix(prefix)}"
    return f"builtins.{name}" if name in vars(builtins) else name


_STRING = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*+(?! ?=[^=])")


def mentioned(text: str) -> list[Arg]:
    """Returns every word of a line that is not understood. Those that name no node are dropped later."""
    return [Ref(word) for word in _WORD.findall(_STRING.sub("", text))]
