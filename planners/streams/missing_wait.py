from collections.abc import Iterator

from planners.facts.happens_before.walk import Ordering
from planners.findings import Finding, Severity, rule
from planners.streams.conflicts import conflict_finding, names, verb


@rule("missing-wait", Severity.ERROR, order=1, runs=True)
def missing_wait(ordering: Ordering) -> Iterator[Finding]:
    """A node uses the result of an asynchronous collective, receive, offload or reload before any wait_tensor on that
    storage. Taking a view of the result, or returning it, does not count as using it.

    Why it matters: the collective returns at once, so the node may see a buffer that the other ranks have not filled.

    Fix: pass the result through wait_tensor, and use what that returns.
    """
    for conflict in ordering.unwaited:
        collective, user = names(ordering.graph, conflict)
        message = f"{user} {verb(conflict.second)} the result of {collective} before any wait for it."
        fix = f"Call wait_tensor on the result of {collective} before {user}."
        yield conflict_finding(ordering.graph, conflict, message, "no wait_tensor", fix)
