"""Judges a solver's plan, which says for every edge what the user wants."""

from fxlens.model import Graph, Mesh, Node
from fxlens.model.placements import normalised, placement_fault
from fxlens.model.sharding import Placements
from planners.facts.placements import oracle
from planners.facts.placements.meshes import Meshes
from planners.facts.placements.operands import Operands
from planners.facts.placements.oracle import stand_in_question
from planners.facts.placements.questions import Operand
from planners.facts.placements.verdicts import Contradiction, Propagation, Verdict


def is_plan(graph: Graph) -> bool:
    facts = graph.nodes[0].sharding if graph.nodes else None
    return graph.mesh is not None and facts is not None and facts.inputs is not None


def propagate_plan(graph: Graph, meshes: Meshes) -> Propagation:
    assert graph.mesh is not None
    known = Operands(graph, meshes.placed)
    propagation = Propagation(graph, meshes, known)
    believed = {
        edge.name: edge.source
        for node in graph.nodes
        for edge in (node.sharding and node.sharding.inputs) or ()
        if edge.source and normalised(edge.source) != normalised(known.placements.get(edge.name, edge.source))
    }
    for node in graph.nodes:
        if node.sharding and node.name in known.placements and node.name not in meshes.faults:
            verdict = _judged(node, graph.mesh, propagation)
            if node.name in believed and not verdict.contradictions:
                wrong = Contradiction(node.name, known.placements[node.name], believed[node.name])
                verdict = verdict._replace(contradictions=(wrong,), by_users=True)
            propagation.verdicts[node.name] = verdict
        elif node.sharding and node.reads and node.outputs and node.outputs[0].items:
            propagation.verdicts[node.name] = _judged(node, graph.mesh, propagation)
    return propagation


def _fits(placements: Placements | None, tensor: Operand, mesh: Mesh) -> bool:
    return placements is not None and not placement_fault(placements, len(tensor.shape), len(mesh.shape))


def _judged(node: Node, mesh: Mesh, propagation: Propagation) -> Verdict:
    edges = (node.sharding and node.sharding.inputs) or []
    operands: dict[str, Operand] = {}
    moves, taken = {}, []
    for edge in edges:
        tensor = propagation.known.tensor(edge.name)
        if tensor and edge.wanted and _fits(edge.wanted, tensor, mesh) and _fits(tensor.placements, tensor, mesh):
            operands[edge.name] = tensor
            taken.append(tensor._replace(placements=edge.wanted))
            move = oracle.move_to(tensor, edge.wanted, mesh.shape, list(operands).index(edge.name))
            moves[edge.name, edge.wanted] = move
    verdict = Verdict(node, operands, mesh, "planned", tuple(move for move in moves.values() if move.steps))
    if not edges or node.target == "operator.getitem":
        return verdict
    recorded = propagation.known.placements.get(node.name)
    question = stand_in_question(node, taken, mesh.shape) if recorded and len(taken) == len(edges) else None
    answer = question and oracle.best_answer(question, [recorded])
    if not (recorded and question and answer) or answer.refusal:
        propagation.skipped[node.name] = "the plan does not record its arguments"
        return verdict
    propagation.checked.add(node.name)
    result = answer.results[0] if answer.results else None
    if result and result.placements and oracle.contradicts(question, answer, [recorded]):
        as_taken = {edge.name: tensor for edge, tensor in zip(edges, taken, strict=True)}
        return verdict._replace(
            operands=as_taken, contradictions=(Contradiction(node.name, recorded, result.placements),)
        )
    return verdict
