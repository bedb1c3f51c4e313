"""Files that hold no graph of their own, but tell more about one."""

import html
import re

import msgspec

from fxlens.readers.inductor import wrapper
from fxlens.readers.pieces import GeneratedCode, Hints, Provenance
from fxlens.readers.source import Source

_CREATED_SYMBOL = re.compile(r"create_symbol (s\d+) = (\d{1,18}) for ")
_SYMBOLIC_INPUT = re.compile(r"reader\.symint\((\d{1,18})(?:, expr='([^'\n]{1,200})')?\)(?: +# (\w+))?")
_TAG = re.compile(r"<[^<>]{0,400}>")


class _Mappings(msgspec.Struct):
    kernels: dict[str, list[str]] = msgspec.field(name="cppCodeToPost")


def companion_in(source: Source) -> GeneratedCode | Provenance | None:
    text = source.text
    if '"cppCodeToPost"' in text:
        try:
            return Provenance(msgspec.json.decode(text, type=_Mappings).kernels)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return None
    if "async_compile" in text and text[:100].lstrip().startswith("<pre"):  # tlparse highlights generated code.
        source = Source.from_clean_text(source.name, html.unescape(_TAG.sub("", text)))
    return GeneratedCode(source.text, source.name) if wrapper.recognises(source) else None


def hints_in(text: str) -> Hints | None:
    """Finds the values of symbolic sizes in TORCH_LOGS=dynamic, and in the example inputs of fx_graph_runnable.py."""
    values = {symbol: int(value) for symbol, value in _CREATED_SYMBOL.findall(text)}
    for value, expression, name in _SYMBOLIC_INPUT.findall(text):
        if expression or name:
            values[expression or name] = int(value)
    return Hints(values) if values else None
