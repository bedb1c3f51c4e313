from collections.abc import Iterator

from fxlens.model import EdgeKind
from planners.dependency.steps import step_of
from planners.dependency.structure import Structure
from planners.findings import Finding, Severity, rule


@rule("use-before-def", Severity.ERROR, order=3)
def use_before_def(structure: Structure) -> Iterator[Finding]:
    """A node comes before a node that it depends on. An edge on a cycle is reported with the cycle instead.

    Why it matters: nodes run in their recorded order, so the user reads a value that does not exist yet. Over a
    weak edge, which keeps an in-place write behind the readers of the old contents, the result is silently wrong.

    Fix: move the user after the producer. A pass that creates a node should insert it after the last of its inputs.
    """
    graph = structure.graph
    for link in structure.backward:
        if structure.on_cycle(link):
            continue
        step = step_of(graph, link)
        user, producer = step.user, step.producer
        if is_weak := all(kind is EdgeKind.WEAK for kind, _ in step.carries):
            buffers = (value.buffer for value in graph.nodes[link[1]].outputs if value.buffer)
            written = next((name for buffer in buffers for name in buffer.mutates), None)
            action = f"writes {written} in place" if written else "runs"
            message = f"{user} {action} before {producer} has run, although a weak dependency orders it after."
        elif graph.kind == "fx":
            message = f"{user} reads {producer} before it is defined."
        else:
            message = f"{user} reads {step.carries[0][1]} before {producer} produces it."
        evidence = [str(step), f"{user} is at position {link[1]:,} and {producer} at position {link[0]:,}."]
        fix = f"Move {user} after {producer}, or sort the graph topologically after the pass."
        yield Finding.at([user, producer], message, evidence, fix, [step.marked], cause="order" if is_weak else "data")
