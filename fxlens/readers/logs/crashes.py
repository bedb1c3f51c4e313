"""Finds in a log that a compile crashed, so that its healthy graphs are not taken for the whole story."""

import re

from fxlens.readers.source import Source

_WRAPPERS = ("exc.InductorError: ", "exc.BackendCompilerFailed: ")
_CAUSE = re.compile(r"(\w{0,80}(?:Error|Exception))\b(?:: *([^\n]{0,300}))?")
_REACH = 1000


def crash_notes(source: Source) -> list[str]:
    """Returns notes about a log's last crash. Its message comes last, where a share without source cuts it off."""
    text = source.decoded
    ends = [at + len(wrapper) for wrapper in _WRAPPERS if (at := text.rfind(wrapper)) >= 0]
    if not ends:
        return []
    # In a trace the message is inside a JSON string.
    found = _CAUSE.search(text[max(ends) : max(ends) + _REACH].replace("\\n", "\n").replace('\\"', '"'))
    cause = ": ".join(part.strip() for part in found.groups("") if part.strip()) if found else "an exception"
    advice = "PyTorch seldom logs the graph that it crashes on, and `fxlens run` records it."
    return [f"{source.name}: {advice} A compile failed with {cause}"]
