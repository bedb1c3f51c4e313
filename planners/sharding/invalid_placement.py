from collections.abc import Iterator

from fxlens.model.placements import placement_fault
from fxlens.model.sizes import format_type
from planners.facts.placements.verdicts import Propagation, spelled
from planners.findings import Finding, MarkedEdge, Severity, rule

_FIX = "Give it one placement for each mesh dimension, and shard only dimensions that it has."


@rule("invalid-placement", Severity.ERROR, order=1)
def invalid_placement(propagation: Propagation) -> Iterator[Finding]:
    """A placement does not fit its tensor or its mesh: it shards a dimension that the tensor lacks, or there are
    more or fewer placements than mesh dimensions.

    Why it matters: no rank can work out its shard, so the program raises, or a later pass reads the wrong sizes.

    Fix: find the pass that changed the tensor's dimensions, or its mesh, and kept the old placements. If every
    tensor is reported, check --mesh.
    """
    graph, faults, placements = propagation.graph, propagation.meshes.faults, propagation.known.placements
    reported = set()
    for node, value in propagation.meshes.placed if faults else ():
        inherited = any(edge.value in faults and placements[edge.value] == value.placements for edge in node.reads)
        if value.name not in faults or inherited or node.name in reported:
            continue
        reported.add(node.name)
        inputs = [edge.value for edge in node.reads if edge.value in placements]
        mesh = value.mesh or graph.mesh
        yield Finding.at(
            [node.name],
            f"{value.name} is recorded as {spelled(value.placements)}, but {faults[value.name]}.",
            [f"{value.name} is {format_type(value)}" + (f", on the mesh {mesh}." if mesh else ".")]
            + [f"Its input {name} is {spelled(placements[name])}." for name in inputs],
            _FIX,
            [propagation.edge(name, node.name, spelled(placements[name])) for name in inputs]
            + [MarkedEdge(node.name, user.name, spelled(value.placements)) for user in propagation.users(node.name)],
        )
    yield from _wanted_by_plan(propagation, reported)


def _wanted_by_plan(propagation: Propagation, reported: set[str]) -> Iterator[Finding]:
    mesh = propagation.graph.mesh
    if mesh is None:
        return
    for node in propagation.graph.nodes:
        for edge in (node.sharding and node.sharding.inputs) or ():
            tensor = propagation.known.tensor(edge.name)
            if not (tensor and edge.wanted) or node.name in reported or edge.name in propagation.meshes.faults:
                continue
            if fault := placement_fault(edge.wanted, len(tensor.shape), len(mesh.shape)):
                reported.add(node.name)
                message = f"{node.name} takes {edge.name} as {spelled(edge.wanted)}, but {fault}."
                edges = [propagation.edge(edge.name, node.name, spelled(edge.wanted))]
                yield Finding.at([node.name], message, fix=_FIX, edges=edges, cause=f"input {edge.name}")
