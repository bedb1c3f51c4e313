"""The streams pass: accesses that race or come before their wait, and syncs that have no effect."""

from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.model.notes import NoteKind, typed
from fxlens.model.runs import COMPILED_CALL
from fxlens.model.scheduler import is_from_code
from fxlens.model.walks import bodies_with_facts, with_subgraphs
from fxlens.ops import FUNCTIONALISED, declaration_of, op_key, op_keys
from fxlens.ops.groups import TRITON_MUTATION
from fxlens.ops.kinds import is_distributed, is_sync, is_unlisted
from fxlens.wording import listed
from planners.facts.devices import HOST, NO_DEVICES, device_use, is_accelerator
from planners.facts.happens_before.steps import HOST_LANE, Work
from planners.facts.happens_before.unwrapping import opened_bodies
from planners.facts.happens_before.walk import MOST_COMPARED, Ordering, ordering_of
from planners.findings import Gap, NotChecked, PassResult, run_rules
from planners.streams.lanes import lanes_of

_UNSEEN_SYNCS = (
    "Some accesses look unordered, but the program uses torch.Stream or torch.Event, whose waits cannot be recorded. "
    "Use torch.cuda.Stream and torch.cuda.Event to have them checked."
)


def check(graph: Graph) -> PassResult:
    if is_from_code(graph) and any(note.kind is NoteKind.CUT_OFF for note in typed(graph.notes)):
        reason = "The lines that are missing from the generated code may hold waits and syncs."
        return PassResult(not_checked=[NotChecked("streams", reason)])
    if graph.run is not None and graph.run.source != "steps":
        return PassResult(skipped=True)
    result = PassResult()
    reasons: list[str] = []
    wrapped: set[tuple[str, ...]] = set()
    for path, body in bodies_with_facts(graph):
        if path not in wrapped and (ordering := ordering_of(body)):
            wrapped.update((*path, key) for key in opened_bodies(body, ordering.graph))
            result.add(run_rules(__name__, path, graph=body, ordering=ordering))
            reasons += _gaps(ordering)
            if ordering.capped:
                reason = f"Only the latest {MOST_COMPARED} unordered views of {listed(ordering.capped)} were compared."
                result.not_checked.append(NotChecked("streams", reason, kind=Gap.CAP))
    outer = ordering_of(graph)
    if graph.run is not None and graph.run.has_unseen_syncs and outer and (outer.races or outer.early_host_reads):
        result.findings = [finding for finding in result.findings if finding.rule == "missing-wait"]
        result.not_checked.append(NotChecked("streams", _UNSEEN_SYNCS, kind=Gap.UNKNOWN_OP))
    if not device_use(graph).recorded:
        reasons.insert(0, f"Host reads were not checked. {NO_DEVICES}" if outer else NO_DEVICES)
    result.not_checked += [NotChecked("streams", reason) for reason in dict.fromkeys(reasons)]
    result.not_checked += _unlisted_ops(graph)
    result.details = lanes_of(outer) if outer else None
    return result


def _unlisted_ops(graph: Graph) -> list[NotChecked]:
    bodies = [body for _, body in with_subgraphs(graph)]
    targets = {target for body in bodies for target in device_use(body).targets if is_unlisted(target)}
    ops = {
        op_key(node.target)
        for body in (bodies if targets else ())
        for node in body.nodes
        if node.target in targets and node.op not in ("placeholder", "get_attr", "call_module")
    }
    reason = (
        f"fxlens does not know how {listed(sorted(ops))} communicates, waits or writes, so faults there are missed."
    )
    return [NotChecked("streams", reason, kind=Gap.UNKNOWN_OP)] if ops else []


def _gaps(ordering: Ordering) -> Iterator[str]:
    graph = ordering.graph
    use = device_use(graph)
    if graph.kind == "scheduler" and any(map(is_sync, use.targets)):
        if graph.wrapper and any(node.stream for node in graph.nodes):
            yield "Here only the reuse of buffers across streams is checked. Open the post-grad graph for other races."
        else:
            yield (
                "Without its generated code, a scheduler graph does not show which buffers are reused across streams. "
                "Open the post-grad graph for other races."
            )
    if storages := [conflict.storage for conflict in ordering.undecided]:
        yield f"Two streams use slices of {listed(storages)} whose offsets are unknown, so a race there is missed."
    if TRITON_MUTATION in use.targets and any(node.stream for node in graph.nodes):
        yield "The graph does not say which arguments a Triton kernel writes, so a race with such a write is missed."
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
        and node.target not in (*FUNCTIONALISED, COMPILED_CALL)
    }
    if undeclared:
        ops = listed(sorted(undeclared))
        yield f"The graph does not say what host memory {ops} may write. Declare its `writes` under [ops]."
