from bisect import insort
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.model import EdgeKind, Graph, Node
from fxlens.model.walks import unfused, with_members
from fxlens.ops import effects
from fxlens.ops.groups import TRITON_MUTATION
from fxlens.ops.kinds import CONTROL_DEPS
from fxlens.wording import listed
from planners.dependency.assumed_views import least_assumed, qualified
from planners.dependency.structure import Structure
from planners.facts.aliasing import storages
from planners.facts.shared_elements import Overlaps
from planners.facts.side_effects import accessed_values
from planners.findings import Finding, Gap, MarkedEdge, NotChecked, Severity, rule

RULE = "mutation-reordered"
_MOST_COMPARED = 64


class _Access(NamedTuple):
    was: int
    now: int
    writes: bool
    views: list[str]
    """The values through which it reaches the storage. Empty if unknown."""


@rule(RULE, Severity.ERROR, order=5)
def mutation_reordered(structure: Structure) -> Iterator[Finding]:
    """A read has moved across an in-place write to the same storage. The intended order comes from the stage before,
    or from a weak edge inside a fused node. A broken weak edge between two nodes is reported as use-before-def.

    Why it matters: every data edge still holds, so nothing raises, but the read sees the wrong contents.

    Fix: keep each read on its own side of every write to its storage or to a view of it. A reordering pass has to
    treat such a pair as an edge.
    """
    for at, node in enumerate(structure.graph.nodes):
        if node.op == "FusedSchedulerNode" and (pair := _members_out_of_order(node)) and at not in structure.self_loops:
            writer, reader = pair
            message = f"Inside {node.name}, {writer} writes in place before {reader} has read the old contents."
            evidence = [f"{writer} has a weak dependency on {reader}, which comes after it among the members."]
            yield Finding.at([node.name], message, evidence, f"Put {reader} before {writer}.")


def crossed_writes(
    before: Graph, after: Graph, same: Mapping[str, str] | None = None, gaps: list[NotChecked] | None = None
) -> list[Finding]:
    """Finds the reads that `after` has moved across a write.

    `same` maps the names of unfused nodes and inputs, where they differ. A cap that is hit is added to `gaps`.
    """
    old, new = _without_fusion(before), _without_fusion(after)
    pairs = _unchanged_nodes(old, new, same)
    if all(first[1] < second[1] for first, second in pairwise(pairs)):
        return []
    holder = {part.name: node.name for node in after.nodes for part in with_members(node)}
    structure = Structure(after)
    # An edge against the order is the same fault, and already has its finding.
    reported = {after.nodes[at].name for link in structure.backward for at in link}
    reported |= {finding.nodes[0] for finding in mutation_reordered(structure)}
    findings = []
    capped: dict[str, None] = {}
    overlaps = Overlaps(new)
    for storage, accesses in _accesses(new, pairs, _kept_writes(old, new, pairs), overlaps).items():
        for swap in _swaps(accesses, overlaps):
            if swap is None:
                capped[storage] = None
                continue
            first, second = swap
            names = list(dict.fromkeys(holder[new.nodes[access.now].name] for access in (first, second)))
            if reported.isdisjoint(names):
                reported.update(names)
                assumption = least_assumed(new, overlaps, product(first.views, second.views))
                findings.append(qualified(_finding(new, storage, first, second, names), RULE, assumption))
    if capped and gaps is not None:
        reason = (
            f"Each moved access to {listed(capped)} was compared with only {_MOST_COMPARED} of those that it passed."
        )
        gaps.append(NotChecked("dependency", reason, kind=Gap.CAP))
    if gaps is not None and (names := _crossed_launch(new, pairs, overlaps, reported)):
        reason = (
            f"{listed(names)} have changed places, which is wrong if the Triton kernel writes to the tensor that they "
            "share. These graphs do not say which arguments a kernel writes, so check that yourself."
        )
        gaps.append(NotChecked("dependency", reason, kind=Gap.UNKNOWN_OP))
    return findings


def _crossed_launch(new: Graph, pairs: list[tuple[int, int]], overlaps: Overlaps, reported: set[str]) -> list[str]:
    """Names the first two nodes whose swap would be a fault if Triton kernels wrote to all of their arguments."""
    of = storages(new).of
    writes = {
        now: [of.get(name, name) for name in _values_touched(new, new.nodes[now])]
        for _, now in pairs
        if new.nodes[now].target == TRITON_MUTATION
    }
    for accesses in _accesses(new, pairs, writes, overlaps).values():
        for swap in filter(None, _swaps(accesses, overlaps)):
            if reported.isdisjoint(names := [new.nodes[access.now].name for access in swap]):
                return names
    return []


def _finding(graph: Graph, storage: str, first: _Access, second: _Access, names: list[str]) -> Finding:
    """Reports two swapped accesses, of which `first` used to run before `second`."""
    early, late = graph.nodes[first.now], graph.nodes[second.now]
    if first.writes and second.writes:
        message = f"{early.name} now writes {storage} after {late.name} has written to it; it used to run first."
    elif second.writes:
        message = f"{early.name} now reads {storage} after {late.name} has overwritten it; it used to run first."
    else:
        message = f"{late.name} now reads {storage} before {early.name} has written to it; it used to run after."
    evidence = [
        f"{node.name} {'writes' if access.writes else 'reads'} {storage}, at position {access.was:,} before and "
        f"{access.now:,} now{f' ({node.source.brief})' if node.source else ''}."
        for node, access in ((early, first), (late, second))
    ]
    edges = [MarkedEdge(names[0], names[-1], f"must run first: {storage}")] if len(names) == 2 else []
    fix = f"Run {early.name} before {late.name}, and make the pass that moved them treat the pair as an edge."
    return Finding(RULE, Severity.ERROR, names, message, evidence, fix, edges)


def _members_out_of_order(node: Node) -> tuple[str, str] | None:
    later: dict[str, str] = {}
    for member in reversed(node.members):
        for edge in member.reads:
            if edge.kind is EdgeKind.WEAK and edge.value in later:
                return member.name, later[edge.value]
        later |= {value.name: member.name for value in member.outputs}
    return None


def _without_fusion(graph: Graph) -> Graph:
    if not any(node.members for node in graph.nodes):
        return graph
    return replace(graph, nodes=[part for node in graph.nodes for part in unfused(node)])


def _unchanged_nodes(old: Graph, new: Graph, same: Mapping[str, str] | None) -> list[tuple[int, int]]:
    """Pairs the positions of the nodes that do the same thing to the same inputs in both graphs."""

    def renamed(name: str) -> str:
        return name if same is None else same.get(name, "")

    def sources(graph: Graph, node: Node) -> set[str]:
        made_by = graph.index.producer
        values = (edge.value for edge in node.reads if edge.kind is not EdgeKind.WEAK)
        return {graph.nodes[made_by[value]].name if value in made_by else value for value in values}

    position = new.index.position
    pairs = [(was, now) for was, node in enumerate(old.nodes) if (now := position.get(renamed(node.name))) is not None]
    if all(first[1] < second[1] for first, second in pairwise(pairs)):
        return pairs
    return [
        (was, now)
        for was, now in pairs
        if old.nodes[was].target == new.nodes[now].target
        and set(map(renamed, sources(old, old.nodes[was]))) == sources(new, new.nodes[now])
    ]


def _kept_writes(old: Graph, new: Graph, pairs: list[tuple[int, int]]) -> dict[int, list[str]]:
    """Maps each node of `new` that writes in place in both graphs to the storages that it writes."""
    earlier, found = storages(old).writes, storages(new).writes
    # A write that the later stage introduced, as Inductor's reinplacing does, had no order to keep.
    return {now: found[now] for was, now in pairs if earlier.get(was) and found.get(now)}


def _accesses(
    new: Graph, pairs: list[tuple[int, int]], writes: dict[int, list[str]], overlaps: Overlaps
) -> dict[str, list[_Access]]:
    """Maps each storage that is written in place to its accesses, in their earlier order."""
    found = storages(new)
    accesses: dict[str, list[_Access]] = {storage: [] for written in writes.values() for storage in written}
    for was, now in pairs if accesses else ():
        node, written = new.nodes[now], writes.get(now, [])
        views: dict[str, list[str]] = {storage: [] for storage in written}
        for name in _values_touched(new, node):
            views.setdefault(found.of.get(name, name), []).append(name)
        for storage in (storage for storage in views if storage in accesses):
            parts = [overlaps.part_touched(node, name) for name in views[storage]]
            accesses[storage].append(_Access(was, now, storage in written, parts))
    return accesses


def _values_touched(graph: Graph, node: Node) -> list[str]:
    if node.target == CONTROL_DEPS:  # It hands its operands on, in order to keep them behind a sync.
        return []
    data = {edge.value for edge in node.reads if edge.kind is not EdgeKind.WEAK}
    touched = accessed_values(graph, node, effects(node, graph.modules)) or ()
    return [name for name in touched if name in data]


def _swaps(accesses: list[_Access], overlaps: Overlaps) -> Iterator[tuple[_Access, _Access] | None]:
    """Yields the pairs of accesses that include a write, have changed places, and may share an element.

    None stands for an access that has passed as many of them as are compared, and maybe more.
    """

    def may_meet(one: _Access, other: _Access) -> bool:
        pairs = product(one.views, other.views)
        return not (one.views and other.views) or any(overlaps.between(*pair) is not False for pair in pairs)

    # Of the accesses so far, those that now stand the latest, in that order.
    latest: list[_Access] = []
    latest_writes: list[_Access] = []
    for access in accesses:
        crossed = [other for other in reversed(latest if access.writes else latest_writes) if other.now > access.now]
        if rival := next((other for other in crossed if may_meet(other, access)), None):
            yield rival, access
        elif len(crossed) == _MOST_COMPARED:
            yield None
        for kept in (latest, latest_writes) if access.writes else (latest,):
            insort(kept, access, key=lambda other: other.now)
            del kept[:-_MOST_COMPARED]
