"""The rule for a run that ended at a request which the allocator refused."""

from collections.abc import Iterator

from fxlens.model import Graph, Run
from fxlens.model.runs import FailedRequest
from fxlens.model.sizes import format_bytes
from planners.findings import Finding, Severity, rule
from planners.memory.runs.holders import by_line, holder_in_words
from planners.memory.runs.profile import alive_at_failure, span_at, span_in_words
from planners.memory.runs.usage import bytes_by_category, categories_in_words

_LARGEST_SHARED_SEGMENT = 20 << 20
"""For a small request, the caching allocator asks the driver for up to this much."""
_LINES_SHOWN = 5
_HOLD_LESS = "Lower the peak: use a smaller batch, checkpoint activations, or shard weights and optimizer state."


@rule("out-of-memory", Severity.ERROR, runs=True, order=-1)
def out_of_memory(graph: Graph) -> Iterator[Finding]:
    """A run ended because the allocator refused a request.

    The finding says what held the memory, and whether fragmentation was the cause: that is, whether enough memory was
    unused in total, but no single block was large enough.

    Fix: for fragmentation, set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`. Otherwise use a smaller batch,
    checkpoint activations, or shard weights and optimizer state.
    """
    run = graph.run
    if run is None or (failed := run.failed_request) is None:
        return
    alive = alive_at_failure(run, failed)
    held = sum(made.bytes for made in alive)
    request = "a request" if failed.bytes is None else f"a request for {format_bytes(failed.bytes)}"
    span = span_at(run, failed.node)
    when = f" in {span_in_words(span)}" if span else ""
    reserved, allocated = _reading(run, failed, held)
    cause, verdict, fix = _cause(failed, None if reserved is None else reserved - allocated)
    sizes = {
        "allocated": None if reserved is None else allocated,
        "reserved by the allocator": reserved,
        "in its largest free block": failed.largest_free_block,
        "free on the device": failed.device_free,
    }
    evidence = []
    if known := [f"{format_bytes(size)} {name}" for name, size in sizes.items() if size is not None]:
        evidence.append(f"At that moment: {', '.join(known)}.")
    if (categories := bytes_by_category(alive))["other"] < held:
        evidence.append(f"Held as {categories_in_words(categories)}.")
    evidence += [f"Held: {holder_in_words(holder)}" for holder in by_line(graph, alive)[:_LINES_SHOWN]]
    yield Finding.at(
        [node.name for node in graph.nodes[failed.node : failed.node + 1]],
        f"{failed.device} ran out of memory{when}: {request} failed with {format_bytes(held)} in use. {verdict}",
        evidence,
        fix,
        ranks=[] if graph.rank is None else [graph.rank],
        cause=cause,
    )


def _reading(run: Run, failed: FailedRequest, held: int) -> tuple[int | None, int]:
    """The reserved and the allocated bytes at the failure. A reading from an earlier node says nothing about it."""
    for reading in reversed(run.allocator):
        if reading.device == failed.device and failed.node - 1 <= reading.node <= failed.node:
            return reading.reserved, held if reading.allocated is None else reading.allocated
    return None, held


def _cause(failed: FailedRequest, unused: int | None) -> tuple[str, str, str]:
    """Returns a key, the verdict and the fix. `unused` is what the allocator had reserved but not handed out."""
    size, free = failed.bytes, failed.device_free
    if failed.device == "cpu":
        return "host", "The system would not give the process that much.", _HOLD_LESS
    if size is None or unused is None:
        return "unknown", "The file does not say whether fragmentation caused it.", _HOLD_LESS
    is_capped = free is not None and free >= size + _LARGEST_SHARED_SEGMENT
    usable = unused + (0 if is_capped else free or 0)
    if size <= unused and (failed.largest_free_block or 0) >= size:
        verdict = "A cached block was large enough, but it belongs to another stream or pool, or may not be split."
        return "other pool", verdict, "Allocate on fewer streams and pools, and check max_split_size_mb."
    if size <= unused or (size <= usable and size > (free or 0)):
        verdict = f"Fragmentation caused it: {format_bytes(usable)} was unused, but not in one piece."
        return "fragmentation", verdict, "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, if it is not set yet."
    if is_capped:
        verdict = "Fragmentation did not cause it. The device had room, so a limit on the process refused it."
        return "limit", verdict, "Raise the limit of torch.cuda.set_per_process_memory_fraction, or use less memory."
    if free is None:
        verdict = f"The allocator's {format_bytes(unused)} of unused memory would not have been enough by itself."
        return "full", verdict, _HOLD_LESS
    if size <= usable:
        return "full", "Fragmentation did not cause it: the device had no room for another segment.", _HOLD_LESS
    return "full", f"Fragmentation did not cause it: only {format_bytes(usable)} was unused in all.", _HOLD_LESS
