"""Links a snapshot's allocations to the scheduler nodes that made them, by their lines in the generated code.

A snapshot names that code by a hash that a dump does not record. So a graph counts as that code if its wrapper calls a
kernel, or allocates the very same size, at each line that allocated.
"""

from collections import defaultdict
from collections.abc import Iterator

from fxlens.model import Graph, Node, Note, NoteKind
from fxlens.model.runs import Allocation, CompiledCall, Execution
from fxlens.model.sizes import evaluate, storage_bytes
from fxlens.model.walks import unfused
from fxlens.model.wrapper import WrapperStep
from fxlens.wording import counted

_Lines = dict[int, list[Allocation]]
_SHIFTS = (0, 1, -1, 2, -2)
"""A log or a dump may add or drop a blank line at the top of the code."""
_FEWEST_SHIFTED = 3


def link_allocations(run: Graph, graphs: list[Graph]) -> None:
    """Gives allocations their buffer, module and source line. The run is changed in place, as no one has seen it."""
    files: dict[str, _Lines] = defaultdict(lambda: defaultdict(list))
    for made in run.run.allocations if run.run else ():
        if made.generated and made.generated.line and made.inner is None:
            files[made.generated.file][made.generated.line].append(made)
    wrapped = [graph for graph in graphs if graph.wrapper and graph.rank in (None, run.rank)]
    wrapped = wrapped or [graph for graph in graphs if graph.wrapper]
    if not files or not wrapped:
        return
    unmatched = 0
    for lines in files.values():
        fitting = list(_fitting(lines, wrapped))
        # Of two graphs with the same code, as repeated blocks may have, either could be the one.
        if len({(graph.origin, graph.compile_id, graph.phase, graph.name) for graph, _ in fitting}) == 1:
            _link(run, lines, *fitting[0])
        else:
            unmatched += 1
    if unmatched:
        wording = (
            f"The allocations of {{count}} of {counted(len(files), 'generated file')} are linked to no node, because"
            " that code matches none of the graphs here, or several."
        )
        run.notes.append(Note.of(NoteKind.REMARK, wording, count=unmatched))


def _fitting(lines: _Lines, graphs: list[Graph]) -> Iterator[tuple[Graph, dict[int, WrapperStep]]]:
    for graph in graphs:
        steps = {step.line: step for step in graph.wrapper if step.line and step.action in ("allocate", "call")}
        for shift in _SHIFTS if len(lines) >= _FEWEST_SHIFTED else (0,):
            if all(line + shift in steps and _fits(steps[line + shift], made) for line, made in lines.items()):
                yield graph, {line: steps[line + shift] for line in lines}
                break


def _fits(step: WrapperStep, allocations: list[Allocation]) -> bool:
    """Whether a step can have made these allocations. A kernel or a buffer of symbolic size can make any."""
    size = evaluate(storage_bytes(step.dtype, step.shape, step.stride), {}) if step.action == "allocate" else None
    return size is None or any(made.bytes == size for made in allocations)


def _link(run: Graph, lines: _Lines, graph: Graph, steps: dict[int, WrapperStep]) -> None:
    makers: dict[str, Node] = {
        value.name: part for node in graph.nodes for part in unfused(node) for value in part.outputs
    }
    run.origin = run.origin or graph.origin
    call = CompiledCall(graph.compile_id if run.origin == graph.origin else None, graph.phase or "inference")
    for line, allocations in lines.items():
        if (maker := makers.get(steps[line].name)) is None:
            continue
        for made in allocations:
            made.inner, made.module, made.source = steps[line].name, maker.module, maker.source
            node = run.nodes[made.node or 0]
            node.module, node.source = maker.module or node.module, maker.source or node.source
            node.origins, node.execution = maker.origins, Execution(compiled=call)
