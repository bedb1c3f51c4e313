"""What a pass reports, and the rules that find it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from functools import wraps
from inspect import cleandoc, signature
from typing import Any, ParamSpec, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Graph, SourceLine
from fxlens.plugins import described, import_modules_of

_log = logging.getLogger(__name__)


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def order(self) -> int:
        """The sort key that puts the worst severity first."""
        return list(Severity).index(self)


class MarkedEdge(Struct, frozen=True):
    """An edge to highlight, between two nodes. It need not be an edge of the graph: a missing sync is not."""

    producer: str
    user: str
    label: str = ""


class Finding(Struct, omit_defaults=True):
    rule: str
    severity: Severity
    nodes: list[str]
    message: str
    """One sentence on what is wrong. Like every text here it is plain, not Markdown."""
    evidence: list[str] = []
    fix: str = ""
    edges: list[MarkedEdge] = []
    subgraph: tuple[str, ...] = ()
    """The keys that lead from the graph to the subgraph that holds `nodes`."""
    graphs: list[int] = []
    """For a finding that spans graphs: their places in the bundle. The first holds `nodes`."""
    ranks: list[int] = []
    """The ranks to look at. Those that only wait for them are not among them."""
    sources: list[SourceLine] = []
    """Lines of the user's code that no node stands for, such as where a stalled rank is."""
    cause: str = ""
    """A key, never shown, that tells apart the ways in which one rule can fire at the same nodes. A repro keeps it."""

    @classmethod
    def at(cls, nodes: list[str], message: str, *more: Any, **fields: Any) -> Self:
        """Makes a finding from the fields that follow `severity`. The `rule` decorator fills in the first two."""
        return cls("", Severity.ERROR, nodes, message, *more, **fields)


def in_subgraph(path: tuple[str, ...], findings: Iterable[Finding]) -> list[Finding]:
    """Marks findings as lying in the subgraph at `path`, which a rule that sees one body does not know."""
    return [replace(finding, subgraph=path) for finding in findings]


class Gap(StrEnum):
    """Why something was not checked. Every kind but the first makes the result incomplete."""

    NO_FACTS = "no_facts"
    """There was nothing to check, as in a graph without placements."""
    FAILED = "failed"
    """A pass or a rule raised or was stopped, or a plug-in could not be loaded."""
    CAP = "cap"
    """The work was cut short at a limit, which `reason` names."""
    UNKNOWN_OP = "unknown_op"
    """An op may communicate, wait or write, and fxlens does not know how."""
    NOT_COMPARED = "not_compared"
    """Graphs or runs may be ranks of one job, and could not be held against one another."""


class NotChecked(Struct):
    """What a pass left out. `reason` says why, and what to upload or type in."""

    pass_name: str
    reason: str
    subject: str | None = None
    """What went unchecked, if that is one whole job of a pass that has several."""
    kind: Gap = Gap.NO_FACTS

    @property
    def hides_fault(self) -> bool:
        return self.kind is not Gap.NO_FACTS


class PassResult(Struct):
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    details: Any = None
    """The pass's own tables, as picklable data free of torch objects."""
    skipped: bool = False
    """The pass does not apply, as most do not to a run. That counts neither as checked nor as a gap."""
    supersedes: list[Finding] = []
    """Findings of an earlier pass that one of these explains, and that are therefore not shown."""

    @property
    def figures(self) -> Any:
        """The name under which the first release offered `details`."""
        return self.details

    def add(self, other: "PassResult") -> None:
        """Takes over the findings of `other`, and what it could not check unless that is already said."""
        self.findings += other.findings
        self.not_checked += [gap for gap in other.not_checked if gap not in self.not_checked]


class Rule(Struct, frozen=True):
    name: str
    severity: Severity
    help: str
    function: Callable[..., Iterable[Any]] = tuple
    module: str = ""
    needs: tuple[str, ...] = ()
    """The names of the function's parameters, which say what a pass must hand it."""
    order: int = 0
    runs: bool = False
    """It is given runs as well as compiled graphs."""

    def applies_to(self, graph: Graph) -> bool:
        return self.runs or graph.run is None

    @property
    def is_built_in(self) -> bool:
        return self.module.startswith("planners.")


RULES: dict[str, Rule] = {}
NAME_CLASHES: list[str] = []
"""One sentence for each rule that was dropped because another has its name."""
_Facts = ParamSpec("_Facts")
_Yielded = TypeVar("_Yielded")


def rule(
    name: str, severity: Severity, *, order: int = 0, runs: bool = False
) -> Callable[[Callable[_Facts, Iterable[_Yielded]]], Callable[_Facts, Iterator[_Yielded]]]:
    """Registers a rule, and gives its name and severity to each finding that it makes with `Finding.at`.

    The function's docstring is the help that users see. Among the findings of one pass and severity, those of the
    rule with the lower `order` are listed first, so that a cause can stand before its consequences. A rule sees
    a run, such as a memory snapshot, only with `runs=True`.
    """
    severity = Severity(severity)

    def register(function: Callable[_Facts, Iterable[_Yielded]]) -> Callable[_Facts, Iterator[_Yielded]]:
        @wraps(function)
        def stamping(*args: _Facts.args, **kwargs: _Facts.kwargs) -> Iterator[_Yielded]:
            for found in function(*args, **kwargs) or ():
                if isinstance(found, Finding) and not found.rule:
                    found.rule, found.severity = name, severity
                yield found

        needs = tuple(each.name for each in signature(function).parameters.values() if each.default is each.empty)
        module = function.__module__ or ""
        new = Rule(name, severity, cleandoc(function.__doc__ or ""), stamping, module, needs, order, runs)
        old = RULES.get(name)
        if old and old.module != new.module:
            # Which of the two is imported first depends on the upload, so a built-in rule wins either way.
            kept, dropped = (new, old) if new.is_built_in else (old, new)
            NAME_CLASHES.append(f"The rule {name} of {dropped.module} did not run: {kept.module} has one of that name.")
            new = kept
        RULES[name] = new
        return stamping

    return register


def run_rules(package: str, path: tuple[str, ...] = (), /, **facts: Any) -> PassResult:
    """Runs each rule of a pass's package whose parameters are all among `facts`, on the body at `path`.

    A rule that raises is reported as not checked, and the others still run.
    """
    import_modules_of(package)
    own = [each for each in RULES.values() if each.module.startswith(f"{package}.")]
    result = PassResult()
    for each in sorted(own, key=lambda each: (each.order, each.name)):
        if facts.keys() >= set(each.needs) and ("graph" not in facts or each.applies_to(facts["graph"])):
            try:
                for finding in each.function(*(facts[need] for need in each.needs)):
                    finding.subgraph = path
                    result.findings.append(finding)
            except Exception as error:
                _log.debug("The rule %s failed", each.name, exc_info=True)
                reason = f"The rule {each.name} failed, which is a bug in fxlens: {described(error)}"
                result.not_checked.append(NotChecked(package.split(".")[1], reason, kind=Gap.FAILED))
    return result
