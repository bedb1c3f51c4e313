"""Changes the settings of a document, and sends to the worker only the graphs that the change concerns."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.inference import missing_inputs
from fxlens.model import Bundle, Graph, Node
from fxlens.model.notes import NoteKind, typed
from fxlens.model.runs import Run
from fxlens.model.stages import Stages
from fxlens.model.walks import with_subgraphs
from fxlens.settings import Settings
from fxlens.settings.sharding import tensor_inputs
from planners.analysis import PASSES, Analysis, PassOutcome
from viewer.service import opening_jobs, worker
from viewer.service.document import Document
from viewer.service.transport import Packed


def reanalysed(document: Document, settings: Settings, subject: str) -> Document | None:
    """Returns the document under `settings`, or None if all of it must be analysed again."""
    if (places := _concerned(document, settings)) is None:
        return None
    bundle = part = _with_only(document.original, places)
    found, old = Analysis.empty(part), document.analysis
    try:
        for step in worker.stream(opening_jobs.analyse_packed, Packed.of(part), settings, subject=subject):
            match step:
                case opening_jobs.Applied(applied) if applied:
                    bundle = applied.unpack(part)
                case PassOutcome():
                    found.add(step)
                case opening_jobs.Finished():
                    break
    except Unreadable:
        if settings.placements == document.settings.placements:
            raise
        return None  # What is wrong with a pattern depends on the inputs of all graphs.
    is_known = all(gap in old.spanning.not_checked for gap in found.spanning.not_checked)
    if found.spanning.findings or not is_known:
        return None
    graphs, results = list(document.bundle.graphs), list(old.graphs)
    for at in places:
        graphs[at], results[at] = bundle.graphs[at], found.graphs[at]
    bundle, analysis = replace(document.bundle, graphs=graphs), replace(old, graphs=results)
    return Document(document.original, settings, bundle, analysis, document.opened_as)


def _concerned(document: Document, settings: Settings) -> set[int] | None:
    """Returns the places of the graphs whose results may change with `settings`, or None if that may be any.

    The passes hold the stages of one compile against one another, so a compile is concerned as a whole.
    """
    original, before = document.original, document.settings
    if not _has_separate_compiles(document):
        return None
    # A mesh, declarations and shapes for the whole upload are meant for every graph.
    single: dict[str, Any] = {"dims": before.dims, "placements": before.placements, "graph_inputs": before.graph_inputs}
    if settings.inputs or replace(settings, **single) != before:
        return None
    typed_for = {at for at, _ in before.graph_inputs.items() ^ settings.graph_inputs.items()}
    is_reordered = list(before.placements.items()) != list(settings.placements.items())  # The last match wins.
    patterns = [*before.placements, *settings.placements] if is_reordered else []

    def is_concerned(at: int, graph: Graph) -> bool:
        return at in typed_for or (before.dims != settings.dims and _takes_sizes(graph)) or _has_input(graph, patterns)

    compiles = {graph.compile for at, graph in enumerate(original.graphs) if is_concerned(at, graph)}
    if compiles:  # The patterns that stay must still find their inputs.
        compiles |= {graph.compile for graph in original.graphs if _has_input(graph, settings.placements)}
    # A process group outlives a compile, so one graph's mesh says what another's collectives cost.
    sharded = {
        graph.compile
        for graph, result in zip(original.graphs, document.analysis.graphs, strict=True)
        if (details := result.details.get("sharding")) and (details.mesh or details.transfers)
    }
    compiles |= sharded if settings.mesh or compiles & sharded else set()
    places = {at for at, graph in enumerate(original.graphs) if graph.compile in compiles}
    # The ranks of a job are compared with one another.
    has_ranks = len({graph.rank for graph in original.graphs} - {None}) > 1
    if (has_ranks and places) or len(places) == len(original.graphs):
        return None
    return None if any(original.graphs[at].run for at in places) else places


def _with_only(bundle: Bundle, places: Collection[int]) -> Bundle:
    """Empties the other graphs. They keep their places, by which settings and findings know a graph."""

    def emptied(graph: Graph) -> Graph:
        nodes, run = [Node("output", "output", "output", [None])], graph.run and Run(graph.run.source)
        return replace(graph, nodes=nodes, inputs=[], outputs=[], subgraphs={}, modules={}, wrapper=[], run=run)

    return replace(bundle, graphs=[graph if at in places else emptied(graph) for at, graph in enumerate(bundle.graphs)])


def _has_separate_compiles(document: Document) -> bool:
    """Whether the results of one compile can be replaced while the rest, and those that span graphs, stay."""
    bundle, analysis = document.original, document.analysis
    notes = typed([*bundle.notes, *(note for graph in bundle.graphs for note in graph.notes)])
    return (
        not analysis.stopped
        and analysis.passes == list(PASSES)  # A plug-in may relate any graphs.
        and not Stages(bundle).are_versions
        and not any(note.kind is NoteKind.CRASH for note in notes)  # Any graph's error may explain a crash.
    )


def _has_input(graph: Graph, patterns: Collection[str]) -> bool:
    return bool(patterns) and any(any(map(tensor.matches, patterns)) for tensor in tensor_inputs(graph))


def _takes_sizes(graph: Graph) -> bool:
    return bool(missing_inputs(graph)) or any(isinstance(size, str) for size in _sizes(graph))


def _sizes(graph: Graph) -> Iterator[object]:
    """Yields the sizes in a graph and its subgraphs. Those that are text are symbolic."""
    for _, body in with_subgraphs(graph):
        yield from body.dims
        values = [*body.inputs, *(value for node in body.nodes for value in node.outputs)]
        values += [item for value in values for item in value.items]
        for shape, stride, scalar, size in {(one.shape, one.stride, one.scalar, one.storage_bytes) for one in values}:
            yield from (*(shape or ()), *(stride or ()), scalar, size)
