from collections.abc import Iterator

from fxlens.wording import listed
from planners.dependency.structure import Structure
from planners.findings import Finding, Severity, rule


@rule("dangling-input", Severity.ERROR, order=4)
def dangling_input(structure: Structure) -> Iterator[Finding]:
    """A node reads a value that no node produces and that is not an input of the graph.

    Why it matters: the generated code fails on an undefined name. The producer was usually erased while this node
    still used it, or belongs to another graph.

    Fix: redirect every user before erasing a node, and map the arguments of a node that is copied between graphs.
    """
    for at, values in structure.dangling.items():
        node, missing = structure.graph.nodes[at], listed(values, 4)
        message = f"{node.name} reads {missing}, which nothing in the graph produces."
        evidence = [f"{node.name} comes from {node.source.brief}."] if node.source else []
        fix = f"Restore what produced {missing}, or point {node.name} at the value that replaced it."
        yield Finding.at([node.name], message, evidence, fix)
