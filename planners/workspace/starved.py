from collections.abc import Iterator

from fxlens.model.sizes import format_bytes
from planners.findings import Finding, Severity, rule
from planners.workspace import Demand

_NAMES_SHOWN = 6


@rule("workspace-starved", Severity.WARNING)
def workspace_starved(demand: Demand) -> Iterator[Finding]:
    """Some kernels need more scratch space than a context's workspace holds. A small size alone is not reported,
    since every context allocates its own and a tiny one can be deliberate.

    Why it matters: each such launch waits for the device and allocates, so the device idles between kernels.

    Fix: raise the size to the largest need. It costs that much for every context.
    """
    if waiting := demand.waiting(demand.size):
        who = f"{waiting[0]} needs" if len(waiting) == 1 else f"{len(waiting):,} nodes need"
        largest = sorted(waiting, key=demand.needs.__getitem__, reverse=True)[:_NAMES_SHOWN]
        total = format_bytes(demand.enough * demand.contexts)
        yield Finding.at(
            waiting,
            f"{who} more than the {format_bytes(demand.size)} of workspace that a context has, and must wait.",
            [f"{name} needs {format_bytes(demand.needs[name])}." for name in largest],
            f"Raise the workspace to {demand.enough:,} bytes ({format_bytes(demand.enough)}), so that no kernel waits. "
            f"All contexts together then take {total}.",
        )
