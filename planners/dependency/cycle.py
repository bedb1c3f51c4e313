from collections.abc import Iterator
from itertools import islice

from fxlens.wording import listed
from planners.dependency.steps import step_of
from planners.dependency.structure import Structure
from planners.dependency.why import MOST_STEPS, Why, explain_cycles
from planners.findings import Finding, MarkedEdge, Severity, rule


@rule("cycle", Severity.ERROR, order=1)
def cycle(structure: Structure) -> Iterator[Finding]:
    """Two or more nodes wait for each other, directly or through other nodes.

    Why it matters: no order can run them. FX's generated code reads a name before it is assigned, and Inductor's
    sorts and memory planner raise or drop the nodes.

    Fix: remove the edges that the finding names. In an FX pass, the usual cause is replace_all_uses_with on a node
    that the replacement itself depends on. In the scheduler, it is a fusion of two nodes with a third between them.
    """
    nodes = structure.graph.nodes
    for component, why in explain_cycles(structure):
        on_loop = [step.producer for step in why.loop]
        names = list(dict.fromkeys([*on_loop, *(nodes[at].name for at in component)]))
        message = f"{listed(names, 4)} wait for each other, so no order can run them."
        if why.fusion and why.fusion.closed_by:
            fused = listed(why.fusion.closed_by, 3)
            message = f"{listed(names, 4)} wait for each other: the fusion into {fused} closed the loop."
        edges = _edges(structure, component, why)
        yield Finding.at(names, message, why.evidence(), _fix(why), edges)


def _edges(structure: Structure, component: list[int], why: Why) -> list[MarkedEdge]:
    """Lists the shortest loop's edges, then as many of the component's other edges as a drawing can hold."""
    nodes = structure.graph.nodes
    drawn = {(step.producer, step.user) for step in why.loop}
    links = ((at, user) for user in component for at in structure.digraph.predecessors(user))
    others = (link for link in links if (nodes[link[0]].name, nodes[link[1]].name) not in drawn)
    steps = [*why.loop, *(step_of(structure.graph, link) for link in islice(others, MOST_STEPS - len(why.loop)))]
    return [step.marked for step in steps]


def _fix(why: Why) -> str:
    if why.fusion and why.fusion.closed_by:
        return (
            f"Undo the fusion into {why.fusion.closed_by[0]}. Two nodes may fuse only if no path leads from one to "
            f"the other through a third: ask Scheduler.will_fusion_create_cycle first. {why.remedy}"
        )
    step = why.loop[-1]
    return (
        f"Look first at why {step.user} waits for {step.producer}, which comes after it. If a pass called "
        "replace_all_uses_with, leave out the users that the replacement depends on, with delete_user_cb."
    )
