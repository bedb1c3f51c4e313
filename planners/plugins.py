"""The plug-ins pass: runs the rules that were registered outside this package, and distrusts what they yield."""

import logging
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from fxlens.model import Bundle, Graph
from fxlens.model.walks import bodies_with_facts, subgraph_at
from fxlens.plugins import PLUGIN_ERRORS, described, installed_plugins
from planners.findings import NAME_CLASHES, RULES, Finding, Gap, NotChecked, PassResult, Rule

PASS_NAME = "plug-ins"
_log = logging.getLogger(__name__)


def outside_rules() -> list[Rule]:
    installed_plugins()
    return sorted((each for each in RULES.values() if not each.is_built_in), key=lambda each: (each.order, each.name))


def problems() -> list[str]:
    """Says which plug-ins could not be imported, and which rules were dropped for their name."""
    return [*installed_plugins().failures, *NAME_CLASHES]


def check(graph: Graph) -> PassResult:
    applicable = [each for each in outside_rules() if each.applies_to(graph)]
    result = PassResult(skipped=not applicable)
    rules = [each for each in applicable if not _spans_graphs(each)]
    for path, body in bodies_with_facts(graph) if rules else ():
        for each in rules:
            result.add(_run(each, body, path))
    return result


def check_bundle(bundle: Bundle, results: list[PassResult]) -> PassResult:
    spanning = PassResult(not_checked=[NotChecked(PASS_NAME, problem, kind=Gap.FAILED) for problem in problems()])
    for each in filter(_spans_graphs, outside_rules()):
        if graphs := [graph for graph in bundle.graphs if each.applies_to(graph)]:
            spanning.add(_run(each, replace(bundle, graphs=graphs), ()))
    return spanning


def _spans_graphs(rule: Rule) -> bool:
    return rule.needs == ("bundle",)


def _run(rule: Rule, subject: Graph | Bundle, path: tuple[str, ...]) -> PassResult:
    result = PassResult()
    try:
        for finding in _findings(rule, subject):
            finding.subgraph = path + finding.subgraph
            result.findings.append(finding)
    except PLUGIN_ERRORS as error:
        _log.debug("The rule %s failed", rule.name, exc_info=True)
        reason = f"The rule {rule.name} of {rule.module} failed: {described(error)}"
        result.not_checked.append(NotChecked(PASS_NAME, reason, kind=Gap.FAILED))
    return result


def _findings(rule: Rule, subject: Graph | Bundle) -> Iterator[Finding]:
    """Raises for a finding that the page or a report could not show."""
    for found in rule.function(subject):
        if not isinstance(found, Finding):
            raise TypeError(f"it must yield findings, not {type(found).__name__}.")
        finding = msgspec.json.decode(msgspec.json.encode(found), type=Finding)  # Checks each field's type.
        if finding.rule not in RULES:
            raise ValueError(f"its finding names the rule {finding.rule}, which is not registered.")
        if isinstance(subject, Graph):
            finding.graphs, holder = [], subject
        elif finding.graphs and all(0 <= at < len(subject.graphs) for at in finding.graphs):
            holder = subject.graphs[finding.graphs[0]]
        else:
            raise ValueError("its finding must give `graphs`, as places in `bundle.graphs`.")
        known = subgraph_at(holder, finding.subgraph).index.position
        for name in (*finding.nodes, *(end for edge in finding.edges for end in (edge.producer, edge.user))):
            if name not in known:
                raise ValueError(f"its finding names {name}, which is not a node of the graph.")
        yield finding
