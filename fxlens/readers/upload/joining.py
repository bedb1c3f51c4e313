"""Joins the parts of each compile. Names such as arg0_1 and buf0 recur in every model, so sizes must agree too."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Graph, Value
from fxlens.model.notes import Note, NoteKind
from fxlens.model.scheduler import BufferFacts, is_constant, is_simulated
from fxlens.model.sizes import element_count
from fxlens.model.validation import validate
from fxlens.model.wrapper import WrapperStep, arguments
from fxlens.readers.fx import labels
from fxlens.readers.inductor import annotating, origins, wrapper
from fxlens.readers.inductor.code_graph import graph_of_code
from fxlens.readers.pieces import Compile, GeneratedCode, Hints, Label, Part, Provenance
from fxlens.readers.upload.bodies import nest_bodies, place_orphans

_LOWERED_STAGES = ("post_grad", "before_post_grad", "aot", None)
"""The stages whose FX graphs have a scheduler graph's inputs, the best first."""
_REACH = 32
"""How far apart in a compile's list two parts may be and still be joined."""
_BACKED_SYMBOL = re.compile(r"s\d+")
_BUFFER = re.compile(r"buf\d+")


def join(parts: list[Part], notes: list[Note]) -> list[Graph]:
    """Returns the graphs among `parts`, in their order, each with what the other parts tell about it."""
    compiles: dict[Compile, list[Part]] = defaultdict(list)
    for part in parts:
        compiles[part.compile].append(part)
    kept: set[int] = set()
    for compile, all_parts in compiles.items():
        members, orphans = nest_bodies(all_parts)
        if len(members) > 1 or any(isinstance(part.content, GeneratedCode) for part in members):
            _Joiner(compile, members, notes).join()
        kept.update(map(id, members + place_orphans(orphans, members)))
    return [part.content for part in parts if isinstance(part.content, Graph) and id(part) in kept]


class _Joiner:
    """Joins the parts of one compile. It changes the graphs in place, since no one else has seen them yet."""

    def __init__(self, compile: Compile, parts: list[Part], notes: list[Note]) -> None:
        self._compile, self._parts = compile, parts
        self._contents = [part.content for part in parts]
        self._graphs = {at: content for at, content in enumerate(self._contents) if isinstance(content, Graph)}
        self._notes = notes
        self._lowered_from: dict[int, Graph] = {}

    def join(self) -> None:
        for at, graph in self._graphs.items():
            if graph.kind == "scheduler" and (lowered := self._lowered(at)):
                self._lowered_from[at] = lowered
                _take_inputs(graph, lowered)
        for at, content in enumerate(self._contents):
            if isinstance(content, Hints) and self._is_one_frame:
                _spread(self._by_symbol(at, content), self._graphs.values())
            if isinstance(content, Hints) and content.release:
                for graph in (graph for graph in self._graphs.values() if graph.torch_at_most):
                    graph.torch_at_most = content.release
        for at, content in enumerate(self._contents):
            if isinstance(content, GeneratedCode):
                self._attach(at, content)
        if any(graph.from_inductor for graph in self._graphs.values()) and self._compile.id:
            for graph in self._graphs.values():
                graph.from_inductor = True

    @cached_property
    def _is_one_frame(self) -> bool:
        """Whether the graphs share their symbols: they have one compile id, or are the stages of one graph."""
        kinds = [
            (graph.stage, is_simulated(graph), "runnable" in (graph.file or "")) for graph in self._graphs.values()
        ]
        staged = len(kinds) == 1 or all(stage for stage, *_ in kinds)
        return self._compile.id is not None or (staged and len(set(kinds)) == len(kinds))

    def _near(self, at: int) -> Iterator[int]:
        """Yields the places of the nearby parts, the nearest first.

        In a log, only earlier parts belong to a later one.
        """
        yield from range(at - 1, max(at - _REACH, -1), -1)
        if not self._compile.in_order:
            yield from range(at + 1, min(at + _REACH, len(self._contents)))

    def _graphs_near(self, at: int, kind: str) -> list[tuple[int, Graph]]:
        return [(near, graph) for near in self._near(at) if (graph := self._graphs.get(near)) and graph.kind == kind]

    def _lowered(self, at: int) -> Graph | None:
        graph = self._graphs[at]
        nearby = (fx for _, fx in self._graphs_near(at, "fx") if fx.stage in _LOWERED_STAGES)
        fitting = (fx for fx in nearby if _has_inputs_of(fx, graph))
        if self._compile.in_order:
            return next(fitting, None)
        ranked = sorted(fitting, key=lambda fx: _LOWERED_STAGES.index(fx.stage))
        best = [fx for fx in ranked if fx.stage == ranked[0].stage]
        if not all(_same_inputs(fx, best[0]) for fx in best[1:]):
            wording = "Several FX graphs match this graph, so none is used for its sizes and source lines."
            graph.notes.append(Note.of(NoteKind.LEFT_OUT, wording))
            return None
        return max(best, key=lambda fx: any(node.source for node in fx.nodes), default=None)

    def _by_symbol(self, at: int, hints: Hints) -> dict[str, int]:
        """Keys hints by symbol. For one under an input's name, an FX graph nearby tells which symbol that carries."""
        following = (self._graphs.get(near) for near in (*range(at + 1, at + 3), *self._near(at)))
        typed = (_placeholders(graph) for graph in following if graph and graph.kind == "fx")
        named = [name for name in hints.values if not _BACKED_SYMBOL.fullmatch(name)]
        inputs = next((found for found in typed if any(found[name].scalar for name in named if name in found)), {})
        return {str(inputs[name].scalar) if name in inputs else name: size for name, size in hints.values.items()}

    def _attach(self, at: int, code: GeneratedCode) -> None:
        schedulers = self._graphs_near(at, "scheduler")
        if not schedulers:
            self._stand_alone(at, code)
            return
        try:
            steps, dims = wrapper.read_wrapper(code.text, code.file)
            bodies = wrapper.read_bodies(code.text, code.file, steps)
        except Unreadable as error:
            self._leave_out(code, "the generated code is left out{detail}", error.cause)
            return
        fitting = [(near, graph) for near, graph in schedulers if _allocates_for(steps, graph)]
        if not fitting:
            self._leave_out(code, "the generated code is left out, as it fits no scheduler graph beside it.")
            return
        stages = {(graph.stage, is_simulated(graph)): (near, graph) for near, graph in reversed(fitting)}
        related = [graph for _, graph in stages.values()]
        for near, graph in stages.values():
            _take_wrapper_inputs(graph, steps)
            # The simulator's JSON is written before the last reordering, which the code follows.
            if graph.stage != "pre_fusion" and not is_simulated(graph) and not graph.wrapper:
                annotating.set_wrapper(graph, steps, bodies)
            origins.set_origins(graph, code.text, self._provenance(at))
            if lowered := self._lowered_from.get(near):
                origins.set_places(graph, lowered)
                related.append(lowered)
        _spread(dims, self._graphs.values() if self._is_one_frame else related)

    def _leave_out(self, code: GeneratedCode, wording: str, detail: str | None = None) -> None:
        self._notes.append(Note.of(NoteKind.LEFT_OUT, "{file}: " + wording, file=code.file, detail=detail))

    def _stand_alone(self, at: int, code: GeneratedCode) -> None:
        """Puts a graph in the place of generated code that has no scheduler graph to describe."""
        try:
            graph, dims = graph_of_code(code.text, code.file)
            validate(graph, code.file)
            annotating.set_shared_results(graph)
        except limits.OverLimit:
            raise
        except Unreadable as error:
            self._leave_out(code, "the generated code is left out{detail}", error.cause)
            return
        graph.file = code.file
        labels.apply_label(graph, Label(phase=labels.debug_folder_phase(code.file)), self._compile)
        origins.set_origins(graph, code.text, self._provenance(at))
        nearby = (fx for _, fx in self._graphs_near(at, "fx") if fx.stage in _LOWERED_STAGES[:2])
        fitting = sorted((fx for fx in nearby if _has_inputs_of(fx, graph)), key=lambda fx: fx.stage != "post_grad")
        for lowered in fitting[:1]:
            _take_inputs(graph, lowered)
            origins.set_places(graph, lowered)
        _spread(dims, [graph, *(self._graphs.values() if self._is_one_frame else fitting[:1])])
        self._parts[at].content = graph

    def _provenance(self, at: int) -> dict[str, list[str]]:
        """Returns the FX nodes of each kernel of the code at `at`. In a log, they follow that code directly."""
        places = [at + 1] if self._compile.in_order else self._near(at)
        contents = (self._contents[near] for near in places if near < len(self._contents))
        found = [content for content in contents if isinstance(content, Provenance)]
        return found[0].nodes_by_kernel if len(found) == 1 else {}


def _spread(dims: dict[str, int], graphs: Iterable[Graph]) -> None:
    # What generated code shows for a size that depends on data is a stand-in, never a real value.
    backed = {symbol: size for symbol, size in dims.items() if _BACKED_SYMBOL.fullmatch(symbol)}
    pending = list(graphs) if backed else []
    while pending:
        graph = pending.pop()
        graph.dims = backed | graph.dims
        pending += graph.subgraphs.values()


def _placeholders(graph: Graph) -> dict[str, Value]:
    return {node.name: node.outputs[0] for node in graph.nodes if node.op == "placeholder" and node.outputs}


def _agree(first: Value | WrapperStep, second: Value) -> bool:
    counts = {element_count(first.shape, {}), element_count(second.shape, {})} - {None}
    return len(counts) < 2 and len({first.dtype, second.dtype} - {None}) < 2


def _same_inputs(first: Graph, second: Graph) -> bool:
    ours, theirs = _placeholders(first), _placeholders(second)
    return ours.keys() == theirs.keys() and all(_agree(ours[name], theirs[name]) for name in ours)


def _has_inputs_of(fx: Graph, graph: Graph) -> bool:
    if fx.phase and graph.phase and fx.phase != graph.phase:
        return False
    placeholders = _placeholders(fx)
    attributes = {node.name for node in fx.nodes if node.op == "get_attr"}
    return all(
        _agree(value, placeholders[value.name]) if value.name in placeholders else value.name in attributes
        for value in graph.inputs
        if not is_constant(value)
    )


def _allocates_for(steps: list[WrapperStep], graph: Graph) -> bool:
    values = {value.name: value for node in graph.nodes for value in node.outputs}
    made = [step for step in steps if step.action in ("allocate", "call") and _BUFFER.fullmatch(step.name)]
    given = {value.name: value for value in graph.inputs}
    # Padding in place, for one, makes an allocation larger than its buffer, so a few may differ.
    misfits = sum(step.name not in values or not _agree(step, values[step.name]) for step in made)
    inputs_agree = all(_agree(step, given[name]) for name, step in arguments(steps).items() if name in given)
    return inputs_agree and misfits <= len(made) // 10


def _take_inputs(graph: Graph, fx: Graph) -> None:
    named = {node.name: node.outputs[0] for node in fx.nodes if node.op in ("placeholder", "get_attr") and node.outputs}
    graph.inputs = [wrapper.with_type(value, named.get(value.name)) for value in graph.inputs]
    graph.dims = fx.dims | graph.dims
    graph.phase = graph.phase or fx.phase
    graph.rank = fx.rank if graph.rank is None else graph.rank
    fx.from_inductor = True


def _take_wrapper_inputs(graph: Graph, steps: list[WrapperStep]) -> None:
    """Adds the inputs that no node reads. A dump omits them, but such a saved tensor still takes memory."""
    named = arguments(steps)
    read = {value.name for value in graph.inputs}
    unread = (
        []
        if is_simulated(graph)
        else [name for name, step in named.items() if name not in read and step.shape is not None]
    )
    inputs = [*graph.inputs, *(Value(name, buffer=BufferFacts("InputBuffer")) for name in unread)]
    graph.inputs = [wrapper.with_type(value, named.get(value.name)) for value in inputs]
