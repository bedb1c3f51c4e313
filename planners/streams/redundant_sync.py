from collections.abc import Iterator

from planners.facts.happens_before.steps import HOST_LANE
from planners.facts.happens_before.walk import Ordering
from planners.findings import Finding, Severity, rule


@rule("redundant-sync", Severity.WARNING, order=4)
def redundant_sync(ordering: Ordering) -> Iterator[Finding]:
    """A sync or wait has no effect, because earlier syncs already cover all the work that it waits for. A sync that
    adds any ordering is never reported, even if no access needs it: it may serve a timer or the caller.

    Why it matters: it costs a call into the driver, and often shows that it was meant for another stream or place.

    Fix: remove it, or move it after the work that it should wait for.
    """
    if not ordering.knows_streams:
        return
    for sync in ordering.idle_syncs:
        name = ordering.graph.nodes[sync.position].name
        waiter = "the host" if sync.waiter == HOST_LANE else sync.waiter
        awaited = sync.awaited or "the device"
        message = f"{name} has no effect: {waiter} is already ordered after all the work of {awaited}."
        yield Finding.at([name], message, fix=f"Remove {name}, or move it after the work that it should wait for.")
