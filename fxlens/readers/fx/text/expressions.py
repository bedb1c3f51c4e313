"""The expressions of generated FX code, parsed into inert arguments.

`ast` would refuse the reprs that FX leaves in its code, such as `<class 'int'>`, and is several times slower.
"""

import ast
import re
import warnings
from functools import lru_cache

from fxlens.model import Arg, Call, Name, Ref, Seq

DEEPEST = 40
OPERATORS = {
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    ">": "gt",
    "<=": "le",
    ">=": "ge",
    "|": "or_",
    "^": "xor",
    "&": "and_",
    "<<": "lshift",
    ">>": "rshift",
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "@": "matmul",
    "**": "pow",
}
_LEVELS = ("== != < > <= >=", "|", "^", "&", "<< >>", "+ -", "* / // % @", "**")
_BINDING = {sign: level for level, signs in enumerate(_LEVELS, 1) for sign in signs.split()}
_UNARY = {"-": "operator.neg", "+": "operator.pos", "~": "operator.invert"}
CONSTANTS: dict[str, Arg] = {"None": None, "True": True, "False": False} | {
    text: Name(text) for text in ("inf", "-inf", "nan", "Ellipsis", "NoneType")
}

_TOKEN = re.compile(
    r"""[^\W\d][\w.]*+ | \d++\.?\d*+(?:e[-+]?\d++)?j? | \.\.\. | \.[^\W\d][\w.]*+
    | '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"?
    | <[^\W\d](?:[^<>]|<[^<>]{0,200}+>){0,300}+>
    | \#.* | \*\*=? | //=? | <<=? | >>=? | [-+*/%@&|^<>=!]=? | \S""",
    re.VERBOSE,
)
_FLAT = re.compile(r"[\w.+\-, =\[\]]*+")
_FLAT_ARGUMENT = re.compile(r"(?:(\w++) = )?(\[[^\[\]=]*+\]|[\w.+\-]++)(?:, |$)|(.+)")


class NotUnderstood(Exception):
    """Text that FX would not have written."""


class Parser:
    """Recursive descent over the tokens of one statement."""

    def __init__(self, text: str) -> None:
        self._tokens = [token for token in _TOKEN.findall(text) if token[0] != "#"]
        self._tokens.append("")
        self._at = 0
        self._depth = 0

    def take(self) -> str:
        token = self._tokens[self._at]
        if not token:
            raise NotUnderstood
        self._at += 1
        return token

    def finish(self) -> None:
        if self._tokens[self._at]:
            raise NotUnderstood

    def expression(self, weakest: int = 1) -> Arg:
        outer = self._depth
        self._deepen()
        left = self._operand()
        while (level := _BINDING.get(self._tokens[self._at], 0)) >= weakest:
            self._deepen()
            left = Call(f"operator.{OPERATORS[self.take()]}", [left, self.expression(level + 1)])
        self._depth = outer
        return left

    def _deepen(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise NotUnderstood

    def _skip(self, token: str) -> bool:
        found = self._tokens[self._at] == token
        self._at += found
        return found

    def _operand(self) -> Arg:
        token = self.take()
        if token in _UNARY:
            return _signed(token, self.expression(len(_LEVELS) + 1))
        value = self._atom(token)
        while (token := self._tokens[self._at]) in ("(", "[") or (token[:1] == "." and token != "..."):
            self._at += 1
            self._deepen()
            if token == "[":
                value = Call("operator.getitem", [value, self._grouped("]")])
            elif token == "(":
                value = _called(_path(value), *self._arguments(")"))
            else:
                value = Name(_path(value) + token)
        return value

    def _atom(self, token: str) -> Arg:
        if token == "(":
            return self._grouped(")")
        if token == "[":
            return Seq(self._items("]"))
        if token == "{":
            return self._dictionary()
        if token[0] in "'\"":
            return _string(token)
        if token == "...":
            return CONSTANTS["Ellipsis"]
        return Name(token) if token[0] == "<" and token[-1] == ">" else word(token)

    def _grouped(self, closer: str) -> Arg:
        items = self._items(closer)
        return items[0] if len(items) == 1 and self._tokens[self._at - 2] != "," else Seq(items, True)

    def _items(self, closer: str) -> list[Arg]:
        items, keywords = self._arguments(closer)
        if keywords:
            raise NotUnderstood
        return items

    def _arguments(self, closer: str) -> tuple[list[Arg], dict[str, Arg]]:
        args: list[Arg] = []
        kwargs: dict[str, Arg] = {}
        while not self._skip(closer):
            key = self.take()
            if self._skip("="):
                kwargs[key] = self.expression()
            else:
                self._at -= 1
                args.append(self.expression())
            self._separator(closer)
        return args, kwargs

    def _dictionary(self) -> Call:
        entries: list[Arg] = []
        while not self._skip("}"):
            key = self.expression()
            entries.append(Seq([key, self.expression() if self._skip(":") else None], True))
            self._separator("}")
        return Call("dict", entries)

    def _separator(self, closer: str) -> None:
        if not self._skip(",") and self._tokens[self._at] != closer:
            raise NotUnderstood


def parse(text: str) -> Arg:
    parser = Parser(text)
    value = parser.expression()
    parser.finish()
    return value


def flat_arguments(text: str) -> tuple[list[Arg], dict[str, Arg]] | None:
    """Quickly parses the usual argument list, of words and lists of words. Returns None for any other."""
    if not _FLAT.fullmatch(text):
        return None
    args: list[Arg] = []
    kwargs: dict[str, Arg] = {}
    try:
        for key, piece, rest in _FLAT_ARGUMENT.findall(text):
            if rest:
                return None
            value = _flat_list(piece) if piece[0] == "[" else word(piece)
            if key:
                kwargs[key] = value
            else:
                args.append(value)
    except NotUnderstood:
        return None
    return args, kwargs


@lru_cache(maxsize=2048)
def _flat_list(text: str) -> Seq:
    return Seq([word(item) for item in text[1:-1].split(", ")] if text != "[]" else [])


def word(text: str) -> Arg:
    """Parses a word as a number, a constant, a dotted name, or else a reference to a node."""
    if text in CONSTANTS:
        return CONSTANTS[text]
    return Ref(text) if text.isidentifier() else _literal(text)


@lru_cache(maxsize=2048)
def _literal(text: str) -> Arg:
    if text.replace(".", "_").isidentifier() and text[0] != ".":
        return Name(text)
    try:
        if text.lstrip("-").isdecimal():
            return whole_number(int(text))
        return Call("complex", [0.0, float(text[:-1])]) if text.endswith("j") else float(text)
    except ValueError:
        raise NotUnderstood from None


def whole_number(number: int) -> Arg:
    """Keeps a number that is too large for the stored formats' 64 bits as its digits."""
    return number if -(2**63) <= number < 2**64 else Name(str(number) if number.bit_length() < 4096 else "inf")


def _string(token: str) -> str:
    if len(token) < 2 or token[0] != token[-1]:
        raise NotUnderstood
    if "\\" not in token:
        return token[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(token)).encode(errors="replace").decode()
    except (SyntaxError, ValueError):
        raise NotUnderstood from None


def _signed(sign: str, operand: Arg) -> Arg:
    if sign == "-" and isinstance(operand, int | float):
        return whole_number(-operand) if isinstance(operand, int) else -operand
    if sign == "-" and isinstance(operand, Name):
        return Name(f"-{operand.text}")
    return Call(_UNARY[sign], [operand])


def _path(value: Arg) -> str:
    if isinstance(value, Ref):
        return value.name
    if isinstance(value, Name):
        return value.text
    raise NotUnderstood


def _called(function: str, args: list[Arg], kwargs: dict[str, Arg]) -> Arg:
    match function, args:
        case "getattr", [Ref(owner) | Name(owner), str(attribute)] if owner.partition(".")[0] == "self":
            return Name(f"{owner}.{attribute}")
    return Call(function, args, kwargs)
