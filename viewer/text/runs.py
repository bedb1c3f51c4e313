"""A run's figures in words, each with what it covers and how it was got."""

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.memory.runs.holders import holder_in_words
from planners.memory.runs.profile import RunMemory, span_at, span_in_words
from planners.memory.runs.usage import Peak, categories_in_words

_LINES_SHOWN = 3


def peak_place(graph: Graph, peak: Peak) -> str:
    """Says where a peak is, such as `at mm_41, in backward of step 2`."""
    if peak.node is None or graph.run is None:
        return "before the record began"
    place = f"at {graph.nodes[peak.node].name}"
    span = span_at(graph.run, peak.node)
    return f"{place}, in {span_in_words(span)}" if span else place


def run_headline(graph: Graph, memory: RunMemory) -> str:
    peak = memory.peak
    text = f"peak {'at least ' if memory.caveat else ''}{format_bytes(peak.bytes)} in all on {peak.device}"
    text += f" {peak_place(graph, peak)}; covers {memory.covers}; {memory.method}"
    return f"{text}; a lower bound, since {memory.caveat}" if memory.caveat else text


def run_details(memory: RunMemory) -> list[str]:
    """The lines under a run's headline: what the peak is made of, the allocator's figures and the other devices."""
    peak, lines = memory.peak, []
    if peak.by_category["other"] < peak.bytes:
        lines.append(f"at the peak: {categories_in_words(peak.by_category)}")
    if any(holder.key for holder in memory.lines):
        lines += [f"at the peak: {holder_in_words(holder)}" for holder in memory.lines[:_LINES_SHOWN]]
    lines += [f"on {other.device}: peak {format_bytes(other.bytes)}" for other in memory.peaks[1:]]
    for device, figures in memory.allocator.items():
        allocated = "" if figures.allocated is None else f"{format_bytes(figures.allocated)} allocated, "
        lines.append(f"the allocator of {device}, at its highest: {allocated}{format_bytes(figures.reserved)} reserved")
    if memory.accelerator_peak.device != "cpu":
        lines.append("not counted: the CUDA context, NCCL's own buffers and other processes on the device")
    return lines
