"""Puts the scheduler dump of a higher-order op's body in its place.

Inductor schedules each body as it generates the outer graph's code, and dumps it as it does any graph. So in a log the
bodies follow their outer graph, and in a debug folder the last of them overwrites that graph's files.
"""

import re

from fxlens.model import Graph
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs
from fxlens.readers.inductor.annotating import set_wrapper
from fxlens.readers.pieces import Part

_BODY_BUFFER = re.compile(r"(\w{1,500})_buf\d+")
_OVERWRITTEN = "This is only the subgraph {}, whose dump PyTorch wrote over that of the outer graph."


def nest_bodies(parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """Moves bodies into the dump before them. Returns the other parts of a compile, and the bodies without one."""
    others, orphans = [], []
    outer: dict[str | None, Graph] = {}
    for part in parts:
        graph = part.content
        if not isinstance(graph, Graph) or graph.kind != "scheduler":
            others.append(part)
        elif (name := _body_name(graph)) is None:
            outer[graph.stage] = graph
            others.append(part)
        else:
            graph.name = name
            holder = outer.get(graph.stage)
            if holder and (part.compile.in_order or holder.file == graph.file):
                # A body's name starts with that of its caller.
                callers = [body for path, body in with_subgraphs(holder) if path and name.startswith(f"{path[-1]}_")]
                max(callers, key=lambda body: len(body.name), default=holder).subgraphs[name] = _as_subgraph(graph)
            else:
                orphans.append(part)
    for part in others:
        if isinstance(part.content, Graph) and part.content.kind == "scheduler":
            _name_only_body(part.content)
    return others, orphans


def _name_only_body(graph: Graph) -> None:
    """Says that every InvokeSubgraph runs the graph's only body, if it has just one. A dump does not name bodies."""
    for node in graph.nodes if len(graph.subgraphs) == 1 else ():
        if node.target == "InvokeSubgraph" and not node.bodies:
            node.bodies = list(graph.subgraphs)


def place_orphans(orphans: list[Part], others: list[Part]) -> list[Part]:
    """Puts each body into the graph that was made of its generated code. Returns those that stay on their own."""
    made = [part.content for part in others if isinstance(part.content, Graph) and part.content.wrapper]
    alone = []
    for part in orphans:
        graph = part.content
        assert isinstance(graph, Graph)
        places = [(outer, body) for outer in made for _, body in with_subgraphs(outer) if graph.name in body.subgraphs]
        if len(places) == 1 and graph.stage == "post_fusion":
            outer, caller = places[0]
            steps = {path[-1]: body.wrapper for path, body in with_subgraphs(outer) if path}
            graph.subgraphs = caller.subgraphs[graph.name].subgraphs
            caller.subgraphs[graph.name] = _as_subgraph(graph)
            set_wrapper(outer, outer.wrapper, steps)
            wording = f"The ir_post_fusion.txt here is that of the subgraph {graph.name}, which overwrote this graph's."
            outer.notes.append(Note.of(NoteKind.REMARK, wording))
            continue
        wording = _OVERWRITTEN.format(graph.name)
        remedy = " Add the output_code.py of the same folder, which has the whole graph."
        graph.notes.append(
            Note.of(NoteKind.REMARK, wording) if places else Note.of(NoteKind.LEFT_OUT, wording + remedy)
        )
        alone.append(part)
    return alone


def _body_name(graph: Graph) -> str | None:
    first = next((value.name for node in graph.nodes for value in node.outputs), "")
    return found[1] if (found := _BODY_BUFFER.fullmatch(first)) else None


def _as_subgraph(graph: Graph) -> Graph:
    graph.stage = graph.phase = None
    return graph
