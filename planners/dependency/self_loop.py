from collections.abc import Iterator

from fxlens.model import EdgeKind
from fxlens.wording import listed
from planners.dependency.structure import Structure
from planners.dependency.why import explain_self_loop
from planners.findings import Finding, Severity, rule


@rule("self-loop", Severity.ERROR, order=2)
def self_loop(structure: Structure) -> Iterator[Finding]:
    """A node waits for a value that it produces itself.

    Why it matters: the node never becomes ready. FX's generated code reads a name before it is assigned, and a
    scheduler pass that counts unmet dependencies never reaches the node.

    Fix: after inserting a node behind another, keep it out of replace_all_uses_with with delete_user_cb. After
    fusing, drop the dependencies that the fused node meets itself, weak ones included.
    """
    graph = structure.graph
    for at in structure.self_loops:
        node, why = graph.nodes[at], explain_self_loop(graph, at)
        step = why.loop[0]
        values = listed(dict.fromkeys(value for _, value in step.carries), 3)
        if graph.kind == "fx":
            message = f"{node.name} reads its own result."
            fix = (
                f"Give {node.name} its original input back. If a pass called replace_all_uses_with after inserting "
                "it, pass delete_user_cb=lambda user: user is not new_node."
            )
        else:
            needs = "a weak dependency" if all(kind is EdgeKind.WEAK for kind, _ in step.carries) else "a dependency"
            subject = f"The fused node {node.name} kept" if node.members else f"{node.name} has"
            message = f"{subject} {needs} on {values}, which it produces itself."
            fix = f"Drop {values} from the node's unmet_dependencies, also whenever they are rebuilt from its reads."
        yield Finding.at([node.name], message, why.evidence(), fix, [step.marked])
