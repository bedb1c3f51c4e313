"""Why a cycle or a self-loop is there: its shortest loop, what to cut, and the fusion that closed it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.walks import subgraph_at
from fxlens.wording import counted, listed
from planners.dependency.fusion import FusionVerdict, fused_by_partition, judge_cycle, judge_self_loop
from planners.dependency.loops import LoopSearch
from planners.dependency.steps import Step, step_of
from planners.dependency.structure import Link, Structure
from planners.findings import Finding

MOST_STEPS = 1000
_STEPS_IN_EVIDENCE = 6
_Item = TypeVar("_Item")


class Why(Struct):
    length: int
    loop: list[Step]
    """Its last step runs against the order. Only the two ends of a loop longer than `MOST_STEPS` are kept."""
    is_shortest: bool
    cut_size: int
    cut: list[Step]
    least_cut: int
    """No smaller set of edges breaks every loop."""
    fusion: FusionVerdict | None
    of_partitions: bool = False
    """The loop's nodes are partitions, and nodes that are in none. Its edges are all sound, so none is to be cut."""

    @property
    def remedy(self) -> str:
        return self.fusion.remedy if self.fusion else ""

    @property
    def heading(self) -> str:
        return f"The shortest loop{'' if self.is_shortest else ' found'} has {counted(self.length, 'edge')}"

    @property
    def advice(self) -> str:
        edges = listed([f"{step.producer} → {step.user} ({step.label})" for step in self.cut], total=self.cut_size)
        is_proven = self.cut_size == self.least_cut
        proof = "proven minimal" if is_proven else f"not proven minimal; it takes at least {self.least_cut}"
        return f"Removing {counted(self.cut_size, 'edge')} breaks every loop here ({proof}): {edges}."

    def evidence(self) -> list[str]:
        lines = [str(step) for step in _ends(self.loop, _STEPS_IN_EVIDENCE)]
        if self.length > len(lines):
            lines.insert(len(lines) // 2, f"… {self.length - len(lines):,} more edges …")
        if self.length > 1:
            lines = [f"{self.heading}:", *lines, *([] if self.of_partitions else [self.advice])]
        return [*lines, self.fusion.text] if self.fusion else lines


def explain_cycles(structure: Structure) -> Iterator[tuple[list[int], Why]]:
    if not structure.components:
        return
    graph, digraph, component_of = structure.graph, structure.digraph, structure.component_of
    backward: list[list[Link]] = [[] for _ in structure.components]
    for link in filter(structure.on_cycle, structure.backward):
        backward[component_of[link[0]]].append(link)
    for component, links in zip(structure.components, backward, strict=True):
        search = LoopSearch(digraph, len(component), links, share=len(component) / len(component_of))
        loop, is_shortest = search.shortest()
        cut, least = search.fewest_links(loop)
        steps = [step_of(graph, link) for link in _ends(loop, MOST_STEPS)]
        cut_steps = [step_of(graph, link) for link in cut[:MOST_STEPS]]
        fusion = judge_cycle(graph, component, loop)
        yield component, Why(len(loop), steps, is_shortest, len(cut), cut_steps, least, fusion)


def explain_partitions(structure: Structure) -> Iterator[tuple[list[int], Why]]:
    """Explains the cycles of a graph that is fused by partition, but not those that the graph has without."""
    for component, why in explain_cycles(structure):
        if why.fusion and why.fusion.closed_by:
            # Partitions have no order yet that an edge could run against.
            yield component, replace(why, loop=[replace(step, backward=False) for step in why.loop], of_partitions=True)


def explain_self_loop(graph: Graph, position: int) -> Why:
    step = step_of(graph, (position, position))
    return Why(1, [step], True, 1, [step], 1, judge_self_loop(graph.nodes[position]))


def explain(graph: Graph, finding: Finding) -> Why | None:
    """Explains a cycle, a self-loop or a partition cycle of the outer `graph`. Returns None for any other finding."""
    if finding.rule not in ("cycle", "self-loop", "partition-cycle"):
        return None
    body = subgraph_at(graph, finding.subgraph)
    if finding.rule == "partition-cycle" and (fused := fused_by_partition(body)):
        position = fused.index.producer[body.index.node(finding.nodes[0]).outputs[0].name]
        return next((why for component, why in explain_partitions(Structure(fused)) if position in component), None)
    position = body.index.position[finding.nodes[0]]
    if finding.rule == "self-loop":
        return explain_self_loop(body, position)
    return next((why for component, why in explain_cycles(Structure(body)) if position in component), None)


def _ends(items: list[_Item], most: int) -> list[_Item]:
    return items if len(items) <= most else items[: most // 2] + items[-(most // 2) :]
