"""Runs every pass over a bundle. The page, the terminal and the report all show this one result."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Bundle, Graph
from fxlens.model.identifying import identified
from fxlens.plugins import described, import_modules_of, installed_plugins
from planners import dependency, devices, memory, plugins, ranks, sharding, streams, unexplained_crash, workspace
from planners.findings import RULES, Finding, Gap, NotChecked, PassResult, Rule, Severity
from planners.memory.profile import MemoryProfile
from planners.memory.runs.profile import RunMemory


class Pass(NamedTuple):
    name: str
    check: Callable[[Graph], PassResult]
    """Checks one graph and its subgraphs."""
    check_bundle: Callable[[Bundle, list[PassResult]], PassResult] | None = None
    """Gets the pass's results for each graph, may add to them, and returns the findings that span graphs."""
    runs: bool = False
    """The pass is given runs too. Without this, it sees a bundle of the compiled graphs alone."""


def _ranks_and_sharding(bundle: Bundle, results: list[PassResult]) -> PassResult:
    """Runs both across graphs. Reports list the comparison of ranks under "sharding", and users filter by that name."""
    spanning = _guarded("sharding", ranks.compare_ranks, bundle)
    compared = spanning.details.graphs if spanning.details else ()
    spanning.add(_guarded("sharding", sharding.check_bundle, bundle, results, compared))
    return spanning


_BUILT_IN = (
    Pass("dependency", dependency.check, dependency.check_bundle),
    Pass("memory", memory.check, memory.check_bundle, runs=True),
    Pass("sharding", sharding.check, _ranks_and_sharding),
    Pass("ranks", ranks.check, ranks.compare_recorders, runs=True),
    Pass("streams", streams.check, runs=True),
    Pass("devices", devices.check, runs=True),
    Pass("workspace", workspace.check),
)
_PLUGINS = Pass(plugins.PASS_NAME, plugins.check, plugins.check_bundle, runs=True)
PASSES = tuple(each.name for each in _BUILT_IN)
"""The names of the built-in passes, in the order in which they run."""

_log = logging.getLogger(__name__)


class GraphAnalysis(Struct):
    findings: list[Finding] = []
    """The worst first."""
    not_checked: list[NotChecked] = []
    details: dict[str, Any] = {}
    """By pass."""
    skipped: list[str] = []
    """The passes that do not apply to this graph."""

    @property
    def figures(self) -> dict[str, Any]:
        """The name under which the first release offered `details`."""
        return self.details

    @property
    def memory(self) -> MemoryProfile | None:
        """The memory of a compiled graph. A run has `run_memory` instead."""
        profile = self.details.get("memory")
        return profile if isinstance(profile, MemoryProfile) else None

    @property
    def run_memory(self) -> RunMemory | None:
        memory = self.details.get("memory")
        return memory if isinstance(memory, RunMemory) else None

    def add(self, pass_name: str, result: PassResult) -> None:
        kept = [finding for finding in self.findings if finding not in result.supersedes]
        self.findings = sorted([*kept, *result.findings], key=lambda finding: finding.severity.order)
        self.not_checked = [*self.not_checked, *result.not_checked]
        if result.skipped:
            self.skipped = [*self.skipped, pass_name]
        if result.details is not None:
            self.details = {**self.details, pass_name: result.details}


class PassOutcome(Struct):
    """The results of one pass over a whole bundle."""

    name: str
    graphs: list[PassResult]
    spanning: PassResult


class Analysis(Struct):
    graphs: list[GraphAnalysis]
    """Lines up with the bundle's graphs."""
    spanning: GraphAnalysis
    """What concerns several graphs, such as ranks that disagree."""
    passes: list[str] = []
    """The names of the passes that have run."""
    stopped: str | None = None
    """Why the analysis ended before its last pass did, such as a worker that ran out of time."""

    @property
    def unfinished(self) -> list[str]:
        """The built-in passes that have not reported their end."""
        return [name for name in PASSES if name not in self.passes]

    @classmethod
    def empty(cls, bundle: Bundle) -> "Analysis":
        return cls([GraphAnalysis() for _ in bundle.graphs], GraphAnalysis())

    def add(self, outcome: PassOutcome) -> None:
        for analysis, result in zip(self.graphs, outcome.graphs, strict=True):
            analysis.add(outcome.name, result)
        self.spanning.add(outcome.name, outcome.spanning)
        self.passes = [*self.passes, outcome.name]

    def all_findings(self) -> list[Finding]:
        return [finding for part in (*self.graphs, self.spanning) for finding in part.findings]


def passes() -> Iterator[Pass]:
    """Yields the built-in passes, then that of the plug-ins if there are any. They are imported only by then."""
    yield from _BUILT_IN
    if plugins.problems() or plugins.outside_rules():
        all_rules()  # A name that a built-in rule has is only known to be taken once that is imported.
        yield _PLUGINS


def run_pass(name: Pass | str, bundle: Bundle) -> PassOutcome:
    """Runs the pass of that name. A `Pass` may be given in place of a name."""
    which = {each.name: each for each in (*_BUILT_IN, _PLUGINS)}[name] if isinstance(name, str) else name
    return _run(which, identified(bundle))


def _run(which: Pass, bundle: Bundle) -> PassOutcome:
    name, check, check_bundle, runs = which
    # Runs come last, so a graph has the same place in both bundles.
    seen = bundle if runs or not bundle.runs else replace(bundle, graphs=bundle.compiled_graphs)
    results = [_guarded(name, check, graph) for graph in seen.graphs]
    spanning = _guarded(name, check_bundle, seen, results) if check_bundle and results else PassResult()
    checked = iter(results)
    lined_up = [next(checked) if runs or graph.run is None else PassResult(skipped=True) for graph in bundle.graphs]
    return PassOutcome(name, lined_up, spanning)


def run_passes(bundle: Bundle) -> Iterator[PassOutcome]:
    """Yields each pass's outcome as soon as it is known."""
    bundle = identified(bundle)  # Once, so that the passes share what they derive from a graph.
    has_error = False
    for each in passes():
        outcome = _run(each, bundle)
        findings = (finding for result in (*outcome.graphs, outcome.spanning) for finding in result.findings)
        has_error = has_error or any(finding.severity is Severity.ERROR for finding in findings)
        yield outcome
    if not has_error and (crashes := list(unexplained_crash.unexplained_crash(bundle))):
        yield PassOutcome(
            unexplained_crash.PASS_NAME, [PassResult(skipped=True) for _ in bundle.graphs], PassResult(crashes)
        )


def analyse(graphs: Bundle | Graph) -> Analysis:
    bundle = graphs if isinstance(graphs, Bundle) else Bundle([graphs])
    analysis = Analysis.empty(bundle)
    for outcome in run_passes(bundle):
        analysis.add(outcome)
    return analysis


def all_rules() -> dict[str, Rule]:
    """Gives the built-in rules and those of plug-ins, by name."""
    for name in (*PASSES, "ranks.recorded", "memory.runs"):
        import_modules_of(f"planners.{name}")
    installed_plugins()
    return dict(RULES)


def _guarded(pass_name: str, check: Callable[..., PassResult], *arguments: Any) -> PassResult:
    """Runs a check so that a fault in one pass does not cost the user the findings of the others."""
    try:
        return check(*arguments)
    except Exception as error:
        _log.debug("The %s pass failed", pass_name, exc_info=True)
        reason = f"The pass failed, which is a bug in fxlens: {described(error)}"
        return PassResult(not_checked=[NotChecked(pass_name, reason, kind=Gap.FAILED)])
