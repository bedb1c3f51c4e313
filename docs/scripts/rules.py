"""Writes docs/reference/rules.md from the rules' docstrings: `python -m docs.scripts.rules`."""

import textwrap
from pathlib import Path

from planners.analysis import all_rules

PAGE = Path(__file__).parents[1] / "reference" / "rules.md"
_INTRODUCTION = """\
# Rules

Look a finding up here by the name in its brackets, as in `error [cycle]`. An **error** is a wrong result, a crash or a
hang, and fails `fxlens check`. A **warning** is wasteful or likely wrong. **Info** may well be intended.

<!-- Made from the rules' docstrings by `python -m docs.scripts.rules`. -->"""


def page() -> str:
    sections = [_INTRODUCTION]
    for rule in sorted(all_rules().values(), key=lambda rule: (rule.severity.order, rule.name)):
        first, *others = (" ".join(paragraph.split()) for paragraph in rule.help.split("\n\n"))
        paragraphs = [f"*{rule.severity.capitalize()}.* {first}", *others]
        sections += [f"## {rule.name}", *(textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
