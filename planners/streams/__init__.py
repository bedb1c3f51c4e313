"""The streams pass: which accesses nothing orders, and which syncs order nothing."""

from collections.abc import Iterator

from msgspec import Struct

from fxlens.model import Graph
from fxlens.model.notes import NoteKind, typed
from fxlens.model.runs import COMPILED_CALL
from fxlens.model.scheduler import is_from_code
from fxlens.model.sizes import format_type
from fxlens.model.walks import bodies_with_facts, with_subgraphs
from fxlens.ops import FUNCTIONALISED, declaration_of, op_key, op_keys
from fxlens.ops.kinds import is_distributed, is_sync, is_unlisted
from fxlens.wording import listed
from planners.facts.devices import HOST, NO_DEVICES, device_use, is_accelerator
from planners.facts.happens_before.steps import HOST_LANE, Blocks, Record, Step, Sync, Wait, Work
from planners.facts.happens_before.unwrapping import opened_bodies
from planners.facts.happens_before.walk import MOST_COMPARED, Access, Clash, Ordering, ordering_of
from planners.findings import Finding, Gap, MarkedEdge, NotChecked, PassResult, run_rules

_UNSEEN_SYNCS = (
    "Some accesses look unordered, but the program uses torch.Stream or torch.Event, whose waits cannot be recorded. "
    "Use torch.cuda.Stream and torch.cuda.Event to have them checked."
)


class Lanes(Struct):
    """Each step's position, lane and note, as three parallel lists in program order."""

    positions: list[int]
    lanes: list[str]
    notes: list[str]
    """What the step does to the order, such as `waits for event 2`; empty for plain work."""


def lanes_of(ordering: Ordering) -> Lanes:
    placed = [_placed(step) for step in ordering.steps]
    return Lanes([step.position for step in ordering.steps], [lane for lane, _ in placed], [note for _, note in placed])


def _placed(step: Step) -> tuple[str, str]:
    match step:
        case Sync():
            return step.waiter, f"waits for {step.awaited or 'all streams'}"
        case Record():
            return step.lane, f"records {step.event}"
        case Wait():
            return step.lane, "waits for its collective"
    if step.group:
        return step.group, f"started from {'the ' * (step.lane == HOST_LANE)}{step.lane}"
    return step.lane, "the host waits" if step.blocks is Blocks.YES else ""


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
    if storages := [clash.storage for clash in ordering.undecided]:
        yield f"Two streams use slices of {listed(storages)} whose offsets are unknown."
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
        yield f"The graph does not say what host memory {ops} may write. Declare that with writes."


def knows_streams(graph: Graph) -> bool:
    """A scheduler graph keeps its syncs, but not their arguments or the streams of its kernels."""
    return graph.kind == "fx"


def names(graph: Graph, clash: Clash) -> tuple[str, str]:
    return graph.nodes[clash.first.position].name, graph.nodes[clash.second.position].name


def verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def clash_finding(graph: Graph, clash: Clash, message: str, missing: str, fix: str) -> Finding:
    """Words a pair of unordered accesses as a finding."""
    first, second = names(graph, clash)
    evidence = [_described(graph, access, clash.storage) for access in (clash.first, clash.second)]
    cause = f"{verb(clash.first)}, {verb(clash.second)}"
    return Finding.at([first, second], message, evidence, fix, [MarkedEdge(first, second, missing)], cause=cause)


def _described(graph: Graph, access: Access, storage: str) -> str:
    node, value = graph.nodes[access.position], graph.index.values.get(access.value)
    facts = " ".join(filter(None, (format_type(value), value.device))) if value else ""
    relation = "in the storage of" if graph.kind == "scheduler" else "a view of"
    what = (
        access.value + (f" ({facts})" if facts else "") + (f", {relation} {storage}" if storage != access.value else "")
    )
    lane = "the host" if access.lane == HOST_LANE else access.lane
    return f"On {lane}, {node.name} {verb(access)} {what}" + (f", at {node.source.brief}." if node.source else ".")
