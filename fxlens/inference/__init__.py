"""Shapes for a graph that has none, inferred on fake tensors. Only the inference itself imports torch."""

from collections.abc import Mapping

from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.inference.inputs import FLAG, RECORDED, Mismatch, bind, is_bare, missing_inputs, parse_inputs
from fxlens.model import Bundle, Graph, ValueKind
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs

__all__ = ["RECORDED", "can_infer_without_inputs", "missing_inputs", "with_input_shapes", "with_recorded_shapes"]


def can_infer_without_inputs(graph: Graph) -> bool:
    """Whether the file has the shapes of the inputs and of nothing else, so that `RECORDED` gives the rest."""
    if graph.kind != "fx" or graph.run or not all(is_bare(body) for _, body in with_subgraphs(graph)):
        return False
    has_calls = any(node.op.startswith("call_") for node in graph.nodes)
    has_inputs = any(node.op == "placeholder" and node.outputs[0].shape is not None for node in graph.nodes)
    return has_calls and has_inputs and not missing_inputs(graph)


def with_recorded_shapes(bundle: Bundle) -> Bundle:
    """Infers the shapes of the graphs that record only those of their inputs, as fx_graph_runnable.py does."""
    wanting = {id(graph) for graph in bundle.graphs if can_infer_without_inputs(graph) and _is_untried(graph)}
    if not wanting:
        return bundle

    from fxlens.inference.interpreter import infer

    return replace(bundle, graphs=[infer(graph, {}) if id(graph) in wanting else graph for graph in bundle.graphs])


def _is_untried(graph: Graph) -> bool:
    """Whether inference has yet to run. It always gives the inputs their storages, whatever else it finds."""
    inputs = (node.outputs[0] for node in graph.nodes if node.op == "placeholder")
    return _has_gaps(graph) and not any(value.storage for value in inputs)


def with_input_shapes(bundle: Bundle, text: str | None, own: Mapping[int, str] | None = None) -> Bundle:
    """Returns a copy with shapes for each graph that `text`, such as `f32[8,32],i64[8]`, fits. Recorded ones stay.

    `own` gives single graphs, by their place in the bundle, a text of their own, which must fit.
    """
    entries = [] if text is None or text.strip() == RECORDED else parse_inputs(text)
    wanting = [graph for graph in bundle.graphs if entries and missing_inputs(graph)]
    notes = list(bundle.notes)
    if entries and not wanting:
        wording = "The input shapes that were typed in are not used: the file records its own."
        notes.append(Note.of(NoteKind.REMARK, wording))
    bound, mismatches = {}, []
    for graph in wanting:
        try:
            bound[id(graph)] = bind(graph, entries)
        except Mismatch as mismatch:
            mismatches.append(str(mismatch))
    if wanting and not bound:
        raise Unreadable(FLAG, mismatches[0])
    if text is not None and not wanting:
        bound = {id(graph): {} for graph in bundle.graphs if _has_gaps(graph)}
    for at, own_text in (own or {}).items():
        try:
            if missing_inputs(graph := bundle.graphs[at]):
                bound[id(graph)] = bind(graph, parse_inputs(own_text))
        except Mismatch as mismatch:
            raise Unreadable(FLAG, str(mismatch)) from mismatch
    if not bound:
        return replace(bundle, notes=notes)

    from fxlens.inference.interpreter import infer

    graphs = [infer(graph, bound[id(graph)]) if id(graph) in bound else graph for graph in bundle.graphs]
    return replace(bundle, graphs=graphs, notes=notes)


def _has_gaps(graph: Graph) -> bool:
    unknown = (value.kind is ValueKind.UNKNOWN for node in graph.nodes for value in node.outputs)
    return graph.kind == "fx" and not missing_inputs(graph) and any(unknown)
