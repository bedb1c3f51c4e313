"""Which graphs of a bundle are stages of one compile, and in what order."""

from collections import defaultdict
from collections.abc import Iterable

from fxlens.model import Bundle, Graph
from fxlens.model.graph import STAGES
from fxlens.model.identity import CompileKey
from fxlens.model.walks import unfused

AFTER_AOT = frozenset({"aot", "before_post_grad", "post_grad"})
_EDITED_IN_PLACE = ({"dynamo", "pre_grad"}, AFTER_AOT, {"pre_fusion", "post_fusion"})
_RANKS = {stage: rank for rank, stage in enumerate(STAGES)}
_WORDS = {
    "before_post_grad": "the graph before the post-grad passes",
    "pre_fusion": "the graph before fusion",
    "post_fusion": "the graph after fusion",
}


class Stages:
    """Finds the earlier and later stages of each graph, which it identifies by its place in the bundle.

    A graph whose stage is unknown is related to no other, unless the bundle is just two versions of one graph.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._graphs = bundle.graphs
        self._compiles: dict[CompileKey, list[int]] = {}
        self._previous: dict[int, int | None] = {}
        for at, graph in enumerate(bundle.graphs):
            if graph.stage in _RANKS or graph.after_pass:
                self._compiles.setdefault(graph.compile, []).append(at)
        graphs = bundle.compiled_graphs
        self.are_versions = len(graphs) == 2 and self.previous(0) == self.previous(1) and _are_versions(*graphs)
        """Whether the bundle is two files whose nodes alone show that one is an edit of the other."""
        if self.are_versions:
            is_reversed = _RANKS.get(graphs[0].stage or "", -1) > _RANKS.get(graphs[1].stage or "", len(_RANKS))
            self._previous = {0: 1, 1: None} if is_reversed else {0: None, 1: 0}

    def words(self, position: int) -> str:
        """Names a graph by its stage, or by its file where that is what tells it from the other."""
        graph = self._graphs[position]
        return graph.file if self.are_versions and graph.file else stage_words(graph)

    def previous(self, position: int) -> int | None:
        if position not in self._previous:
            self._previous[position] = self._find_previous(position)
        return self._previous[position]

    def earlier(self, position: int) -> list[int]:
        """Returns the earlier stages, the nearest first."""
        chain = {position: None}
        while (before := self.previous(position)) is not None and before not in chain:
            chain[position := before] = None
        return list(chain)[1:]

    def later(self, position: int) -> list[int]:
        """Returns the later stages, the nearest first.

        Both the forward and the backward stages follow the joint graph.
        """
        following: dict[int | None, list[int]] = {}
        for at in (0, 1) if self.are_versions else self._compile_of(position):
            following.setdefault(self.previous(at), []).append(at)
        found = [position]
        for at in found:
            found += following.pop(at, [])
        return [at for at in found if at != position]

    def _compile_of(self, position: int) -> list[int]:
        peers = self._compiles.get(self._graphs[position].compile, [])
        return peers if position in peers else []

    def _find_previous(self, position: int) -> int | None:
        graphs, graph = self._graphs, self._graphs[position]
        peers = [at for at in self._compile_of(position) if at != position and _can_precede(graphs[at], graph)]
        if any(graphs[at].after_pass for at in (position, *peers)):
            # Only a capture records passes, and it lists its graphs in compile order.
            # What a backend did to Dynamo's graph may be known only after the stages that it went on to run.
            own = _RANKS.get(graph.stage or "", len(_RANKS))
            earlier = (at for at in peers if at < position and _RANKS.get(graphs[at].stage or "", -1) <= own)
            return max(earlier, default=None)
        rank = _RANKS.get(graph.stage or "", -1)

        def closeness(at: int) -> tuple[int, bool, int]:
            return _RANKS[graphs[at].stage or ""], at < position, -abs(position - at)

        return max((at for at in peers if _RANKS[graphs[at].stage or ""] < rank), key=closeness, default=None)


def _are_versions(one: Graph, other: Graph) -> bool:
    """Whether two files hold one graph, with the same inputs and mostly the same nodes, fused or not."""

    def facts(graph: Graph) -> tuple[object, ...]:
        inputs = [node.name for node in graph.nodes if node.op == "placeholder"]
        return graph.kind, graph.rank, graph.phase, graph.compile_id, inputs

    if one.file == other.file or facts(one) != facts(other):
        return False
    ours, theirs = ({part.name for node in graph.nodes for part in unfused(node)} for graph in (one, other))
    return 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def keeps_names(one: Graph, other: Graph) -> bool:
    """Whether two stages are edits of one graph. Where a graph is traced anew, equal names mean nothing."""
    stages = {one.stage, other.stage}
    return one.kind == other.kind and (len(stages) == 1 or any(stages <= group for group in _EDITED_IN_PLACE))


def stage_words(graph: Graph) -> str:
    """Names a graph for a sentence: `the graph before fusion`, `the post_grad graph`, `the graph after my_pass`."""
    if graph.after_pass:
        return f"the graph after {graph.after_pass}"
    return _WORDS.get(graph.stage or "") or (f"the {graph.stage} graph" if graph.stage else graph.name)


def _can_precede(before: Graph, after: Graph) -> bool:
    return after.phase is None or before.phase in (None, "joint", after.phase)


def final_stages(bundle: Bundle) -> list[int]:
    """Returns the positions of the graphs that no later stage of the same compile replaces."""
    compiles: dict[CompileKey, list[int]] = defaultdict(list)
    for at, graph in enumerate(bundle.graphs):
        compiles[graph.compile].append(at)
    graphs = bundle.graphs
    final = []
    for members in compiles.values():
        # Without a compile id, only Inductor's own dump shows that a folder's files belong together.
        later = [graphs[at] for at in members if graphs[at].compile_id or graphs[at].kind == "scheduler"]
        reached = {(graph.phase, _progress(graph)) for graph in later if graph.stage in STAGES}
        final += [at for at in members if not _replaced(graphs[at], reached)]
    return sorted(final)


def _progress(graph: Graph) -> tuple[int, bool]:
    return _RANKS[graph.stage or ""], graph.after_pass is None


def _replaced(graph: Graph, reached: Iterable[tuple[str | None, tuple[int, bool]]]) -> bool:
    if graph.stage not in STAGES:
        return False
    own = _progress(graph)
    return any(progress > own and graph.phase in (phase, None, "joint") for phase, progress in reached)
