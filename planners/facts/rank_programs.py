"""Sorts the graphs of several ranks into those that can be compared: like stage with like."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from fxlens.model import Bundle, Graph
from fxlens.model.graph import STAGES
from fxlens.model.notes import NoteKind, typed
from fxlens.model.recorders import WORLD
from planners.facts import once_per_graph
from planners.facts.collectives import Collective, collectives_of
from planners.facts.provenance import users_line


class Call(NamedTuple):
    """A collective as one rank issues it."""

    rank: int
    graph: int
    place: int
    """Its place among the graph's collectives."""
    collective: Collective


class RankGraph(NamedTuple):
    """One part of a rank's program: a compiled graph, with its place in the bundle and its collectives."""

    graph: int
    body: Graph
    calls: list[Call]

    @property
    def compile_id(self) -> str | None:
        return self.body.compile_id

    @property
    def frame(self) -> str:
        return self.body.compile.frame

    @property
    def is_recompile(self) -> bool:
        return self.body.compile.is_recompile


@dataclass
class Stage:
    title: str
    by_rank: dict[int, list[RankGraph]]
    bundle: Bundle


def program_of(parts: list[RankGraph]) -> list[Call]:
    return [call for part in parts if not part.is_recompile for call in part.calls]


def stages_of(bundle: Bundle) -> list[Stage]:
    """Lists the stages that communicate and that two ranks or more have, in compile order, forward before backward."""
    found: dict[tuple[int, str, str, bool], dict[int, list[RankGraph]]] = {}
    partial = {(graph.rank, graph.stage) for graph in bundle.graphs if _is_partial(graph)}
    for at, graph in enumerate(bundle.graphs):
        if (rank := graph.rank) is None or (rank, graph.stage) in partial:
            continue
        order = STAGES.index(graph.stage) if graph.stage in STAGES else len(STAGES)
        name = f"after {graph.after_pass}" if graph.after_pass else graph.stage or f"{graph.kind} graphs"
        calls = [Call(rank, at, index, collective) for index, collective in enumerate(collectives_of(graph))]
        parts = found.setdefault((order, name, graph.kind, graph.phase == "backward"), {})
        parts.setdefault(rank, []).append(RankGraph(at, graph, calls))
    return [
        Stage(f"{name} · backward" if backward else name, dict(sorted(parts.items())), bundle)
        for (_, name, _, backward), parts in sorted(found.items())
        if len(parts) > 1 and any(part.calls for own in parts.values() for part in own)
    ]


def _is_partial(graph: Graph) -> bool:
    """Whether the file shows only a part of the graph, so that a collective may seem to be missing."""
    return any(note.kind in (NoteKind.CUT_OFF, NoteKind.START_MISSING) for note in typed(graph.notes))


def members_by_group(stages: list[Stage]) -> dict[str, set[int]]:
    """Takes a group's members to be the ranks that name it anywhere, since no dump lists them."""
    members: dict[str, set[int]] = {}
    for stage in stages:
        for rank, parts in stage.by_rank.items():
            for group in {call.collective.group for part in parts for call in part.calls}:
                if group is not None:
                    members.setdefault(group, set()).add(rank)
    if WORLD in members:
        members[WORLD] = {rank for stage in stages for rank in stage.by_rank}
    return members


def ranks_in_words(ranks: list[int]) -> str:
    """Formats ranks as `rank 3`, `ranks 0 and 1` or `ranks 0–2, 5`."""
    if len(ranks) == 2:
        return f"ranks {min(ranks)} and {max(ranks)}"
    spans: list[list[int]] = []
    for rank in sorted(ranks):
        if spans and spans[-1][-1] == rank - 1:
            spans[-1][1:] = [rank]
        else:
            spans.append([rank])
    words = ["–".join(map(str, span)) for span in spans]
    listed = ", ".join(words[:6]) + (f", … ({len(ranks)} in all)" if len(words) > 6 else "")
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"


def are_unrelated(one: Graph, other: Graph) -> bool:
    """Whether the source lines of two graphs show that they have no function in common."""
    own, theirs = _functions(one), _functions(other)
    return bool(own and theirs) and own.isdisjoint(theirs)


def place_in_words(graph: Graph, name: str) -> str | None:
    """Says where a node is: `at train.py:8`, or `near train.py:7` if only an earlier node has a line of the user's."""
    for node in graph.nodes[graph.index.position[name] :: -1]:
        if line := users_line(node):
            return f"{'at' if node.name == name else 'near'} {PurePath(str(line)).name}"
    return None


@once_per_graph
def _functions(graph: Graph) -> set[tuple[str, str | None]]:
    """Returns the files and functions of a graph's source lines, without folders, which may differ between machines."""
    one_a_line = {node.source: node for node in graph.nodes}.values()
    found = {(line.file, line.function) for line in map(users_line, one_a_line) if line}
    return {(PurePath(file).name, function) for file, function in found}
