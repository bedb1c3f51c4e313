from collections.abc import Iterator

from planners.facts.happens_before.walk import Ordering
from planners.findings import Finding, Severity, rule
from planners.streams.conflicts import conflict_finding, names, verb


@rule("stream-race", Severity.ERROR, order=3, runs=True)
def stream_race(ordering: Ordering) -> Iterator[Finding]:
    """Two streams access one storage, at least one writes, and nothing orders them. Accesses through views count,
    unless they are slices that share no element. In generated code, reusing a buffer counts as a write to it.

    Why it matters: the result depends on which kernel the device happens to run first, so it is wrong only sometimes,
    and most often under load.

    Fix: record an event after the first access and have the second stream wait for it, or use wait_stream.
    """
    for conflict in ordering.early_reuses:
        first, second = names(ordering.graph, conflict)
        earlier, later = conflict.first, conflict.second
        message = (
            f"The generated code reuses {conflict.storage} for {later.value}, so {second} overwrites it on "
            f"{later.lane} while {first} may still {verb(earlier)[:-1]} it on {earlier.lane}."
        )
        fix = (
            f"Make {later.lane} wait for {earlier.lane} before {second}, "
            "or set torch._inductor.config.allow_buffer_reuse = False and keep the tensor alive until that wait."
        )
        yield conflict_finding(ordering.graph, conflict, message, "no wait between streams", fix)
    if not ordering.knows_streams:
        return
    for conflict in ordering.races:
        first, second = names(ordering.graph, conflict)
        earlier, later = conflict.first, conflict.second
        message = (
            f"{second} {verb(later)} {conflict.storage} on {later.lane} while {first} may still "
            f"{verb(earlier)[:-1]} it on {earlier.lane}."
        )
        fix = f"Record an event on {earlier.lane} after {first}, and make {later.lane} wait for it before {second}."
        if not earlier.lane.startswith("stream"):
            fix = f"Make {later.lane} wait for the stream that waited for {first}, or wait for {first} on {later.lane}."
        yield conflict_finding(ordering.graph, conflict, message, "no wait between streams", fix)
