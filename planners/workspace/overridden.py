from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.findings import Finding, Severity, rule


@rule("workspace-overridden", Severity.WARNING)
def workspace_overridden(graph: Graph) -> Iterator[Finding]:
    """The workspace that each context really has is not the size that the user asked for.

    Why it matters: the setting looks as if it worked, while kernels wait or memory is taken all the same.

    Fix: find the code that sets the size after the environment did, and let it keep the user's value.
    """
    workspace = graph.declarations.workspace
    if not workspace or workspace.requested_bytes is None or workspace.effective_bytes is None:
        return
    asked, given = workspace.requested_bytes, workspace.effective_bytes
    if asked != given:
        contexts = workspace.contexts or 1
        yield Finding.at(
            [],
            f"A workspace of {format_bytes(asked)} was asked for, but each context has {format_bytes(given)}.",
            [
                f"requested_bytes is {asked:,} and effective_bytes is {given:,}.",
                f"The request would take {contexts:,} × {format_bytes(asked)} = {format_bytes(contexts * asked)}.",
            ],
            "Set a default size only where the user has set none.",
        )
