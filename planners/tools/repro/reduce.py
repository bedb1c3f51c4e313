"""Reduces any finding that concerns nodes, by asking the pass that made it after every cut."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from fxlens.inference.stale import with_implied_types
from fxlens.model import Bundle, Graph
from fxlens.model.stages import Stages
from fxlens.model.walks import subgraph_at
from planners.analysis import Analysis
from planners.dependency.why import explain
from planners.facts.placements import with_known_placements
from planners.findings import Finding
from planners.tools.repro.anonymise import Anonymiser
from planners.tools.repro.cut import cut, returning_its_ends, with_fewer_inputs
from planners.tools.repro.minimise import minimise
from planners.tools.repro.oracle import Oracle

_ORDER_RULES = ("cycle", "self-loop", "use-before-def", "dangling-input", "partition-cycle")
_SECONDS = 30.0


class NoRepro(Exception):
    """No repro can be made. The message is one plain sentence that says why."""


class Repro(Struct):
    bundle: Bundle
    """The first graph holds the finding, unless the fault is a change from the stage before, which then is first."""
    position: int
    finding: Finding
    """As the pass reports it for the reduced bundle."""
    nodes_before: int
    minimal: bool
    """No single node can go. False if the search ran out of time."""

    @property
    def graph(self) -> Graph:
        return self.bundle.graphs[self.position]


def reproduce(bundle: Bundle, analysis: Analysis, position: int, finding: Finding, anonymous: bool = False) -> Repro:
    """Cuts a finding down to a small repro. `position` is that of the graph that holds the finding."""
    if not finding.nodes:
        raise NoRepro(f"{finding.rule} concerns no node, so there is no graph to cut down.")
    for graphs, holder, wanted in _starting_points(bundle, analysis, position, finding):
        if oracle := Oracle.of(graphs, holder, wanted):
            break
    else:
        raise NoRepro(f"{finding.rule} does not show in this graph taken alone, so it cannot be cut down.")
    small, minimal = _smallest(graphs, _seeds(graphs[holder], wanted), oracle)
    small = _polished(small, wanted, oracle)
    found = oracle.find(small)
    if found and anonymous:
        anonymiser = Anonymiser(small)
        small = [anonymiser.graph(graph) for graph in small]
        found = oracle.find_renamed(small, [anonymiser.alias(name) for name in found.nodes])
    if found is None:
        raise NoRepro(f"{finding.rule} depends on a name, and does not show once the names are replaced.")
    return Repro(Bundle(small, "repro"), holder, found, len(bundle.graphs[position].nodes), minimal)


def _seeds(graph: Graph, finding: Finding) -> set[str]:
    """Returns the nodes that every repro must keep."""
    if finding.rule == "cycle" and (why := explain(graph, finding)) and why.length == len(why.loop):
        return {step.user for step in why.loop}
    if finding.rule == "partition-cycle" and not finding.subgraph and (why := explain(graph, finding)):
        return {(step.user_members or [step.user])[0] for step in why.loop}
    return set() if finding.subgraph else set(finding.nodes)


def _smallest(graphs: list[Graph], seeds: set[str], oracle: Oracle) -> tuple[list[Graph], bool]:
    def cut_to(names: set[str]) -> list[Graph]:
        return [
            cut(graph, [at for name in names if (at := graph.index.position.get(name)) is not None]) for graph in graphs
        ]

    names, minimal = minimise(graphs, seeds, lambda names: oracle.find(cut_to(names)) is not None, _SECONDS)
    small = cut_to(names)
    return small if oracle.find(small) else graphs, minimal


def _polished(graphs: list[Graph], finding: Finding, oracle: Oracle) -> list[Graph]:
    """Applies each simplification that leaves the finding in place."""
    polishes: list[Callable[[Graph], Graph]] = [returning_its_ends]
    if finding.rule in _ORDER_RULES:
        polishes.append(lambda graph: with_fewer_inputs(graph, finding.nodes))
    for polish in polishes:
        if oracle.find(polished := [polish(graph) if graph.nodes else graph for graph in graphs]):
            graphs = polished
    return graphs


def _starting_points(
    bundle: Bundle, analysis: Analysis, position: int, finding: Finding
) -> Iterator[tuple[list[Graph], int, Finding]]:
    """Yields sets of graphs that may show the finding, the smallest first.

    With each come the position of the graph that holds the finding, and the finding as it reads there.
    """

    def known(at: int) -> Graph:
        return with_known_placements(bundle.graphs[at], analysis.graphs[at].details.get("sharding"))

    places = [finding.graphs or [position]]
    stages = Stages(bundle)
    if not finding.graphs and (before := stages.previous(position)) is not None:
        places.append([before, position])
    for chosen in places:
        graphs, holder = [known(at) for at in chosen], 0 if finding.graphs else len(chosen) - 1
        if stages.are_versions and holder:
            graphs = _as_stages(*graphs)
        if finding.subgraph:
            yield [_lifted(graph, finding.subgraph) for graph in graphs], holder, replace(finding, subgraph=())
        yield graphs, holder, finding


def _as_stages(before: Graph, after: Graph) -> list[Graph]:
    """Records that one version follows the other, which their nodes no longer show once they are cut."""
    after = replace(with_implied_types(before, after), after_pass="the pass", origin=before.origin)
    return [replace(before, after_pass="the earlier passes"), after]


def _lifted(graph: Graph, path: tuple[str, ...]) -> Graph:
    """Returns a subgraph as a graph of its own, with the facts of the graph around it."""
    try:
        body = subgraph_at(graph, path)
    except KeyError:
        return graph
    return replace(graph, nodes=body.nodes, subgraphs=body.subgraphs, modules=graph.modules | body.modules)
