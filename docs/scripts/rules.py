"""Writes docs/reference/rules.md from the rules' docstrings: `python -m docs.scripts.rules`."""

import textwrap
from pathlib import Path

from planners.analysis import all_rules

PAGE = Path(__file__).parents[1] / "reference" / "rules.md"
_INTRODUCTION = """\
# Rules

An **error** is a wrong result, a crash or a hang. A **warning** is wasteful or likely wrong. Only errors fail
`fxlens check`. The page shows the same texts under "About this rule".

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
