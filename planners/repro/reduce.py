"""Reduces any finding that concerns nodes, by asking the pass that made it after every cut."""

import importlib
import re
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Bundle, Graph
from planners.analysis import PASSES, Analysis
from planners.dependency.structure import subgraph_at
from planners.dependency.why import explain
from planners.findings import Finding, Severity
from planners.known_placements import with_known_placements
from planners.repro.anonymise import Anonymiser
from planners.repro.cut import cut, returning_its_ends, with_fewer_inputs
from planners.repro.minimise import minimise
from planners.stages import Stages

ORDER_RULES = ("cycle", "self-loop", "use-before-def", "dangling-input")
_FIGURES = re.compile(r"\b\d[\d,.]*(?:st|nd|rd|th|\s?[KMGT]?i?B\b|%)?")
SECONDS = 30.0


class NoRepro(Exception):
    """Its text is one plain sentence."""


class Repro(Struct):
    bundle: Bundle
    """The first graph holds the finding, unless the fault is a change from the stage before, which then leads."""
    position: int
    finding: Finding
    """As the pass reports it for the reduced bundle."""
    nodes_before: int
    minimal: bool
    """No single node can go. False if the search ran out of time."""

    @property
    def graph(self) -> Graph:
        return self.bundle.graphs[self.position]


def reproduce(
    bundle: Bundle,
    analysis: Analysis,
    position: int,
    finding: Finding,
    anonymous: bool = False,
    seconds: float = SECONDS,
) -> Repro:
    """`position` is the graph that holds the finding."""
    if not finding.nodes:
        raise NoRepro(f"{finding.rule} concerns no node, so there is no graph to cut down.")
    for graphs, holder, wanted in _starting_points(bundle, analysis, position, finding):
        if oracle := _Oracle.of(graphs, holder, wanted):
            break
    else:
        raise NoRepro(f"{finding.rule} does not show in this graph taken alone.")
    seeds = set() if wanted.subgraph else set(wanted.nodes)
    if wanted.rule == "cycle" and (why := explain(graphs[holder], wanted)) and why.length == len(why.loop):
        seeds = {step.user for step in why.loop}

    def cut_to(names: set[str]) -> list[Graph]:
        return [
            cut(graph, [at for name in names if (at := graph.index.position.get(name)) is not None]) for graph in graphs
        ]

    names, minimal = minimise(graphs, seeds, lambda names: oracle.find(cut_to(names)) is not None, seconds)
    small = cut_to(names)
    small = small if oracle.find(small) else graphs
    polishes: list[Callable[[Graph], Graph]] = [returning_its_ends]
    if wanted.rule in ORDER_RULES:
        polishes.append(lambda graph: with_fewer_inputs(graph, wanted.nodes))
    for polish in polishes:
        if oracle.find(polished := [polish(graph) if graph.nodes else graph for graph in small]):
            small = polished
    found = oracle.find(small)
    if found and anonymous:
        anonymiser = Anonymiser(small)
        small = [anonymiser.graph(graph) for graph in small]
        found = oracle.find_renamed(small, [anonymiser.alias(name) for name in found.nodes])
    if found is None:
        raise NoRepro(f"{finding.rule} depends on a name, and does not show once the names are replaced.")
    return Repro(Bundle(small, "repro"), holder, found, len(bundle.graphs[position].nodes), minimal)


def _starting_points(
    bundle: Bundle, analysis: Analysis, position: int, finding: Finding
) -> Iterator[tuple[list[Graph], int, Finding]]:
    """Sets of graphs that may show the finding, the smallest first; which of them holds it; and how it reads there."""

    def known(at: int) -> Graph:
        return with_known_placements(bundle.graphs[at], analysis.graphs[at])

    places = [finding.graphs or [position]]
    if not finding.graphs and (before := Stages(bundle).previous(position)) is not None:
        places.append([before, position])
    for chosen in places:
        graphs, holder = [known(at) for at in chosen], 0 if finding.graphs else len(chosen) - 1
        if finding.subgraph:
            yield [_lifted(graph, finding.subgraph) for graph in graphs], holder, replace(finding, subgraph=())
        yield graphs, holder, finding


def _lifted(graph: Graph, path: tuple[str, ...]) -> Graph:
    """A body as a graph of its own, with the facts of the graph around it."""
    try:
        body = subgraph_at(graph, path)
    except KeyError:
        return graph
    return replace(graph, nodes=body.nodes, subgraphs=body.subgraphs, modules=graph.modules | body.modules)


class _Oracle:
    """Says whether some graphs have the wanted finding, for the same reason, and no error that the original lacks."""

    def __init__(self, pass_name: str, holder: int, wanted: Finding) -> None:
        self._pass = importlib.import_module(f"planners.{pass_name}")
        self._holder = holder
        self._wanted = wanted
        self._old_errors: set[tuple[str, str]] = set()

    @classmethod
    def of(cls, graphs: list[Graph], holder: int, wanted: Finding) -> "_Oracle | None":
        for name in PASSES:
            oracle = cls(name, holder, wanted)
            findings = oracle._run(graphs)
            if same := oracle._named(findings, wanted.nodes):
                oracle._wanted = same
                oracle._old_errors = {(found.rule, node) for _, found in findings for node in found.nodes}
                return oracle
        return None

    def find(self, graphs: list[Graph]) -> Finding | None:
        findings = self._run(graphs)
        errors = [found for _, found in findings if found.severity is Severity.ERROR and found.nodes]
        if any((found.rule, found.nodes[0]) not in self._old_errors for found in errors):
            return None
        return next((found for at, found in findings if at == self._holder and self._is_wanted(found)), None)

    def find_renamed(self, graphs: list[Graph], names: list[str]) -> Finding | None:
        return self._named(self._run(graphs), names)

    def _named(self, findings: list[tuple[int, Finding]], names: list[str]) -> Finding | None:
        wanted = (self._holder, self._wanted.rule, set(names))
        return next((found for at, found in findings if (at, found.rule, set(found.nodes)) == wanted), None)

    def _is_wanted(self, found: Finding) -> bool:
        wanted = self._wanted
        if (found.rule, found.subgraph) != (wanted.rule, wanted.subgraph):
            return False
        if wanted.rule == "cycle":
            return set(found.nodes) <= set(wanted.nodes)
        # Positions, counts and sizes change with every cut. The words say whether the reason is the same.
        return found.nodes == wanted.nodes and _FIGURES.sub("", found.message) == _FIGURES.sub("", wanted.message)

    def _run(self, graphs: list[Graph]) -> list[tuple[int, Finding]]:
        try:
            results = [self._pass.check(graph) for graph in graphs]
            across = getattr(self._pass, "check_bundle", None)
            spanning = across(Bundle(graphs), results).findings if across else []
        except Exception:  # A cut that its pass cannot handle does not show the finding.
            return []
        own = [(at, found) for at, result in enumerate(results) for found in result.findings]
        return own + [(found.graphs[0] if found.graphs else 0, found) for found in spanning]
