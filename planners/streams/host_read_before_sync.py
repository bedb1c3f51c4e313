from collections.abc import Iterator

from planners.facts.happens_before.walk import Ordering
from planners.findings import Finding, Severity, rule
from planners.streams.conflicts import conflict_finding, names


@rule("host-read-before-sync", Severity.ERROR, order=2, runs=True)
def host_read_before_sync(ordering: Ordering) -> Iterator[Finding]:
    """A stream writes host memory, by a non-blocking copy or a custom op, and the host reads it without having waited
    for that stream. A result in device memory needs no such wait.

    Why it matters: the host reads stale data and nothing fails.

    Fix: synchronise the stream or an event before the read, or inside the op before it returns.
    """
    if not ordering.knows_streams:
        return
    for conflict in ordering.early_host_reads:
        first, second = names(ordering.graph, conflict)
        lane = conflict.first.lane
        message = f"The host reads {conflict.storage} in {second} while {first} may still write it on {lane}."
        fix = f"Synchronise {lane} between {first} and {second}."
        if "copy" not in ordering.graph.nodes[conflict.first.position].target and first != conflict.storage:
            fix += " If the op does so itself, declare syncs = true for it."
        yield conflict_finding(ordering.graph, conflict, message, "no host sync", fix)
