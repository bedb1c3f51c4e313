"""Where a graph without shapes leaves open whether two values overlap, and how a finding says so."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.model import Graph, references
from fxlens.ops import effects
from planners.facts.shared_elements import Overlaps
from planners.findings import Finding, Severity


class Assumption(NamedTuple):
    """Two values that are taken to overlap, although the graph does not show it."""

    one: str
    other: str
    is_cast: bool = False
    """`one` is a cast of `other`. A reshape is nearly always a view, but a cast is usually there to make a copy."""


def least_assumed(graph: Graph, overlaps: Overlaps, pairs: Iterable[tuple[str, str]]) -> Assumption | None:
    """Returns what must be assumed for any of the pairs to overlap, or None if one is known to."""
    found = [_assumed(graph, overlaps, *pair) for pair in pairs if overlaps.between(*pair) is not False]
    return min(found, key=doubt, default=None)


def doubt(assumption: Assumption | None) -> int:
    """Gives the sort key that puts what is certain first."""
    return 0 if assumption is None else 1 + assumption.is_cast


def qualified(finding: Finding, rule: str, assumption: Assumption | None) -> Finding:
    """Says in a finding what it assumes. One that rests on a cast becomes a warning."""
    if assumption is None:
        return finding
    one, other, is_cast = assumption
    if not is_cast:
        remark = f"This assumes that {one} and {other} overlap. Add the graph's shapes to be sure."
        return replace(finding, message=f"{finding.message} {remark}")
    remark = (
        f"This is a fault only if {other} already has the dtype and device that {one} casts it to, so that no copy "
        "is made. Add the graph's shapes to be sure."
    )
    return replace(finding, rule=rule, severity=Severity.WARNING, message=f"{finding.message} {remark}")


def _assumed(graph: Graph, overlaps: Overlaps, one: str, other: str) -> Assumption | None:
    left, right = _views_behind(graph, one), _views_behind(graph, other)
    # A view that both come from is the same tensor for both, whether or not it made a copy.
    steps = [step for own, theirs in ((left, right), (right, left)) for name, step in own.items() if name not in theirs]
    if overlaps.between(one, other) is None:
        steps.append(Assumption(one, other))
    return max(steps, key=doubt, default=None)


def _views_behind(graph: Graph, name: str) -> dict[str, Assumption | None]:
    """Follows a value back to its storage. Each view on the way has an assumption if its op might have copied."""
    views: dict[str, Assumption | None] = {}
    while name in graph.index.producer and name not in views:
        node = graph.nodes[graph.index.producer[name]]
        if not (effect := effects(node, graph.modules)) or not (base := effect.alias_of(0)):
            break
        is_plain_index = effect.condition == "basic index" and not any(references(node.args[1:]))
        may_copy = effect.condition and not is_plain_index and node.outputs[0].shape is None
        views[name] = Assumption(name, base, effect.condition == "same type") if may_copy else None
        name = base
    return views
