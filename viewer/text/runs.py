"""A run's figures in words, each with what it covers and how it was got."""

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from fxlens.model.swaps import swaps_by_kind
from fxlens.wording import counted, listed
from planners.facts.communication import Traffic, merged, traffic_of
from planners.memory.runs.holders import holder_in_words, pattern_of
from planners.memory.runs.profile import AllocatorFigures, RunMemory, finished_steps, span_at, span_in_words
from planners.memory.runs.usage import Peak, categories_in_words

NOT_COUNTED = "not counted: the CUDA context, NCCL's own buffers and other processes on the device"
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
    text = "predicted " if graph.run and graph.run.is_fake else ""
    text += f"peak {'at least ' if memory.caveat else ''}{format_bytes(peak.bytes)} in all on {peak.device}"
    text += f" {peak_place(graph, peak)}; covers {memory.covers}; {memory.method}"
    return f"{text}; a lower bound, since {memory.caveat}" if memory.caveat else text


def run_details(graph: Graph, memory: RunMemory) -> list[str]:
    """Returns the lines under a run's headline: what the peak holds, the allocator's figures and other devices."""
    peak, lines = memory.peak, []
    if peak.by_category["other"] < peak.bytes:
        lines.append(f"at the peak: {categories_in_words(peak.by_category)}")
    if any(holder.key for holder in memory.lines):
        lines += [f"at the peak: {holder_in_words(holder)}" for holder in memory.lines[:_LINES_SHOWN]]
    return lines + _other_figures(graph, memory)


def run_limits(graph: Graph, memory: RunMemory) -> list[str]:
    """Lists what the peak leaves out, and what it assumes."""
    return _other_figures(graph, memory) + swap_lines(graph)


def _other_figures(graph: Graph, memory: RunMemory) -> list[str]:
    """Lists the other devices, the allocator's figures, and what is not checked or counted."""
    lines = [f"on {other.device}: peak {format_bytes(other.bytes)}" for other in memory.peaks[1:]]
    for device, figures in memory.allocator.items():
        lines.append(f"the allocator of {device}, at its highest: {allocator_in_words(figures)}")
    if graph.run and finished_steps(graph.run) < 2:
        lines.append("growth from step to step is not checked: that needs two optimizer steps")
    if memory.accelerator_peak.device != "cpu":
        lines.append(NOT_COUNTED)
    return lines


def allocator_in_words(figures: AllocatorFigures) -> str:
    allocated = "" if figures.allocated is None else f"{format_bytes(figures.allocated)} allocated, "
    return f"{allocated}{format_bytes(figures.reserved)} reserved"


def swap_lines(graph: Graph) -> list[str]:
    """Lists what a fake run made up or replaced, and where."""
    lines = []
    for kind, places in swaps_by_kind(graph.run.swaps if graph.run else []).items():
        named = [*map(str, places[:_LINES_SHOWN]), *["others"] * (len(places) > _LINES_SHOWN)]
        where = f" ({listed(named)})" if named else ""
        lines.append(f"{'warning' if kind.is_warning else 'assumed'}: {kind.sentence}{where}")
    return lines


def communication_lines(graph: Graph, memory: RunMemory | None) -> list[str]:
    """Describes a run's communication: in all, then by mesh dimension, then by module with repeated layers as one."""
    if not (rows := traffic_of(graph)):
        return []
    covers = f"; covers {memory.covers}" if memory else ""
    sizes = "; sizes are those of the tensors handed in" if any(row.bytes is not None for row in rows) else ""
    calls = sum(row.calls for row in rows)
    by_dimension = merged(rows, lambda row: row._replace(module=None))
    by_module = merged(rows, layers_as_one)
    return [
        f"{counted(calls, 'collective')}, including sends and receives{covers}{sizes}",
        *map(_traffic, by_dimension),
        *(f"in {row.module or 'no module'}: {_traffic(row)}" for row in by_module if by_module != by_dimension),
    ]


def layers_as_one(row: Traffic) -> Traffic:
    return row._replace(module=row.module and pattern_of(row.module))


def _traffic(row: Traffic) -> str:
    text = f"{row.calls:,} × {row.collective}{f' on {row.dimension}' if row.dimension else ''}"
    return text if row.bytes is None else f"{text}, {format_bytes(row.bytes)}"
