"""The streams pass: which accesses nothing orders, and which syncs order nothing."""

from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.model.walks import bodies_with_facts
from fxlens.ops import FUNCTIONALISED, declaration_of, op_keys
from fxlens.ops.kinds import is_distributed, is_sync
from fxlens.wording import listed
from planners.facts.devices import HOST, NO_DEVICES, device_use, is_accelerator
from planners.facts.happens_before.steps import HOST_LANE, Work
from planners.facts.happens_before.unwrapping import opened_bodies
from planners.facts.happens_before.walk import Ordering, ordering_of
from planners.findings import NotChecked, PassResult, run_rules
from planners.streams.lanes import lanes_of


def check(graph: Graph) -> PassResult:
    result = PassResult()
    reasons: list[str] = []
    wrapped: set[tuple[str, ...]] = set()
    for path, body in bodies_with_facts(graph):
        if path not in wrapped and (ordering := ordering_of(body)):
            wrapped.update((*path, key) for key in opened_bodies(body, ordering.graph))
            result.add(run_rules(__name__, path, graph=body, ordering=ordering))
            reasons += _gaps(ordering)
    outer = ordering_of(graph)
    if not device_use(graph).recorded:
        reasons.insert(0, f"Host reads were not checked. {NO_DEVICES}" if outer else NO_DEVICES)
    result.not_checked += [NotChecked("streams", reason) for reason in dict.fromkeys(reasons)]
    result.details = lanes_of(outer) if outer else None
    return result


def _gaps(ordering: Ordering) -> Iterator[str]:
    graph = ordering.graph
    use = device_use(graph)
    if graph.kind == "scheduler" and any(map(is_sync, use.targets)):
        yield "A scheduler graph does not say on which stream a kernel runs. Open the post-grad graph for races."
    if storages := [clash.storage for clash in ordering.undecided]:
        yield f"Two streams use slices of {listed(storages)} whose places are unknown."
    if HOST not in use.recorded or not any(map(is_accelerator, use.recorded)):
        return
    launches = (
        graph.nodes[step.position] for step in ordering.steps if isinstance(step, Work) and step.lane != HOST_LANE
    )
    undeclared = {
        op_keys(node)[0]
        for node in launches
        if graph.kind == "fx"
        and any(use.of.get(name) == HOST for name in (node.name, *(edge.value for edge in node.reads)))
        and not (use.effect(node) or is_distributed(node.target) or declaration_of(node, graph.declarations))
        and node.target not in FUNCTIONALISED
    }
    if undeclared:
        ops = listed(sorted(undeclared))
        yield f"The graph does not say what host memory {ops} may write. Declare that with writes."
