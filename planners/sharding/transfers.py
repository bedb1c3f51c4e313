"""Prices the redistributions of a graph."""

from collections.abc import Iterator

from fxlens.model import Graph, Mesh
from fxlens.model.placements import concrete_shape
from fxlens.model.sizes import format_bytes, value_bytes
from fxlens.model.walks import subgraph_at
from fxlens.settings.sharding import records_placements
from planners.facts.collectives import collectives_of
from planners.facts.placements.collective_costs import bytes_sent, collective_inputs
from planners.facts.placements.questions import Move
from planners.facts.placements.verdicts import Propagation, Verdict
from planners.facts.provenance import users_line_near
from planners.sharding.repeats import module_near
from planners.sharding.results import Transfer


def transfers_of(
    propagation: Propagation, verdict: Verdict, moves: tuple[Move, ...] | None = None
) -> Iterator[Transfer]:
    graph, mesh = propagation.graph, verdict.mesh
    values = filter(None, map(propagation.known.value, verdict.operands))
    guessed = propagation.known.sizes.stand_ins and any(concrete_shape(value, graph.dims) is None for value in values)
    for move in verdict.moves if moves is None else moves:
        for step, size in collective_inputs(move, mesh.shape if mesh else (2,) * len(move.target)):
            assert step.collective is not None
            size = None if mesh is None or guessed else size
            ranks = mesh.shape[step.mesh_dim] if mesh else None
            yield Transfer(
                verdict.node.name,
                verdict.cause,
                step.collective,
                verdict.moved_value(move) or f"an operand of {move.op}",
                f"{step.source} → {step.target}",
                (mesh or Mesh(())).dim_name(step.mesh_dim),
                size,
                None if size is None or ranks is None else bytes_sent(step.collective, size, ranks),
                ranks,
                module_near(graph, verdict.node),
                source=users_line_near(graph, verdict.node),
            )


def plain_transfers(graph: Graph) -> Iterator[Transfer]:
    """Yields the collectives that are nodes: written by hand, or left by DTensor in the graphs after Dynamo's."""
    collectives = collectives_of(graph)
    is_as_written = graph.stage in ("dynamo", "pre_grad") or (bool(collectives) and records_placements(graph))
    sizes = {one.group: one.signature.group_size for one in collectives if one.group and one.signature.group_size}
    for one in collectives:
        body = subgraph_at(graph, one.subgraph)
        parts = [value_bytes(value, body.dims) for value in one.inputs]
        size = sum(part or 0 for part in parts) if parts and None not in parts else None
        ranks = one.signature.group_size or (one.splits and len(one.splits[0])) or sizes.get(one.group or "")
        ranks = ranks or (graph.mesh.size if graph.mesh and len(graph.mesh.shape) == 1 else None)
        is_even = not one.splits or len(set(one.splits[1])) == 1
        yield Transfer(
            one.node,
            "written" if is_as_written else "unknown",
            one.signature.op,
            one.inputs[0].name if len(one.inputs) == 1 else one.payload,
            "",
            f"group {one.group or '?'}",
            size,
            bytes_sent(one.signature.op, size, ranks) if size is not None and ranks and is_even else None,
            ranks or None,
            body.index.node(one.node).module,
            one.subgraph,
            users_line_near(body, body.index.node(one.node)),
            one.group,
        )


def described(transfer: Transfer) -> str:
    sent = "" if transfer.sent_bytes is None else f", {format_bytes(transfer.sent_bytes)} sent by each rank"
    return f"{transfer.collective} of {transfer.value} over {transfer.over} ({transfer.change}){sent}"
