"""`check` as a function."""

import difflib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fxlens.errors import Unreadable
from fxlens.settings import Settings
from planners.analysis import all_rules
from planners.plugins import problems
from viewer.api.inputs import AnyPath, Input, document_of
from viewer.report.baseline import Known, read_baseline
from viewer.report.outcome import Outcome
from viewer.service.document import Document
from viewer.text.parsing import parse_budget


def check(
    upload: Input | Document,
    *,
    settings: Settings | None = None,
    select: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    baseline: AnyPath | Counter[Known] | None = None,
    max_peak: int | str | None = None,
    strict: bool = False,
) -> Outcome:
    """Runs every pass, as `fxlens check` does.

    `select` and `ignore` name rules, `baseline` is a file from `--write-baseline`, and `max_peak` is a number of bytes
    or a size such as "20GiB". With `strict`, a result that is not `complete` fails. Findings raise nothing: the
    result's `failed` says whether the command would exit with another status than 0.
    """
    selected, ignored = _rule_names("--select", select), _rule_names("--ignore", ignore)
    budget = parse_budget(max_peak)
    known = baseline if baseline is None or isinstance(baseline, Counter) else read_baseline(Path(baseline))

    def wanted(rule: str) -> bool:
        return (not selected or rule in selected) and rule not in ignored

    return Outcome.of(document_of(upload, settings), wanted, known, budget, strict)


def _rule_names(flag: str, words: str | Iterable[str]) -> set[str]:
    """Parses a list of rule names. A misspelt name is an error: under --select it would pass every graph."""
    text = words if isinstance(words, str) else ",".join(words)
    names = {name.strip() for name in text.split(",")} - {""}
    rules = sorted(all_rules()) if names else []
    for name in sorted(names.difference(rules)):
        close = difflib.get_close_matches(name, rules, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The rules are {', '.join(rules)}."
        raise Unreadable(flag, " ".join([f"there is no rule {name!r}.", hint, *problems()]))
    return names
