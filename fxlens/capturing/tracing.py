"""For `--trace-passes`: keeps only the graphs around a pass that broke the graph, or that is the user's."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fxlens.capturing.structure import Wiring, faults
from fxlens.model import Graph
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs
from fxlens.ops import FUNCTIONALISED, declaration_of, effects
from fxlens.ops.groups import GETITEM


def pass_label(place: str, function: object) -> str:
    """Names a user's pass by its hook and its function, as in `post_grad_custom_post_pass (quantise)`."""
    return f"{place} ({getattr(function, '__name__', type(function).__name__)})"


def writes_differ(before: Graph, after: Graph) -> bool:
    """Whether `after` writes in place, and the nodes that touch what it writes are others, or in another order.

    Only then can a pass have made an unsafe write or moved a read across one. The dependency pass judges that later.
    """
    return after.kind == "fx" and bool(now := _around_writes(after)) and now != _around_writes(before)


def _around_writes(graph: Graph) -> list[object]:
    """Lists the nodes that touch a storage that is written to, erring towards values that share one."""
    found: list[object] = []
    for path, body in with_subgraphs(graph):
        roots: dict[str, set[str]] = {}
        writes: dict[str, set[str]] = {}
        for node in body.nodes:
            effect, operands = effects(node, body.modules), [edge.value for edge in node.reads]
            shared = operands[:1] if node.target in GETITEM else effect.aliases if effect else ()
            roots[node.name] = {root for name in shared if name for root in roots.get(name, {name})} or {node.name}
            declared = None if node.target in FUNCTIONALISED else declaration_of(node, body.declarations)
            if targets := effect.writes if effect else operands if declared and declared.writes else ():
                writes[node.name] = {root for name in targets for root in roots.get(name, {name})}
        written = {root for each in writes.values() for root in each}
        for node in body.nodes if written else ():
            if touched := [edge.value for edge in node.reads if not written.isdisjoint(roots.get(edge.value, ()))]:
                found.append((path, node.name, touched, writes.get(node.name), roots[node.name] & written))
    return found


def _with_stale_types_marked(before: Graph, after: Graph) -> Graph:
    import torch
    from torch.utils._python_dispatch import _disable_current_modes

    from fxlens.inference.stale import with_implied_types

    with _disable_current_modes(), torch._C.DisableTorchFunction():  # The compile's own modes must see nothing.
        return with_implied_types(before, after)


class _Change(NamedTuple):
    turn: int
    before: Graph
    after: Graph


class PassTrace:
    """Follows one graph through the passes of one stage.

    Inductor breaks and mends the order of nodes as it goes, so nothing is reported until the stage ends.
    """

    def __init__(self, wiring: Wiring, graph: Graph, details: Sequence[object] = ()) -> None:
        self.start = graph
        self.notes: list[Note] = []
        self._wiring = wiring
        self.latest = graph
        self._faults = faults(wiring)
        self._onsets: dict[str, _Change] = {}
        self._suspects: list[_Change] = []
        """The passes that left the graph sound, but may have changed the result or are of interest to the user."""
        self._details = details
        self._turn = 0

    def check(
        self,
        pass_name: str,
        wiring: Wiring,
        copy: Callable[[], Graph],
        details: Sequence[object] = (),
        by_user: bool = False,
        keep: bool = False,
    ) -> None:
        """Compares the graph after a pass with the graph before it.

        Recorded types are checked only after a user's pass, since Inductor's own leave some for a later pass to
        refresh. `keep` keeps the graphs around any change, for a diff.
        """
        if wiring == self._wiring and all(map(operator.is_, details, self._details)):
            return
        graph, present = copy(), faults(wiring)
        graph.after_pass = pass_name
        self._turn += 1
        marked = _with_stale_types_marked(self.latest, graph) if by_user else graph
        if keep or marked is not graph or writes_differ(self.latest, graph):
            self._suspects.append(_Change(self._turn, self.latest, graph := marked))
        for kind in present - self._faults:
            self._onsets[kind] = _Change(self._turn, self.latest, graph)
        for kind in self._faults - present:
            onset = self._onsets.pop(kind, None)
            if onset and kind != "use-before-def":
                wording = f"A {kind} appeared after {onset.after.after_pass}, and was gone after {pass_name}."
                self.notes.append(Note.of(NoteKind.REMARK, wording))
        self._wiring, self._details, self.latest, self._faults = wiring, details, graph, present

    def culprits(self) -> list[Graph]:
        """Returns the last graph without and the first with each remaining or suspected fault, in compile order."""
        onsets = sorted([*self._onsets.values(), *self._suspects], key=lambda onset: onset.turn)
        return list({id(graph): graph for onset in onsets for graph in (onset.before, onset.after)}.values())
