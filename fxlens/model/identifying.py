"""Records the origin and the tangents of graphs that lack them: loose dumps, older .fxl files, graphs built by hand.

Nothing else derives these facts from paths, names or the order of graphs.
"""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from fxlens.model.graph import STAGES, Bundle, Graph, Node, Role
from fxlens.model.identity import CompileKey, Slot
from fxlens.model.scheduler import is_simulated

DEBUG_FOLDER = re.compile(r"\b(\w*__\d+_(forward|backward|inference)_(\d{1,9}))(?:\.\d+)?")
"""Matches Inductor's folder for one graph, such as `model__0_forward_1.0`.

The part before the phase names the compile.
"""
TANGENT = re.compile(r"tangents_(?:\d+|token)")
"""AOTAutograd's name for a tangent."""
LOWERED_TANGENT = re.compile(rf"(?:\w+_)?{TANGENT.pattern}")
"""In a scheduler graph, Inductor puts a subgraph's name before it."""

INFERENCE_INPUT = re.compile(r"arg\d+_1")
"""AOTAutograd's name for an input of an inference graph."""
EXPORT_ROLES: dict[str, Role] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "USER_INPUT": "argument",
}
"""The role of an input for each `InputKind` of torch.export."""
_AFTER_AOT = STAGES[STAGES.index("aot") + 1 :]


def identified(bundle: Bundle) -> Bundle:
    """Fills in the missing origins and tangents, in a copy. If none is missing, it returns `bundle` itself."""
    graphs = with_identity(bundle.graphs)
    is_unchanged = all(new is old for new, old in zip(graphs, bundle.graphs, strict=True))
    return bundle if is_unchanged else replace(bundle, graphs=graphs)


def with_identity(graphs: Sequence[Graph]) -> list[Graph]:
    folders = _compile_folders(graphs)
    origins = _without_repeats(graphs, [graph.origin or folders.get(at, "") for at, graph in enumerate(graphs)])
    placed = [
        graph if origin == graph.origin else replace(graph, origin=origin)
        for graph, origin in zip(graphs, origins, strict=True)
    ]
    functions = {graph.compile: name for graph in placed if (name := _function(graph))}
    return [
        with_tangents(replace(graph, function=name) if not graph.function and name else graph)
        for graph, name in ((graph, graph.compile_id and functions.get(graph.compile)) for graph in placed)
    ]


def with_tangents(graph: Graph) -> Graph:
    """Gives inputs that are named as tangents, and have no role yet, that role."""

    def is_unmarked(node: Node) -> bool:
        return node.op == "placeholder" and node.role is None and TANGENT.fullmatch(node.name) is not None

    if graph.kind == "fx" and any(map(is_unmarked, [node for node in graph.nodes if node.op == "placeholder"])):
        return replace(graph, nodes=[replace(one, role="tangent") if is_unmarked(one) else one for one in graph.nodes])
    if unmarked := {one.name for one in graph.inputs if one.role is None and LOWERED_TANGENT.fullmatch(one.name)}:
        inputs = [replace(value, role="tangent") if value.name in unmarked else value for value in graph.inputs]
        return replace(graph, inputs=inputs)
    return graph


def _function(graph: Graph) -> str | None:
    """Returns the name of the compiled function. Older captures give it only as the name of Dynamo's graph."""
    if graph.function or graph.origin or graph.stage != "dynamo":
        return graph.function
    return graph.name if any(node.source and node.source.function == graph.name for node in graph.nodes) else None


def _without_repeats(graphs: Sequence[Graph], origins: list[str]) -> list[str]:
    """Gives a new origin to a compile that reuses an id, as after `torch.compiler.reset()` or in a second run."""
    repeats: Counter[CompileKey] = Counter()
    started: set[CompileKey] = set()
    finished: set[CompileKey] = set()
    found = []
    for graph, origin in zip(graphs, origins, strict=True):
        key = CompileKey(origin, graph.rank, graph.compile_id)
        is_start = graph.compile_id is not None and graph.stage == "dynamo" and not graph.after_pass
        if is_start and key in finished:
            repeats[key] += 1
            finished.remove(key)
        if is_start:
            started.add(key)
        # A log may print Dynamo's graph twice, and keeps the early graphs of a compile that Dynamo restarts.
        is_late = graph.stage in _AFTER_AOT or (graph.stage == "aot" and graph.phase != "inference")
        if key in started and (is_late or graph.file is None):
            finished.add(key)
        found.append(f"{origin}/run {repeats[key] + 1}".removeprefix("/") if repeats[key] else origin)
    return found


def _compile_folders(graphs: Sequence[Graph]) -> dict[int, str]:
    """Maps each graph that has no origin and no compile id to the folder that stands for its compile."""
    members: dict[PurePosixPath, list[int]] = {}
    loose: dict[PurePosixPath, None] = {}
    for at, graph in enumerate(graphs):
        if graph.file and not graph.origin and graph.compile_id is None:
            folder = PurePosixPath(graph.file.replace("\\", "/")).parent
            if found := DEBUG_FOLDER.fullmatch(folder.name):
                folder = folder.with_name(folder.name[: found.start(2) - 1])
            else:
                loose[folder] = None
            members.setdefault(folder, []).append(at)
    _join_phases(graphs, members, list(loose))
    _join_subfolders(graphs, members)
    return {at: str(folder) for folder, places in members.items() for at in places}


def _join_phases(graphs: Sequence[Graph], members: dict[PurePosixPath, list[int]], loose: list[PurePosixPath]) -> None:
    """Merges each folder of backward graphs with a folder of forward graphs beside it."""
    phases = {folder: {graphs[at].phase for at in members[folder]} - {None} for folder in loose}
    waiting: dict[PurePosixPath, list[PurePosixPath]] = {}
    for folder in (folder for folder in loose if phases[folder] == {"forward"}):
        waiting.setdefault(folder.parent, []).append(folder)
    for folder in (folder for folder in loose if phases[folder] == {"backward"}):
        if forwards := waiting.get(folder.parent):
            # Backward graphs run in the reverse order of their forward graphs.
            earlier = [forward for forward in forwards if members[forward][0] < members[folder][0]]
            forwards.remove(forward := (earlier or forwards)[-1])
            members[forward] += members.pop(folder)


def _join_subfolders(graphs: Sequence[Graph], members: dict[PurePosixPath, list[int]]) -> None:
    """Merges a folder's dumps with the only compile below it, unless both have the same stage."""

    def steps(folder: PurePosixPath) -> set[tuple[Slot, bool]]:
        return {(graphs[at].identity.slot, is_simulated(graphs[at])) for at in members[folder]}

    below: dict[PurePosixPath, list[PurePosixPath]] = {}
    for folder in sorted(members, key=lambda folder: -len(folder.parts)):
        inner = [one for one in below.get(folder, []) if one in members]
        if len(inner) == 1 and steps(folder).isdisjoint(steps(inner[0])):
            members[folder] += members.pop(inner[0])
        for parent in folder.parents:
            below.setdefault(parent, []).append(folder)
