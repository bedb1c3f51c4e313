"""Files that hold no graph of their own, but tell more about one."""

import html
import re
from collections.abc import Iterator

import msgspec

from fxlens.readers.inductor import wrapper
from fxlens.readers.pieces import GeneratedCode, Hints, Provenance
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

_CREATED_SYMBOL = re.compile(r"create_symbol (s\d+) = (\d{1,18}) for ")
_SYMBOLIC_INPUT = re.compile(r"reader\.symint\((\d{1,18})(?:, expr='([^'\n]{1,200})')?\)(?: +# (\w+))?")
_RELEASE = re.compile(r"^# torch version: (\d{1,3})\.(\d{1,3})", re.MULTILINE)
_TAG = re.compile(r"<[^<>]{0,400}>")


class _Mappings(msgspec.Struct):
    kernels: dict[str, list[str]] = msgspec.field(name="cppCodeToPost")


def _companion_in(source: Source) -> GeneratedCode | Provenance | None:
    text = source.text
    if '"cppCodeToPost"' in text:
        try:
            return Provenance(msgspec.json.decode(text, type=_Mappings).kernels)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return None
    if "async_compile" in text and text[:100].lstrip().startswith("<pre"):  # tlparse highlights generated code.
        source = Source.from_clean_text(source.name, html.unescape(_TAG.sub("", text)))
    return GeneratedCode(source.text, source.name) if wrapper.recognises(source) else None


# It is asked before the readers of graphs, as generated code can quote one, in a comment or to test a kernel against.
@reader(lambda source: ".unmet_dependencies =" not in source.text and _companion_in(source), takes="text", order=5)
def read_companion(source: Source) -> Iterator[GeneratedCode | Provenance]:
    if companion := _companion_in(source):
        yield companion


def _may_have_hints(source: Source) -> bool:
    return "create_symbol s" in source.text or "reader.symint(" in source.text or "# torch version" in source.text


@reader(_may_have_hints, takes="text", order=6, exclusive=False)
def read_hints(source: Source) -> Iterator[Hints]:
    """Finds the values of symbolic sizes in TORCH_LOGS=dynamic, and in the example inputs of fx_graph_runnable.py."""
    values = {symbol: int(value) for symbol, value in _CREATED_SYMBOL.findall(source.text)}
    for value, expression, name in _SYMBOLIC_INPUT.findall(source.text):
        if expression or name:
            values[expression or name] = int(value)
    release = _RELEASE.search(source.text)
    if values or release:
        yield Hints(values, (int(release[1]), int(release[2])) if release else None)
