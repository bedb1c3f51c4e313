"""Runs every pass over a bundle. The page, the terminal and the report all show this one result."""

import importlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from fxlens.model import Bundle, Graph
from planners.findings import RULES, Finding, NotChecked, PassResult, Rule
from planners.memory.profile import MemoryProfile

PASSES = ("dependency", "memory", "sharding", "streams", "devices", "workspace")
"""Subpackages, each with `check(graph) -> PassResult`, which also covers the graph's subgraphs.

One may add `check_bundle(bundle, results) -> PassResult`, where `results` are its own for each graph.
It returns the findings that span graphs, and may add evidence to those in `results`.
"""

_log = logging.getLogger(__name__)


class GraphAnalysis(Struct):
    findings: list[Finding] = []
    """The worst first."""
    not_checked: list[NotChecked] = []
    details: dict[str, Any] = {}
    """By pass."""

    @property
    def figures(self) -> dict[str, Any]:
        """The name under which the first release offered `details`."""
        return self.details

    @property
    def memory(self) -> MemoryProfile | None:
        profile: MemoryProfile | None = self.details.get("memory")
        return profile

    def add(self, pass_name: str, result: PassResult) -> None:
        self.findings = sorted([*self.findings, *result.findings], key=lambda finding: finding.severity.order)
        self.not_checked = [*self.not_checked, *result.not_checked]
        if result.details is not None:
            self.details = {**self.details, pass_name: result.details}


class PassOutcome(Struct):
    """One pass over a whole bundle."""

    name: str
    graphs: list[PassResult]
    spanning: PassResult


class Analysis(Struct):
    graphs: list[GraphAnalysis]
    """Lines up with the bundle's graphs."""
    spanning: GraphAnalysis
    """What concerns several graphs, such as ranks that disagree."""

    @classmethod
    def empty(cls, bundle: Bundle) -> "Analysis":
        return cls([GraphAnalysis() for _ in bundle.graphs], GraphAnalysis())

    def add(self, outcome: PassOutcome) -> None:
        for analysis, result in zip(self.graphs, outcome.graphs, strict=True):
            analysis.add(outcome.name, result)
        self.spanning.add(outcome.name, outcome.spanning)

    def all_findings(self) -> list[Finding]:
        return [finding for part in (*self.graphs, self.spanning) for finding in part.findings]


def run_pass(name: str, bundle: Bundle) -> PassOutcome:
    module = importlib.import_module(f"planners.{name}")
    results = [_guarded(name, module.check, graph) for graph in bundle.graphs]
    check_bundle = getattr(module, "check_bundle", None)
    spanning = _guarded(name, check_bundle, bundle, results) if check_bundle else PassResult()
    return PassOutcome(name, results, spanning)


def run_passes(bundle: Bundle) -> Iterator[PassOutcome]:
    """Yields each pass's outcome as soon as it is known."""
    return (run_pass(name, bundle) for name in PASSES)


def analyse(graphs: Bundle | Graph) -> Analysis:
    bundle = graphs if isinstance(graphs, Bundle) else Bundle([graphs])
    analysis = Analysis.empty(bundle)
    for outcome in run_passes(bundle):
        analysis.add(outcome)
    return analysis


def all_rules() -> dict[str, Rule]:
    for name in PASSES:
        importlib.import_module(f"planners.{name}")
    return dict(RULES)


def _guarded(pass_name: str, check: Callable[..., PassResult], *arguments: Any) -> PassResult:
    """A fault in one pass must not cost the user the findings of the others."""
    try:
        return check(*arguments)
    except Exception as error:
        _log.debug("The %s pass failed", pass_name, exc_info=True)
        reason = f"The pass failed, which is a bug in fxlens: {type(error).__name__}: {error}"
        return PassResult(not_checked=[NotChecked(pass_name, reason)])
